"""Prediction into files. `job` is the entry point.

This module imports nothing, because the command line reads `OUTPUT_FORMATS` to build its parser.
"""

OUTPUT_FORMATS = ("drawn", "jsonl", "txt", "txt-scores", "coco", "dataset")
DEFAULT_OUTPUT_FORMATS = ("drawn", "jsonl")
