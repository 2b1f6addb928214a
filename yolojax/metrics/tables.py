"""A dataset's G ground-truth boxes and D detections as columnar tables, without per-image padding."""

from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple, Protocol

import numpy as np

from yolojax.boxes import area
from yolojax.structs import Array, Record


class DetectionsLike(Protocol):
    """One image's detections, such as a detector's result. An optional `valid` attribute masks the rows."""

    @property
    def boxes(self) -> Array: ...
    @property
    def scores(self) -> Array: ...
    @property
    def labels(self) -> Array: ...


class GroundTruthTable(NamedTuple):
    image_indices: np.ndarray  # [G]
    boxes: np.ndarray  # [G, 4] float64
    labels: np.ndarray  # [G]
    difficult: np.ndarray  # [G] bool
    crowd: np.ndarray  # [G] bool
    area: np.ndarray  # [G]

    @property
    def is_required(self) -> np.ndarray:
        """The mask [G] of the objects that count toward recall."""
        return ~self.difficult & ~self.crowd


class DetectionTable(NamedTuple):
    image_indices: np.ndarray  # [D]
    boxes: np.ndarray  # [D, 4] float64
    labels: np.ndarray  # [D]
    scores: np.ndarray  # [D]


def build_ground_truth_table(records: Sequence[Record], class_count: int) -> GroundTruthTable:
    """Concatenate the annotations of `records`. `Record.area`, if present, overrides the box areas."""
    boxes = _concatenate_rows((record.boxes for record in records), float, 4)
    row_counts = [len(record.boxes) for record in records]
    areas = area(boxes)
    for record, end, row_count in zip(records, np.cumsum(row_counts), row_counts, strict=True):
        if record.area is not None:
            areas[end - row_count : end] = record.area
    labels = _concatenate_rows((record.labels for record in records), int)
    _check_labels(labels, class_count)
    return GroundTruthTable(
        np.repeat(np.arange(len(records)), row_counts),
        boxes,
        labels,
        _concatenate_rows((record.difficult for record in records), bool),
        _concatenate_rows((record.crowd for record in records), bool),
        areas,
    )


def build_detection_table(results: Sequence[DetectionsLike], class_count: int) -> DetectionTable:
    """Concatenate per-image `results`, excluding padding, non-finite scores and label -1 (no class)."""
    for image_index, result in enumerate(results):
        if not len(result.boxes) == len(result.scores) == len(result.labels):
            raise ValueError(
                f"`detections[{image_index}]` must have boxes [N, 4], scores [N] and labels [N], got lengths "
                f"{len(result.boxes)}, {len(result.scores)} and {len(result.labels)}"
            )
    table = DetectionTable(
        np.repeat(np.arange(len(results)), [len(result.scores) for result in results]),
        _concatenate_rows((result.boxes for result in results), float, 4),
        _concatenate_rows((result.labels for result in results), int),
        _concatenate_rows((result.scores for result in results), float),
    )
    valid_masks = (getattr(result, "valid", np.ones(len(result.scores), bool)) for result in results)
    keep_mask = _concatenate_rows(valid_masks, bool) & (table.labels != -1) & np.isfinite(table.scores)
    if not keep_mask.all():
        table = DetectionTable(*(column[keep_mask] for column in table))
    if not np.isfinite(table.boxes).all():  # a diverged model's non-finite boxes become false positives
        table.boxes[~np.isfinite(table.boxes).all(-1)] = 0
    _check_labels(table.labels, class_count)
    return table


def compute_group_ids(table: GroundTruthTable | DetectionTable, class_count: int) -> np.ndarray:
    """Return an id for each row's (image, class) pair. Only boxes with equal ids can match."""
    return table.image_indices * class_count + table.labels


def _concatenate_rows(arrays: Iterable[Array], dtype: Any, *row_shape: int) -> np.ndarray:
    non_empty_arrays = (array for array in arrays if len(array))
    return np.concatenate(
        [np.zeros((0, *row_shape), dtype), *non_empty_arrays], dtype=dtype, casting="unsafe"
    )


def _check_labels(labels: np.ndarray, class_count: int) -> None:
    invalid_labels = labels[(labels < 0) | (labels >= class_count)]
    if len(invalid_labels):
        raise ValueError(
            f"label {invalid_labels[0]} is out of range for the {class_count} classes in `names` "
            f"(0 to {class_count - 1})"
        )
