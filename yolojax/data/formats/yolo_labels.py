"""YOLO label files: one row per object, with its class id and its centre and size normalised to [0, 1]."""

import functools
import re
from itertools import batched
from pathlib import Path

from yolojax.data.annotations import Annotation, Box
from yolojax.data.discovery.files import read_text
from yolojax.data.formats.geometry import convert_from_center, enclose_points
from yolojax.data.validation.problems import FatalProblemError

MAX_COORDINATE = 1.5  # a value slightly above 1 is an out-of-bounds box; a larger one is in pixels

_ROW_FORMAT = '"class center_x center_y width height"'
_DECIMAL_COMMA_PATTERN = re.compile(r'[\s;"]*(?:-?\d+(?:,\d+)?(?:[\s;"]+|$)){5,}')
_SEPARATORS_TO_SPACES = str.maketrans(',;"', "   ")


def read_labels(file: Path, image: Path, class_count: int, has_keypoints: bool = False) -> Annotation:
    """Read the boxes in `file`, with class ids below `class_count`. A polygon becomes its bounding box."""
    read_line_numbers = functools.partial(_read_line_numbers, file)
    annotation = Annotation(file, image, [], is_normalized=True, read_line_numbers=read_line_numbers)
    unused_geometry = []
    try:
        for line_number, fields in _read_rows(file):
            try:
                if len(fields) > 5 and (has_keypoints or _has_track_id(fields)):
                    unused_geometry.append("sets of keypoints" if has_keypoints else "track ids")
                    fields = fields[:5]
                annotation.boxes.append(_parse_row(fields, class_count))
            except ValueError as error:
                raise FatalProblemError(file, line_number, str(error)) from None
    except FatalProblemError as error:
        annotation.error = error.problem
    annotation.unused_geometry = tuple(unused_geometry)
    return annotation


def _has_track_id(fields: list[str]) -> bool:
    """Return whether the box is followed by a track id, or by a score and a track id."""
    if len(fields) > 7 or not fields[-1].removeprefix("-").isdecimal():
        return False
    if len(fields) == 7 and fields[-1] in ("0", "1"):
        raise ValueError(
            "the 7 values may be a box with a score and a track id, or a triangle. "
            f"Remove the last two columns, or write the triangle's last coordinate as {fields[-1]}.0."
        )
    return True


def _read_rows(file: Path) -> list[tuple[int, list[str]]]:
    rows = []
    for line_number, line in enumerate(read_text(file).splitlines(), 1):
        line = line.partition("#")[0]
        if "," in line and _DECIMAL_COMMA_PATTERN.fullmatch(line):
            line = line.replace(",", ".")
        if fields := line.translate(_SEPARATORS_TO_SPACES).split():
            rows.append((line_number, fields))
    return rows


def _read_line_numbers(file: Path) -> list[int]:
    return [line_number for line_number, _ in _read_rows(file)]


def _parse_row(fields: list[str], class_count: int) -> Box:
    try:
        label, *coordinates = map(float, fields)
    except ValueError:
        raise ValueError(f"expected the numbers {_ROW_FORMAT}, got {' '.join(fields)[:80]!r}.") from None
    if len(coordinates) < 4 or len(coordinates) % 2:
        raise ValueError(
            f"expected the 5 values {_ROW_FORMAT}, or a class and polygon vertices, got {len(fields)}. "
            "Remove any scores."
        )
    if not label.is_integer():
        raise ValueError(f"the class id {fields[0]} is not an integer. The column order is {_ROW_FORMAT}.")
    if not 0 <= label < class_count:
        hint = (
            "Are the ids one-based, or is a name missing?"
            if label == class_count
            else "Check the class names."
        )
        raise ValueError(
            f"class {label:.0f} is out of range for {class_count:,} classes (0 to {class_count - 1}). {hint}"
        )
    if (max_coordinate := max(coordinates)) > MAX_COORDINATE:
        raise ValueError(
            f"{max_coordinate:g} is probably a pixel value, but YOLO coordinates are normalised to [0, 1]. "
            "Divide them by the image's width and height."
        )
    if len(coordinates) == 4:
        return Box(*convert_from_center(*coordinates), int(label))
    return Box(*enclose_points(batched(coordinates, 2, strict=True)), int(label))
