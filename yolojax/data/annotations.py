"""The output types of the format readers: labels before validation and repair."""

from collections.abc import Callable, Sequence
from pathlib import Path

import msgspec

from yolojax.data.validation.problems import Problem

EXCLUDED = "excluded"  # a key of `Splits`, for images that the split lists or paths omit


class Box(msgspec.Struct, gc=False):
    """One object, with continuous zero-based corners."""

    x0: float
    y0: float
    x1: float
    y1: float
    label: int
    difficult: bool = False
    crowd: bool = False
    area: float | None = None


class Annotation(msgspec.Struct, gc=False):
    """The objects of one image."""

    file: Path | None  # the label file; None for an unlabelled image
    image: Path  # the name declared in `file`, later replaced by the resolved path
    boxes: list[Box]
    declared_size: tuple[float, float] | None = None  # (width, height) according to `file`
    is_normalized: bool = False  # the corners are fractions of the image size
    read_line_numbers: Callable[[], Sequence[int]] | None = None  # per box; called only to report a problem
    image_id: int | None = None
    read_bytes: Callable[[], bytes] | None = None
    version: str = ""  # changes with the result of `read_bytes`, if that can be known
    error: Problem | None = None  # from parsing `file`; reported only if the annotation is used
    unused_geometry: tuple[str, ...] = ()  # the kind of each shape or attribute that gives no box, in plural
    subset: str = ""  # the name of the split, if `file` declares it
    split_source: str = ""  # how the split was decided
    is_listed: bool = False  # a list names the image, so a missing label file means background
    is_optional: bool = False  # omit the annotation if the image does not exist


Splits = dict[str | None, list[Annotation]]  # the key None has the images that are assigned to no split


def add_to_split(splits: Splits, split: str | None, annotations: Sequence[Annotation], source: str) -> None:
    """Append `annotations` to `splits[split]`, and record the `source` of that decision."""
    for annotation in annotations:
        annotation.split_source = source
    if annotations:
        splits.setdefault(split, []).extend(annotations)


class RawDataset(msgspec.Struct):
    """The classes and annotations of a dataset."""

    format: str
    classes: Sequence[str]
    splits: Splits
    category_ids: tuple[int, ...] | None = None
