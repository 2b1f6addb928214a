"""Train a detector, or resume its training."""

import argparse
import logging
import os
import shlex
import sys
from typing import TYPE_CHECKING

from yolojax.cli.options import add_dataset_arguments, get_parameters
from yolojax.errors import UserError

if TYPE_CHECKING:
    from yolojax.training import TrainingResult

log = logging.getLogger(__name__)

EXIT_STATUS_STOPPED = 130


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add(
        "--config",
        metavar="FILE|NAME",
        help="a Python file, a .cfg, or a name such as v4_tiny (default: by --weights)",
    )
    add_dataset_arguments(parser, required=False)
    add("--weights", metavar="MODEL|none", help="a run directory, a .weights or .pth file, or a model's name")
    add("--cfg", metavar="FILE", help="the .cfg of --weights, or with --weights none the network to train")
    add("--names", metavar="FILE", help="the class names of --weights, if not in the same directory")
    add("--out", dest="output_directory", metavar="RUN", help="a directory or gs:// URL (default: in runs/)")
    add_length = parser.add_mutually_exclusive_group().add_argument
    add_length("--epochs", type=int, metavar="N")
    add_length("--steps", type=int, metavar="N")
    add_length("--minutes", type=float, metavar="M", help="a time budget for the entire command")
    add("--batch-size", type=int, metavar="N", help="images per step, over all devices (default: automatic)")
    add("--image-size", type=int, metavar="N", help="one input size for the entire run")
    add("--seed", type=int, metavar="N")
    add(
        "--set",
        dest="overrides",
        nargs="+",
        action="extend",
        metavar="KEY=VALUE",
        help="such as optimizer.rate=3e-4",
    )

    add = parser.add_argument_group("multiple hosts").add_argument
    add("--distributed", action="store_true", help="connect to a Slurm job, a TPU pod, or --coordinator")
    add("--coordinator", metavar="HOST:PORT", help="the address that process 0 listens on")
    add("--processes", type=int, metavar="N")
    add("--rank", type=int, metavar="N", help="this process's index, from 0")


def run(args: argparse.Namespace) -> int:
    from yolojax.api.train import train_model

    overrides = dict(map(_parse_override, args.overrides or ()))
    try:
        result = train_model(**get_parameters(args, exclude={"overrides"}), overrides=overrides)
    except (UserError, OSError) as error:
        if not args.distributed:
            raise
        print(f"yolojax train: {args.format_message(str(error))}", file=sys.stderr, flush=True)
        os._exit(2)  # a normal exit would wait minutes for hosts that are dead, or blocked in a step
    if not result.progress.done:
        log.info("Stopped and saved at step %d. The same command resumes.", result.progress.step)
        return EXIT_STATUS_STOPPED

    from yolojax.runtime.distributed import is_primary_process

    if is_primary_process():
        print(_format_summary(result))
    return 0


def _parse_override(text: str) -> tuple[str, str]:
    key, separator, value = text.partition("=")
    if not separator:
        raise UserError(f"--set takes KEY=VALUE, such as optimizer.rate=3e-4, got {text}")
    return key.strip(), value.strip()


def _format_summary(result: TrainingResult) -> str:
    from yolojax.config.schema import get_layout
    from yolojax.training.callbacks import describe_evaluation

    directory, config = str(result.output_directory), result.config
    lines = [f"Trained for {result.progress.step:,} steps. The model and report.html are in {directory}."]
    if result.metrics:
        lines += [f"{describe_evaluation(result.metrics.split, result.progress)}:", result.metrics.table()]
    commands = [
        ["predict", directory, "IMAGE_OR_VIDEO", "--out", "predictions"],
        ["export", directory, "--format", "onnx", "--out", "model.onnx"],
    ]
    if "test" in result.dataset:
        layout = [word for key, value in get_layout(config).items() if value for word in (f"--{key}", value)]
        commands.insert(0, ["eval", directory, "--data", str(config.data), *layout, "--split", "test"])
    return "\n".join([*lines, "", "Next:", *(f"  yolojax {shlex.join(command)}" for command in commands)])
