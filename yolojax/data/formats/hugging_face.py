"""The metadata.jsonl of a Hugging Face image directory: one JSON object per image, with COCO-style boxes."""

import io
from pathlib import Path

import msgspec

from yolojax.data.annotations import Annotation, Box
from yolojax.data.discovery.context import ReadContext
from yolojax.data.discovery.files import MAX_SPLIT_FILE_BYTES, read_text
from yolojax.data.formats.class_names import ClassRegistry
from yolojax.data.validation.problems import FatalProblemError, Problem
from yolojax.images import ImageError, read_image_size

_CLASS_KEYS = ("category", "categories", "label", "labels", "category_id")
MIN_OVERFLOW_FRACTION = 0.25  # of the boxes, above which they are not (x, y, width, height)


class _Row(msgspec.Struct):
    file_name: str
    objects: dict[str, object] | list[dict[str, object]] | None = None


def parse_hugging_face(file: Path, registry: ClassRegistry, context: ReadContext) -> list[Annotation]:
    annotations = []
    for line_number, line in enumerate(io.StringIO(read_text(file, MAX_SPLIT_FILE_BYTES), newline=None), 1):
        if not line.strip():
            continue
        try:
            row = msgspec.json.decode(line, type=_Row)
            boxes = _parse_objects(row.objects, registry)
        except (ValueError, msgspec.DecodeError, RecursionError) as error:
            hint = 'Expected "file_name", and "objects" with a "bbox" and a "category" for each box.'
            raise FatalProblemError(file, line_number, f"{str(error).rstrip('.')}. {hint}") from None
        label_file, read_line_numbers = (
            None if row.objects is None else file,
            ([line_number] * len(boxes)).copy,
        )
        annotations.append(
            Annotation(label_file, Path(row.file_name), boxes, read_line_numbers=read_line_numbers)
        )
    if _are_corners(annotations, file.parent):
        message = "the boxes fit their images only as (x0, y0, x1, y1), and were read so."
        context.problems.append(Problem(file, None, message, "Boxes that are not (x, y, width, height)"))
    else:
        for box in (box for annotation in annotations for box in annotation.boxes):
            box.x1, box.y1 = box.x0 + box.x1, box.y0 + box.y1
    return annotations


def _parse_objects(
    objects: dict[str, object] | list[dict[str, object]] | None, registry: ClassRegistry
) -> list[Box]:
    """Return boxes that hold the four numbers of "bbox" as they are."""
    if not objects:
        return []
    if isinstance(objects, list):
        objects = {key: [item.get(key) for item in objects] for key in objects[0]}
    rows = msgspec.convert(objects.get("bbox"), list[tuple[float, float, float, float]], strict=False)
    classes = msgspec.convert(
        next((objects[key] for key in _CLASS_KEYS if key in objects), []), list[int | str]
    )
    if len(rows) != len(classes):
        raise ValueError(f"there are {len(rows)} boxes, but {len(classes)} categories")
    return [
        Box(*row, registry.get_label(value) if isinstance(value, str) else registry.get_label_by_id(value))
        for row, value in zip(rows, classes, strict=True)
    ]


def _are_corners(annotations: list[Annotation], directory: Path) -> bool:
    """The format does not fix the convention. Return whether only corners keep the boxes in their images."""
    if not all(box.x0 < box.x1 and box.y0 < box.y1 for annotation in annotations for box in annotation.boxes):
        return False
    overflows = []
    for annotation in annotations:
        try:
            width, height = read_image_size(directory / annotation.image)
        except ImageError, ValueError:  # both are reported later
            continue
        overflows += [box.x0 + box.x1 > width + 2 or box.y0 + box.y1 > height + 2 for box in annotation.boxes]
    return sum(overflows) > MIN_OVERFLOW_FRACTION * len(overflows)
