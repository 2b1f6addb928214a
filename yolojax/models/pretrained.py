"""The official pretrained models: their URL, checksums and COCO classes."""

import hashlib
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple

from yolojax import zoo
from yolojax.graph import Graph
from yolojax.metrics.names import canonicalize_class_name


class PretrainedModel(NamedTuple):
    build_graph: Callable[[], Graph]
    url: str
    checksum: str  # ALGORITHM:DIGEST
    file_size: int | None = None  # where it is known, files of other sizes are not hashed


_DARKNET_URL = "https://github.com/AlexeyAB/darknet/releases/download/yolov4"
_YOLOX_URL = "https://github.com/Megvii-BaseDetection/YOLOX/releases/download/0.1.1rc0"
PRETRAINED_MODELS = {
    "yolov4": PretrainedModel(
        zoo.yolov4,
        f"{_DARKNET_URL}/yolov4.weights",
        "sha1:0143deb6c46fcc7f74dd35bf3c14edc3784e99ee",
        257_717_640,
    ),
    "yolov4-tiny": PretrainedModel(
        zoo.yolov4_tiny,
        f"{_DARKNET_URL}/yolov4-tiny.weights",
        "sha1:451caaab22fb9831aa1a5ee9b5ba74a35ffa5dcb",
        24_251_276,
    ),
    "yolov7-tiny": PretrainedModel(
        zoo.yolov7_tiny,
        f"{_DARKNET_URL}/yolov7-tiny.weights",
        "sha256:06be302b1564f2e2c3e1db1f5ec02477ac05d0ae82405a8c1b2b8e4111101b66",
        24_967_560,
    ),
    "yolox-nano": PretrainedModel(
        zoo.yolox_nano,
        f"{_YOLOX_URL}/yolox_nano.pth",
        "sha256:cd28f55fbbc1829f99d9ac9b38a16d259a22889739c8728ea877610201feff7b",
        7_694_953,
    ),
    "yolox-tiny": PretrainedModel(
        zoo.yolox_tiny,
        f"{_YOLOX_URL}/yolox_tiny.pth",
        "sha256:9de513de589ac98bb92d3bca53b5af7b9acfa9b0bacb831f7999d0f7afaee8f0",
        40_755_013,
    ),
    "yolox-s": PretrainedModel(
        zoo.yolox_s,
        f"{_YOLOX_URL}/yolox_s.pth",
        "sha256:f55ded7181e1b0c13285c56e7790b8f0e8f8db590fe4edb37f0b7f345c913a30",
    ),
}

# In the order of COCO's category ids, spelt as in Darknet's `coco.names`.
_COCO_NAMES_TEXT = """
    person, bicycle, car, motorbike, aeroplane, bus, train, truck, boat, traffic light, fire hydrant,
    stop sign, parking meter, bench, bird, cat, dog, horse, sheep, cow, elephant, bear, zebra, giraffe,
    backpack, umbrella, handbag, tie, suitcase, frisbee, skis, snowboard, sports ball, kite, baseball bat,
    baseball glove, skateboard, surfboard, tennis racket, bottle, wine glass, cup, fork, knife, spoon, bowl,
    banana, apple, sandwich, orange, broccoli, carrot, hot dog, pizza, donut, cake, chair, sofa,
    pottedplant, bed, diningtable, toilet, tvmonitor, laptop, mouse, remote, keyboard, cell phone,
    microwave, oven, toaster, sink, refrigerator, book, clock, vase, scissors, teddy bear, hair drier,
    toothbrush
"""
COCO_NAMES = tuple(name.strip() for name in _COCO_NAMES_TEXT.split(","))
COCO_IDS = tuple(sorted(set(range(1, 91)) - {12, 26, 29, 30, 45, 66, 68, 69, 71, 83}))


def get_coco_ids(names: Sequence[str]) -> tuple[int, ...] | None:
    """Return COCO's category ids if `names` are its 80 classes in order, in any recognised spelling."""
    actual, expected = (list(map(canonicalize_class_name, classes)) for classes in (names, COCO_NAMES))
    return COCO_IDS if actual == expected else None


def identify_pretrained_model(path: Path) -> PretrainedModel | None:
    """Return the official model whose checksum matches the file at `path`, if any."""
    for model in PRETRAINED_MODELS.values():
        has_same_size = path.stat().st_size == model.file_size
        if has_same_size or (model.file_size is None and Path(model.url).suffix == path.suffix):
            algorithm, digest = model.checksum.split(":")
            with path.open("rb") as file:
                if hashlib.file_digest(file, algorithm).hexdigest() == digest:
                    return model
    return None
