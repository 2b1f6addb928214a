"""Print a dataset's statistics and problems, and save a grid of augmented samples."""

import argparse
import json

from yolojax.cli.options import DATA_HELP, add_layout_arguments, get_parameters


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("data", metavar="DATA", help=DATA_HELP)
    add_layout_arguments(parser)
    add("--classification", action="store_true", help="read class directories or TFDS class labels")
    add("--image-size", type=int, metavar="N", help="input size for box sizes and anchor fit (default: 416)")
    add(
        "--out",
        dest="sample_grid_path",
        metavar="FILE",
        help="the sample grid, .jpg or .png (default: in the cache)",
    )
    add("--json", action="store_true", help="print one JSON object")


def run(args: argparse.Namespace) -> None:
    from yolojax.api.check import check_dataset
    from yolojax.data.validation.problems import report_problems

    report = check_dataset(**get_parameters(args, exclude={"json"}))
    print(json.dumps(report.as_json()) if args.json else args.format_message(str(report)))
    report_problems(report.fatal_problems)
