"""Conversion of one `Annotation` to a `Record`, repairing and reporting recoverable label errors."""

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from yolojax.data.annotations import Annotation, Box
from yolojax.data.validation.problems import FATAL, IMAGE_SKIPPED, Problem
from yolojax.images import EXIF_TRANSFORMS, ImageHeader
from yolojax.structs import Record

MAX_BOXES_PER_IMAGE = 10_000
CLIP_TOLERANCE_PIXELS = 0.1  # clipping by at most this much is not reported
MIN_BOX_SIDE_PIXELS = 1.0  # exclusive: a box with a side of at most this length is degenerate

SIZE_MISMATCH = "Images whose size differs from the declared size"
BOX_CLIPPED = "Boxes clipped to their image"
BOX_OUT_OF_BOUNDS = "Boxes mostly outside their image"
BOX_ZERO_AREA = "Zero-area boxes dropped"
BOX_DEGENERATE = "Boxes of at most one pixel, evaluated but not trained on"
INVALID_BOX_KINDS = (BOX_ZERO_AREA, BOX_OUT_OF_BOUNDS, BOX_DEGENERATE)

type AddProblem = Callable[[int | None, str, str], None]  # (box index, kind, message)


def build_record(
    annotation: Annotation, header: ImageHeader, problems: list[Problem], **image_fields: Any
) -> Record | None:
    """Return the record for `annotation` and its image's `header`, or None if the labels are unusable."""
    file = annotation.file or annotation.image
    get_line_numbers = functools.cache(annotation.read_line_numbers) if annotation.read_line_numbers else None

    def add_problem(box_index: int | None, kind: str, message: str) -> None:
        line_number = get_line_numbers()[box_index] if get_line_numbers and box_index is not None else None
        problems.append(Problem(file, line_number, f"in {annotation.image.name}, {message}", kind))

    if len(annotation.boxes) > MAX_BOXES_PER_IMAGE:
        message = f"{len(annotation.boxes):,} boxes exceed the limit of {MAX_BOXES_PER_IMAGE:,}."
        add_problem(None, FATAL, f"{message} Tile the image.")
        return None
    boxes = _convert_to_image_pixels(annotation, header, add_problem)
    if boxes is None:
        return None
    boxes = _repair_boxes(boxes, header.width, header.height, add_problem)
    areas = None
    if any(box.area is not None for box in boxes):
        areas = np.array(
            [(box.x1 - box.x0) * (box.y1 - box.y0) if box.area is None else box.area for box in boxes]
        )
    return Record(
        annotation.image,
        header.width,
        header.height,
        boxes=np.array([(box.x0, box.y0, box.x1, box.y1) for box in boxes] or np.empty((0, 4)), np.float32),
        labels=np.array([box.label for box in boxes], np.int32),
        difficult=np.array([box.difficult for box in boxes], bool),
        crowd=np.array([box.crowd for box in boxes], bool),
        area=areas,
        image_id=annotation.image_id,
        read_bytes=annotation.read_bytes,
        **image_fields,
    )


def _convert_to_image_pixels(
    annotation: Annotation, header: ImageHeader, add_problem: AddProblem
) -> list[Box] | None:
    """Return the boxes in pixels of the upright image, or None if the declared size is irreconcilable."""
    boxes, actual_size, declared_size = annotation.boxes, header[:2], get_declared_size(annotation)
    if annotation.is_normalized:
        return [_scale_box(box, *actual_size) for box in boxes]
    if declared_size is None or declared_size == actual_size or not boxes:
        return boxes

    def are_boxes_within(width: float, height: float) -> bool:
        return all(box.x1 <= width + 1 and box.y1 <= height + 1 for box in boxes)

    mismatch = (
        f"the labels declare a size of {declared_size[0]} x {declared_size[1]}, "
        f"but the image is {header.width} x {header.height}"
    )
    if are_boxes_within(*actual_size) and not are_boxes_within(*declared_size):
        add_problem(
            None, SIZE_MISMATCH, f"{mismatch}. The boxes match only the actual size, so are unchanged."
        )
        return boxes
    if declared_size == actual_size[::-1] and EXIF_TRANSFORMS[header.orientation].transpose:
        add_problem(
            None, SIZE_MISMATCH, f"{mismatch} after EXIF orientation, which was applied to the boxes."
        )
        return [_orient_box(box, header) for box in boxes]
    x_scale, y_scale = header.width / declared_size[0], header.height / declared_size[1]
    if math.isclose(x_scale, y_scale, rel_tol=0.02):
        add_problem(None, SIZE_MISMATCH, f"{mismatch}. The boxes were rescaled.")
        return [_scale_box(box, x_scale, y_scale) for box in boxes]
    hint = "It may have been rotated or cropped after labelling. Correct the size or the image."
    add_problem(None, IMAGE_SKIPPED, f"{mismatch}. {hint}")
    return None


