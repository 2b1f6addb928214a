"""Apple's Create ML: a JSON list of images, with each box's centre and size in pixels."""

from pathlib import Path

import msgspec

from yolojax.data.annotations import Annotation, Box
from yolojax.data.discovery.context import ReadContext
from yolojax.data.discovery.files import read_json
from yolojax.data.formats.class_names import ClassRegistry
from yolojax.data.formats.geometry import convert_from_center
from yolojax.data.validation.problems import FatalProblemError


class _Coordinates(msgspec.Struct, gc=False):
    x: float
    y: float
    width: float
    height: float


class _Object(msgspec.Struct, gc=False):
    label: str | int
    coordinates: _Coordinates


class _Entry(msgspec.Struct):
    """Create ML accepts two spellings of each key."""

    image: str | None = None
    imagefilename: str | None = None
    annotations: list[_Object] | None = None
    annotation: list[_Object] | None = None


def parse_createml(file: Path, registry: ClassRegistry, context: ReadContext) -> list[Annotation]:
    hint = 'Expected a list of objects with "image" and "annotations", each with "label" and "coordinates".'
    annotations = []
    for index, entry in enumerate(read_json(file, list[_Entry], hint)):
        if not (name := entry.image or entry.imagefilename):
            raise FatalProblemError(file, None, f"the entry at index {index} names no image. {hint}")
        objects = entry.annotation if entry.annotations is None else entry.annotations
        boxes = [
            Box(
                *convert_from_center(*msgspec.structs.astuple(item.coordinates)),
                registry.get_label(str(item.label)),
            )
            for item in objects or ()
        ]
        annotations.append(Annotation(None if objects is None else file, Path(name), boxes))
    return annotations
