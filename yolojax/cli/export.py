"""Export a model to ONNX, LiteRT, StableHLO or Darknet files."""

import argparse
from pathlib import Path

from yolojax.cli.options import add_source_arguments, get_parameters


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_source_arguments(parser)
    add = parser.add_argument
    add("--format", required=True, choices=("onnx", "litert", "darknet", "stablehlo"))
    add("--out", dest="path", required=True, type=Path, metavar="FILE", help="for darknet, NAME.weights")
    add("--force", action="store_true", help="overwrite existing files, and write despite --max-ap-loss")
    add = parser.add_argument_group("reduced precision, for ONNX and LiteRT").add_argument
    add("--precision", choices=("float32", "float16", "int8"), help="(default: float32)")
    add("--data", help="a dataset or images, to calibrate and evaluate on (default for int8: the run's)")
    add("--max-ap-loss", type=float, metavar="AP", help="write nothing if more is lost (default: 0.03)")
    add = parser.add_argument_group("NMS embedded in an ONNX model").add_argument
    add(
        "--nms",
        nargs="?",
        const="own",
        choices=("iou", "diou", "own"),
        help="add NMS with this overlap metric (own, or no value: the model's)",
    )
    add("--score", type=float, metavar="S", help="the score threshold (default: 0.25)")
    add("--nms-threshold", type=float, metavar="T", help="the overlap threshold (default: 0.45)")


def run(args: argparse.Namespace) -> None:
    from yolojax.api.export import export_model

    export_model(**get_parameters(args))
