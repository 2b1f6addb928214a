"""The options that several commands share."""

import argparse
import re
from collections.abc import Collection
from pathlib import Path
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from yolojax.inference.detector import Detector

DATA_HELP = "a directory, a .zip, a data.yaml or Darknet .data, a label file, or tfds:voc/2007"
_DETECTOR_OPTIONS = (
    "image_size",
    "score",
    "nms",
    "nms_threshold",
    "max_detections",
    "batch_size",
    "precision",
    "classes",
    "tile_size",
    "resize",
)


def add_source_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the arguments that identify a model and its input size."""
    add = parser.add_argument
    add(
        "model",
        metavar="MODEL",
        help="a run directory, a .weights, .pth, .onnx or .tflite file, or a name such as yolox-tiny",
    )
    add("--cfg", type=Path, metavar="FILE", help="the .cfg, if it is not in the weights' directory")
    add("--names", type=Path, metavar="FILE", help="the class names, if not in the weights' directory")
    add("--config", metavar="FILE", help="the config of a run that has a custom backbone or head")
    add("--image-size", type=parse_image_size, metavar="N|WxH", help="the input size (default: the model's)")


def add_model_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the arguments of `yolojax.load`."""
    add_source_arguments(parser)
    add = parser.add_argument
    add("--score", type=float, metavar="S", help="keep detections whose score is above this")
    add("--nms", choices=("iou", "diou"), help="the overlap metric of NMS (default: the model's)")
    add("--nms-threshold", type=float, metavar="T", help="the overlap above which a box is suppressed")
    add("--max-detections", type=int, metavar="N", help="keep only the best N of each image")
    add("--resize", choices=("bilinear", "darknet"), help="darknet gives the same boxes as Darknet")
    add("--tile-size", type=int, metavar="N", help="also detect in tiles of N pixels (default: the model's)")
    add("--batch-size", type=int, metavar="N", help="images per call (default: 1 on a CPU, else 16)")
    add("--precision", choices=("float32", "float16", "bfloat16"), help="of convolutions (default: float32)")


def add_dataset_arguments(parser: argparse.ArgumentParser, *, required: bool) -> None:
    parser.add_argument("--data", required=required, help=DATA_HELP)
    add_layout_arguments(parser)


def add_layout_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the arguments of `open_dataset` that replace its inferences."""
    add = parser.add_argument_group("dataset layout, by default inferred").add_argument
    add("--images", metavar="DIR", help="the image directory")
    add("--format", metavar="NAME", help="the label format, such as voc, yolo, coco, cvat or labelme")
    add("--splits", metavar="train=PATH,val=PATH", help="a directory, label file or list for each split")
    add("--unlabeled", choices=("background", "skip"), help="how to treat images without a label file")


def load_detector(args: argparse.Namespace) -> Detector:
    """Configure the process, and load the detector that the arguments of `add_model_arguments` describe."""
    from yolojax.inference.detector import load
    from yolojax.runtime.process import configure_process

    configure_process()
    options = {name: value for name in _DETECTOR_OPTIONS if (value := getattr(args, name, None)) is not None}
    return load(args.model, cfg=args.cfg, names=args.names, config=args.config, **options)


def parse_image_size(text: str) -> int | tuple[int, int]:
    if not (match := re.fullmatch(r"([0-9]+)(?:[xX×,]([0-9]+))?", text.replace(" ", ""))):
        raise argparse.ArgumentTypeError(f"{text!r} is not a size such as 416 or 640x384")
    return (int(match[1]), int(match[2])) if match[2] else int(match[1])


def get_parameters(args: argparse.Namespace, *, exclude: Collection[str] = ()) -> dict[str, Any]:
    """Return the options that were given, by `dest`. Omitted ones take the library function's defaults."""
    excluded = {"command", "format_message", *exclude}
    return {name: value for name, value in vars(args).items() if value is not None and name not in excluded}
