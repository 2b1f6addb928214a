"""Evaluate a model on labelled images."""

import argparse
import json

from yolojax.cli.options import add_dataset_arguments, add_model_arguments, get_parameters


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_model_arguments(parser)
    add_dataset_arguments(parser, required=True)
    add = parser.add_argument
    add("--split", metavar="NAME", help="train, val or test (default: val, else test, else all)")
    add("--report", dest="report_path", metavar="FILE", help="also write an HTML report")
    add("--json", action="store_true", help="print the metrics as JSON")


def run(args: argparse.Namespace) -> None:
    from yolojax.api.evaluate import evaluate_model

    metrics = evaluate_model(**get_parameters(args, exclude={"json"}))
    print(json.dumps(metrics.as_json()) if args.json else metrics.table())