def get_declared_size(annotation: Annotation) -> tuple[int, int] | None:
    """Return the declared (width, height), rounded, or None if it is missing or a placeholder such as 0."""
    size = annotation.declared_size
    if size and 1 <= size[0] < math.inf and 1 <= size[1] < math.inf:
        return round(size[0]), round(size[1])
    return None


def _scale_box(box: Box, x_scale: float, y_scale: float) -> Box:
    corners = box.x0 * x_scale, box.y0 * y_scale, box.x1 * x_scale, box.y1 * y_scale
    return Box(*corners, box.label, box.difficult, box.crowd, box.area and box.area * x_scale * y_scale)


def _orient_box(box: Box, header: ImageHeader) -> Box:
    """Map `box` from stored to upright pixels, for a `header.orientation` that transposes the image."""
    transform = EXIF_TRANSFORMS[header.orientation]
    x0, x1 = (header.width - box.y1, header.width - box.y0) if transform.flip_x else (box.y0, box.y1)
    y0, y1 = (header.height - box.x1, header.height - box.x0) if transform.flip_y else (box.x0, box.x1)
    return Box(x0, y0, x1, y1, box.label, box.difficult, box.crowd, box.area)


def _repair_boxes(boxes: list[Box], width: int, height: int, add_problem: AddProblem) -> list[Box]:
    unique_boxes: dict[tuple[float, float, float, float, int, bool], Box] = {}
    for index, raw_box in enumerate(boxes):
        box: Box | None = raw_box
        if not (0 <= raw_box.x0 < raw_box.x1 <= width and 0 <= raw_box.y0 < raw_box.y1 <= height):
            box = _clip_box(raw_box, width, height, functools.partial(add_problem, index))
        if box is None:
            continue
        if unique_boxes.setdefault((box.x0, box.y0, box.x1, box.y1, box.label, box.crowd), box) is not box:
            add_problem(index, "Duplicate boxes dropped", f"{_format_box(box)} duplicates an earlier box.")
        elif box.x1 - box.x0 <= MIN_BOX_SIDE_PIXELS or box.y1 - box.y0 <= MIN_BOX_SIDE_PIXELS:
            add_problem(index, BOX_DEGENERATE, f"{_format_box(box)} is at most one pixel wide or high.")
    return list(unique_boxes.values())


def _clip_box(box: Box, width: int, height: int, add_problem: Callable[[str, str], None]) -> Box | None:
    """Return `box` with sorted corners, clipped to the image, or None if it is non-finite or has no area."""
    if not math.isfinite(box.x0 + box.y0 + box.x1 + box.y1):
        add_problem(FATAL, f"{_format_box(box)} has a coordinate that is not finite. Fix or remove it.")
        return None
    if box.x0 == box.x1 or box.y0 == box.y1:
        add_problem(BOX_ZERO_AREA, f"{_format_box(box)} has zero area.")
        return None
    if box.x0 > box.x1 or box.y0 > box.y1:
        add_problem("Boxes with swapped corners reordered", f"{_format_box(box)} has x0 > x1 or y0 > y1.")
    (x0, x1), (y0, y1) = sorted((box.x0, box.x1)), sorted((box.y0, box.y1))
    left, top, right, bottom = max(x0, 0), max(y0, 0), min(x1, width), min(y1, height)
    visible_fraction = max(right - left, 0) / (x1 - x0) * max(bottom - top, 0) / (y1 - y0)
    if max(-x0, -y0, x1 - width, y1 - height) > CLIP_TOLERANCE_PIXELS or not visible_fraction:
        action = "clipped" if visible_fraction else "dropped"
        message = f"{_format_box(box)} extends outside the {width} x {height} image, and was {action}."
        add_problem(BOX_CLIPPED if visible_fraction >= 0.5 else BOX_OUT_OF_BOUNDS, message)
    if not visible_fraction:
        return None
    return Box(left, top, right, bottom, box.label, box.difficult, box.crowd, box.area)


def _format_box(box: Box) -> str:
    return f"the box ({box.x0:g}, {box.y0:g}, {box.x1:g}, {box.y1:g})"
