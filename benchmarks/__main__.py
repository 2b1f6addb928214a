"""Times yolojax and its baselines in one run, and prints a Markdown table. Needs `pip install ".[peers]"`."""

import argparse
import importlib
import os
from pathlib import Path

from benchmarks.accuracy import print_accuracy_table
from benchmarks.timing import Row, Timing
from benchmarks.training import PYTORCH_MODES
from yolojax.cli.options import parse_image_size

GROUPS = ("training", "inference", "loading", "toolbox")


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    add = parser.add_argument
    add("--only", nargs="+", choices=(*GROUPS, "accelerator", "accuracy"), default=GROUPS)
    add("--networks", nargs="+", metavar="NAME", help="only these, as the table names them")
    add("--cfg", nargs="+", type=Path, default=[], help="more detectors, with any .weights of the same stem")
    add(
        "--photos", dest="image_directory", type=Path, metavar="DIR", help="detection inputs (default: noise)"
    )
    add("--data", default="demo:shapes", help="the dataset for training and loading")
    add("--size", type=parse_image_size, metavar="N|WxH", help="the input size (default: each network's)")
    add("--batch-size", type=int)
    add(
        "--turns",
        dest="repeat_count",
        type=int,
        metavar="N",
        help="training measurements, of 1 step (GPU: 40)",
    )
    add("--pytorch", nargs="*", choices=PYTORCH_MODES, help="by default all that the device supports")
    add(
        "--plain",
        dest="time_reference",
        action="store_true",
        help="also time training without the fast paths",
    )
    add = parser.add_argument_group("--only accuracy").add_argument
    add("--sets", type=Path, metavar="DIR", help="the output of `python -m benchmarks.accuracy_sets`")
    add(
        "--train",
        dest="train_options",
        default="--minutes 5",
        help="options of `yolojax train`, as one string",
    )
    add("--test", dest="score_test", action="store_true", help="also score test, once the recipe is final")
    add("--out", dest="output_directory", type=Path, metavar="DIR", help="keep the runs, or reuse kept ones")
    add("--checkout", type=Path, metavar="DIR", help="train with the release in this directory")
    args = parser.parse_args()
    if "accuracy" in args.only and not (args.sets and args.sets.is_dir()):
        parser.error("--only accuracy needs --sets DIR. See `python -m benchmarks.accuracy_sets --help`")
    args.size = (args.size, args.size) if isinstance(args.size, int) else args.size

    os.environ |= {"ORT_DISABLE_TELEMETRY": "1", "YOLO_OFFLINE": "1"}
    os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"  # the implementations share a GPU
    if "accuracy" in args.only:
        print_accuracy_table(args)
    if timed_groups := [group for group in args.only if group != "accuracy"]:
        print("| Workload | yolojax | Baselines | Speed-up over the fastest |\n|---|---|---|---|")
    notes = []
    for group in timed_groups:
        for row in importlib.import_module(f"benchmarks.{group}").generate_rows(args):
            print(_format_row(row), flush=True)
            notes += [f"\n{row.workload}: {row.yolojax.note}"] if row.yolojax.note else []
    print(*notes, sep="\n")


def _format_row(row: Row) -> str:
    baselines = "; ".join(f"{name} {_format_timing(timing)}" for name, timing in row.baselines.items())
    ratio = (
        f"{min(baseline.seconds for baseline in row.baselines.values()) / row.yolojax.seconds:.2f}x"
        if row.baselines
        else ""
    )
    return f"| {row.workload} | {_format_timing(row.yolojax)} | {baselines} | {ratio} |"


def _format_timing(timing: Timing) -> str:
    time = f"{timing.seconds:.3g} s" if timing.seconds >= 1 else f"{1000 * timing.seconds:.3g} ms"
    memory = f", {timing.megabytes:,.0f} MB" if timing.megabytes else ""
    return time + memory + (f", {timing.gpu_bytes >> 20:,} MB of GPU" if timing.gpu_bytes else "")


if __name__ == "__main__":
    main()
