"""Detect objects in images and videos."""

import argparse
import json
import sys
from collections import Counter
from contextlib import closing
from pathlib import Path

from yolojax.cli.options import add_model_arguments, load_detector
from yolojax.predict import DEFAULT_OUTPUT_FORMATS, OUTPUT_FORMATS


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_model_arguments(parser)
    add = parser.add_argument
    add("sources", nargs="+", metavar="SOURCE", help="images, videos, directories, globs, URLs or a camera")
    add("--classes", type=_parse_comma_separated, metavar="NAME,...", help="keep only these classes")
    add("--track", action="store_true", help="give each object an id across frames, and count the objects")
    add("--reconnect-timeout", type=float, metavar="SECONDS", help="for a camera or stream (default: 60)")
    add(
        "--out",
        dest="output_directory",
        type=Path,
        metavar="DIR",
        help="the output directory (default: predictions; none with --json)",
    )
    add(
        "--save",
        type=_parse_comma_separated,
        action="extend",
        default=[],
        metavar="FORMAT,...",
        help=f"any of {','.join(OUTPUT_FORMATS)} (default: {','.join(DEFAULT_OUTPUT_FORMATS)})",
    )
    add("--annotations", type=Path, metavar="FILE", help="the COCO file whose ids --save coco uses")
    add("--force", action="store_true", help="overwrite files in --out instead of adding a numeric suffix")
    add("--json", action="store_true", help="print a JSON line for each image or video frame")


def run(args: argparse.Namespace) -> None:
    from tqdm import tqdm

    from yolojax.predict.job import create_prediction_job, format_class_counts, run_prediction_job

    job = create_prediction_job(
        args.sources,
        output_directory=args.output_directory,
        save=args.save,
        annotations=args.annotations,
        force=args.force,
        save_by_default=not args.json,
    )
    options = {} if args.reconnect_timeout is None else {"reconnect_timeout": args.reconnect_timeout}
    with closing(run_prediction_job(job, load_detector(args), track=args.track, **options)) as records:
        for record in records:
            if args.json:
                tqdm.write(f"{json.dumps(record)}\n", sys.stdout, end="")
            elif "frame" not in record:
                counts = Counter(detection["name"] for detection in record["detections"])
                summary = format_class_counts(dict(counts.most_common())) or "no detections"
                tqdm.write(f"{record['source']}: {summary}", sys.stdout)
            sys.stdout.flush()


def _parse_comma_separated(text: str) -> list[str]:
    return [item.strip() for item in text.split(",")]
