"""The text format of keras-yolo3: one line per image, with its path and "x0,y0,x1,y1,class" for each box."""

import re
from pathlib import Path

from yolojax.data.annotations import Annotation, Box
from yolojax.data.discovery.context import ReadContext
from yolojax.data.discovery.files import MAX_SPLIT_FILE_BYTES, read_lines
from yolojax.data.formats.class_names import ClassRegistry
from yolojax.data.validation.problems import FatalProblemError
from yolojax.images import IMAGE_SUFFIXES

_PATH_END_PATTERN = re.compile(rf'({"|".join(map(re.escape, IMAGE_SUFFIXES))})(?="?(\s|$))', re.IGNORECASE)


def parse_keras(file: Path, registry: ClassRegistry, context: ReadContext) -> list[Annotation]:
    annotations = []
    for line_number, line in read_lines(file, MAX_SPLIT_FILE_BYTES):
        try:
            if not (matches := list(_PATH_END_PATTERN.finditer(line))):  # the path may contain spaces
                raise ValueError(f"expected an image's path and its boxes, got {line[:80]!r}.")
            path, fields = line[: matches[-1].end()], line[matches[-1].end() :].lstrip('"').split()
            boxes = [_parse_box(field, registry) for field in fields]
        except ValueError as error:
            raise FatalProblemError(file, line_number, str(error)) from None
        annotations.append(
            Annotation(file, Path(path), boxes, read_line_numbers=([line_number] * len(boxes)).copy)
        )
    return annotations


def _parse_box(field: str, registry: ClassRegistry) -> Box:
    try:
        *corners, class_id = field.split(",")
        (x0, y0, x1, y1), index = map(float, corners), int(class_id)
    except ValueError:
        raise ValueError(f'expected "xmin,ymin,xmax,ymax,class_id", got {field[:80]!r}.') from None
    return Box(x0, y0, x1, y1, registry.get_label_by_id(index))
