"""LabelMe: one JSON file per image, with a list of shapes."""

import base64
import functools
import math
from pathlib import Path

import msgspec

from yolojax.data.annotations import Annotation, Box
from yolojax.data.discovery.files import read_json
from yolojax.data.discovery.naming import parse_path_parts
from yolojax.data.formats.class_names import ClassRegistry
from yolojax.data.formats.geometry import enclose_ellipse, enclose_points
from yolojax.data.validation.problems import FatalProblemError
from yolojax.images import ImageError

_RECTANGLE_TYPES = ("rectangle", "oriented_rectangle", "rotation")  # the last is X-AnyLabeling's
_REGION_TYPES = ("polygon", "circle", "mask")


class _Shape(msgspec.Struct, gc=False):
    label: str
    points: list[tuple[float, float]]
    shape_type: str | None = None
    group_id: int | str | None = None
    difficult: bool = False  # X-AnyLabeling's


class _Document(msgspec.Struct, rename="camel"):
    shapes: list[_Shape]
    image_path: str | None = None
    image_data: str | None = None
    image_width: float | None = None
    image_height: float | None = None


def parse_labelme(file: Path, registry: ClassRegistry) -> Annotation:
    """Read `file`. Regions with the same label and `group_id` are the parts of one object."""
    document = _read_document(file)
    image_name = (parse_path_parts(document.image_path or "") or [f"{file.stem}.jpg"])[-1]
    size = document.image_width or 0, document.image_height or 0
    annotation = Annotation(file, Path(image_name), [], size)
    if document.image_data:
        annotation.read_bytes = functools.partial(_read_embedded_image, file)
    objects: dict[object, tuple[_Shape, list[tuple[float, float]]]] = {}
    for index, shape in enumerate(document.shapes):
        shape_type = shape.shape_type or "polygon"
        if shape.label == "__ignore__":
            annotation.unused_geometry += ("__ignore__ shapes",)
        elif shape_type not in (*_RECTANGLE_TYPES, *_REGION_TYPES):
            annotation.unused_geometry += (f"{shape_type} shapes",)
        elif len(shape.points) < 2:
            raise FatalProblemError(file, None, f"shapes[{index}] has under 2 points. Fix or remove it.")
        else:
            is_part = shape.group_id is not None and shape_type in _REGION_TYPES
            key = (shape.label, shape.group_id) if is_part else index
            objects.setdefault(key, (shape, []))[1].extend(_list_extreme_points(shape))
    annotation.boxes = [
        Box(*enclose_points(points), registry.get_label(shape.label), shape.difficult)
        for shape, points in objects.values()
    ]
    return annotation


def _list_extreme_points(shape: _Shape) -> list[tuple[float, float]]:
    if shape.shape_type == "circle":  # the centre and a point on the circumference
        radius = math.dist(*shape.points[:2])
        x0, y0, x1, y1 = enclose_ellipse(*shape.points[0], radius, radius)
        return [(x0, y0), (x1, y1)]
    if shape.shape_type == "mask":  # the first and the last pixel
        x0, y0, x1, y1 = enclose_points(shape.points)
        return [(x0, y0), (x1 + 1, y1 + 1)]
    return shape.points


def _read_document(file: Path) -> _Document:
    return read_json(file, _Document, 'Expected "shapes", each with a "label" and "points".')


def _read_embedded_image(file: Path) -> bytes:
    try:
        return base64.b64decode(_read_document(file).image_data or "")
    except ValueError:
        raise ImageError(file, '"imageData" is not base64. Save the file again.') from None
