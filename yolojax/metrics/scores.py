"""VOC and COCO metrics for a dataset."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass, field, fields
from typing import Any, NamedTuple

import numpy as np

from yolojax.metrics.coco import STANDARD_MAX_DETECTIONS, compute_coco_metrics, compute_detection_limit
from yolojax.metrics.matching import Matches, match_detections
from yolojax.metrics.tables import DetectionsLike, build_detection_table, build_ground_truth_table
from yolojax.metrics.thresholds import (
    OperatingPoint,
    compute_threshold_curve,
    find_best_threshold,
    find_class_thresholds,
)
from yolojax.metrics.voc import compute_class_aps, compute_nan_mean
from yolojax.structs import Record

log = logging.getLogger(__name__)

TABLE_HEADINGS = ("class", "truths", "detections", "VOC07 AP", "VOC AP", "COCO AP", "COCO AP50")
RAISED_LIMIT_MESSAGE = (
    "An image has over 100 objects of one class, so COCO's limit of 100 detections is raised to %d."
)


class ClassScores(NamedTuple):
    """One class's counts and metrics. The APs are None for a class without ground truth."""

    truths: int  # the ground-truth count, excluding difficult objects and crowds
    detections: int
    voc07_ap: float | None
    voc_ap: float | None
    coco_ap: float | None
    coco_ap50: float | None


@dataclass(frozen=True)
class Scores:
    """Detection metrics in [0, 1], averaged over the classes with ground truth."""

    images: int
    voc07_map: float  # 11-point
    voc_map: float  # all-point
    coco_ap: float  # averaged over IoU thresholds 0.5 to 0.95
    coco_ap50: float
    coco_ap75: float
    coco_ap_small: float | None  # None if no ground-truth box is in the size range
    coco_ap_medium: float | None
    coco_ap_large: float | None
    coco_max_detections: int  # per class and image
    per_class: dict[str, ClassScores]
    matches: Matches = field(repr=False, compare=False)  # the input of yolojax.metrics.diagnostics
    split: str | None = None  # the evaluated split, set by `yolojax.evaluate_model`

    @property
    def class_thresholds(self) -> dict[str, OperatingPoint | None]:
        """Each class's score threshold with the highest F1, or None if none of its detections is correct."""
        points = zip(self.per_class, find_class_thresholds(self.matches), strict=True)
        return {name: point if point.f1 else None for name, point in points}

    def as_json(self) -> dict[str, Any]:
        """Return the fields, without `matches` or an unset `split`, and the metrics by score threshold."""
        values = {item.name: getattr(self, item.name) for item in fields(self) if item.compare}
        if self.split is None:
            del values["split"]
        best, curve = find_best_threshold(self.matches), compute_threshold_curve(self.matches)
        return values | {
            "per_class": {
                name: self.per_class[name]._asdict() | {"best_threshold": point and point._asdict()}
                for name, point in self.class_thresholds.items()
            },
            "best_threshold": best._asdict() if best.f1 else None,
            "threshold_curve": {name: column.round(4).tolist() for name, column in curve._asdict().items()},
        }

    def table(self) -> str:
        """Format a text table with one row per class that has ground truth or detections, and the means."""
        rows = [(name, row) for name, row in self.per_class.items() if row.truths or row.detections]
        totals = sum(row.truths for _, row in rows), sum(row.detections for _, row in rows)
        rows.append(("all", ClassScores(*totals, self.voc07_map, self.voc_map, self.coco_ap, self.coco_ap50)))
        text_rows = [TABLE_HEADINGS, *((name, *map(_format_value, row)) for name, row in rows)]
        name_width, *widths = (max(map(len, column)) for column in zip(*text_rows, strict=True))
        lines = [
            "  ".join([name.ljust(name_width), *map(str.rjust, cells, widths, strict=True)])
            for name, *cells in text_rows
        ]
        image_count_text = "1 image" if self.images == 1 else f"{self.images:,} images"
        lines.append(
            f"{image_count_text}. COCO AP75 {_format_value(self.coco_ap75)}; "
            f"AP small {_format_value(self.coco_ap_small)}, medium {_format_value(self.coco_ap_medium)}, "
            f"large {_format_value(self.coco_ap_large)}."
        )
        if (best := find_best_threshold(self.matches)).f1:
            lines.append(
                f"Best score threshold {best.threshold:.3f}: F1 {best.f1:.3f}, "
                f"precision {best.precision:.3f}, recall {best.recall:.3f}."
            )
        if self.coco_max_detections != STANDARD_MAX_DETECTIONS:
            lines.append(RAISED_LIMIT_MESSAGE % self.coco_max_detections)
        return "\n".join(lines)


def score(
    records: Sequence[Record],
    detections: Sequence[DetectionsLike],
    names: Sequence[str],
    *,
    voc_threshold: float = 0.5,
) -> Scores:
    """Compute the VOC and COCO metrics of a dataset.

    Args:
        records: the ground truth of each image. Difficult objects and crowds are ignored.
        detections: the detections of each image. Those with label -1 are excluded.
        names: the class names, which the labels index.
        voc_threshold: the minimum IoU of a match for `voc07_map` and `voc_map`.
    """
    if len(records) != len(detections):
        raise ValueError(
            f"`records` and `detections` must have equal lengths, got {len(records)} and {len(detections)}"
        )
    if not 0 < voc_threshold <= 1:
        raise ValueError(f"`voc_threshold` must be in (0, 1], got {voc_threshold}")
    image_count, class_count = len(records), len(names)
    ground_truth = build_ground_truth_table(list(records), class_count)
    detection_table = build_detection_table(detections, class_count)
    max_detections = compute_detection_limit(ground_truth, detection_table, class_count)
    if max_detections != STANDARD_MAX_DETECTIONS:
        log.info(RAISED_LIMIT_MESSAGE, max_detections)
    coco = compute_coco_metrics(ground_truth, detection_table, image_count, class_count, max_detections)
    matches = match_detections(ground_truth, detection_table, image_count, class_count, voc_threshold)
    ground_truth_counts = matches.ground_truth_counts
    voc07_aps, voc_aps = compute_class_aps(matches.ranking, ground_truth_counts, len(ground_truth.labels))

    class_columns = (
        ground_truth_counts.tolist(),
        np.bincount(detection_table.labels, minlength=class_count).tolist(),
        *(map(_compute_optional_mean, aps) for aps in (voc07_aps, voc_aps, coco.ap, coco.ap50)),
    )
    return Scores(
        images=image_count,
        voc07_map=float(compute_nan_mean(voc07_aps)),
        voc_map=float(compute_nan_mean(voc_aps)),
        coco_ap=float(compute_nan_mean(coco.ap)),
        coco_ap50=float(compute_nan_mean(coco.ap50)),
        coco_ap75=float(compute_nan_mean(coco.ap75)),
        coco_ap_small=_compute_optional_mean(coco.ap_small),
        coco_ap_medium=_compute_optional_mean(coco.ap_medium),
        coco_ap_large=_compute_optional_mean(coco.ap_large),
        coco_max_detections=max_detections,
        per_class={name: ClassScores(*row) for name, *row in zip(names, *class_columns, strict=True)},
        matches=matches,
    )


def _compute_optional_mean(values: np.ndarray) -> float | None:
    """Return the mean of the non-NaN `values`, or None if all are NaN."""
    return None if np.isnan(values).all() else float(compute_nan_mean(values))


def _format_value(value: float | None) -> str:
    return "-" if value is None else f"{value:,}" if isinstance(value, int) else f"{value:.4f}"
