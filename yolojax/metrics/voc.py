"""The PASCAL VOC devkit's evaluation protocol, with static shapes, for NumPy and JAX arrays.

In descending score order, each detection is matched to the ground-truth box of its class with the highest
IoU, even if that box is already matched. The detection is ignored if the box is difficult, a true positive
if it is the box's first match, and otherwise a false positive. Score ties are resolved by the lower index.
"""

from typing import Literal, NamedTuple

import numpy as np

from yolojax.boxes import as_float, get_namespace, pairwise_iou
from yolojax.structs import Array, Detections, GroundTruth


class Ranking(NamedTuple):
    """All detections, sorted by class and then by descending score. Ignored ones are in neither mask."""

    order: Array  # [D] indices into the unsorted detections
    labels: Array  # [D]
    is_true_positive: Array  # [D] bool
    is_false_positive: Array  # [D] bool


def rank_detections(
    scores: Array, labels: Array, matched_indices: Array, ignore_mask: Array, difficult: Array
) -> Ranking:
    """Sort D detections and classify each as a true positive, a false positive or ignored.

    Args:
        scores: [D].
        labels: [D].
        matched_indices: [D], each detection's ground-truth index, or G if it is unmatched.
        ignore_mask: [D], the detections that are never false positives.
        difficult: [G], the ground-truth boxes whose matches are ignored.
    """
    xp = get_namespace(scores, labels, matched_indices, difficult)
    order = xp.lexsort((-scores, labels))
    matched_indices, ranks = matched_indices[order], xp.arange(len(order))
    first_match_ranks = _scatter_min(xp.full(len(difficult) + 1, len(order)), matched_indices, ranks)
    is_first_match = first_match_ranks[matched_indices] == ranks
    matches_difficult = xp.append(difficult, False)[matched_indices]
    is_true_positive = is_first_match & (matched_indices < len(difficult)) & ~matches_difficult
    is_false_positive = ~is_true_positive & ~matches_difficult & ~ignore_mask[order]
    return Ranking(order, labels[order], is_true_positive, is_false_positive)


def compute_cumulative_counts(ranking: Ranking) -> tuple[Array, Array]:
    """Return the cumulative true-positive counts [D] and false-positive counts [D] within each class."""
    xp = get_namespace(*ranking)
    class_starts = xp.searchsorted(ranking.labels, ranking.labels)
    true_positives, false_positives = (
        xp.cumulative_sum(mask, dtype=int, include_initial=True)
        for mask in (ranking.is_true_positive, ranking.is_false_positive)
    )
    return (
        true_positives[1:] - true_positives[class_starts],
        false_positives[1:] - false_positives[class_starts],
    )


def compute_class_aps(ranking: Ranking, ground_truth_counts: Array, capacity: int) -> tuple[Array, Array]:
    """Return the 11-point AP [classes] and all-point AP [classes], NaN where `ground_truth_counts` is 0.

    A class has one recall level per ground-truth box, so all precision-recall curves are concatenated in one
    array. `capacity` is its static length, at least `ground_truth_counts.sum()`.
    """
    xp = get_namespace(*ranking, ground_truth_counts)
    true_positives, false_positives = compute_cumulative_counts(ranking)
    curve_ends = xp.cumsum(ground_truth_counts)
    curve_starts = curve_ends - ground_truth_counts
    is_true_positive = ranking.is_true_positive
    point_indices = xp.where(is_true_positive, curve_starts[ranking.labels] + true_positives - 1, capacity)
    precision = xp.where(
        is_true_positive, true_positives / xp.maximum(true_positives + false_positives, 1), 0
    )
    envelope = -_scatter_min(xp.zeros(capacity + 1), point_indices, -precision)

    # Compute the suffix maximum of precision within each class, doubling the stride at each step.
    indices = xp.arange(capacity + 1)
    point_labels = xp.searchsorted(curve_ends, indices, side="right")
    last_indices = xp.append(curve_ends - 1, capacity)[point_labels]
    for step in range(capacity.bit_length()):
        envelope = xp.maximum(envelope, envelope[xp.minimum(indices + 2**step, last_indices)])

    # The recall thresholds use integer arithmetic, because 3 * 0.1 > 0.3 in floating point.
    min_true_positives = xp.maximum((ground_truth_counts[:, None] * xp.arange(11) + 9) // 10, 1)
    eleven_point_ap = envelope[curve_starts[:, None] + min_true_positives - 1].mean(-1)
    precision_sums = _scatter_add(xp.zeros(len(ground_truth_counts) + 1), point_labels, envelope)[:-1]
    all_point_ap = precision_sums / xp.maximum(ground_truth_counts, 1)
    is_defined = ground_truth_counts > 0
    return xp.where(is_defined, eleven_point_ap, xp.nan), xp.where(is_defined, all_point_ap, xp.nan)


def _scatter_min(array: Array, indices: Array, values: Array) -> Array:
    if not isinstance(array, np.ndarray):
        return array.at[indices].min(values)
    np.minimum.at(array, indices, values)
    return array


def _scatter_add(array: Array, indices: Array, values: Array) -> Array:
    if not isinstance(array, np.ndarray):
        return array.at[indices].add(values)
    np.add.at(array, indices, values)
    return array


def average_precision(
    detections: Detections,
    truth: GroundTruth,
    classes: int,
    *,
    threshold: float = 0.5,
    points: Literal[11, "all"] = "all",
    difficult: Array | None = None,
) -> Array:
    """Return each class's AP [classes] over a padded batch, NaN for a class without ground truth.

    Args:
        detections: boxes [B, K, 4], with scores, labels and valid [B, K], as returned by `jax.vmap(nms)`.
        truth: boxes [B, M, 4], with labels and valid [B, M].
        classes: the class count. Static under `jit`, as is `points`.
        threshold: the minimum IoU of a match.
        points: 11 for VOC2007's interpolated AP, or "all" for the area under the curve (VOC2010 onward).
        difficult: [B, M], the ground-truth boxes that do not count toward recall or precision.
    """
    difficult = np.zeros(np.shape(truth.valid), bool) if difficult is None else difficult
    _check_arguments(detections, truth, difficult, points)
    xp = get_namespace(*detections, *truth, difficult, threshold)
    # One extra padding row keeps `argmax` defined when M is 0.
    boxes, labels, valid, difficult = (
        xp.pad(xp.asarray(array), ((0, 0), (0, 1), (0, 0))[: np.ndim(array)]) for array in (*truth, difficult)
    )
    valid, difficult = valid.astype(bool) & (labels >= 0) & (labels < classes), difficult.astype(bool)
    is_detection = (
        xp.asarray(detections.valid, bool) & (detections.labels >= 0) & (detections.labels < classes)
    )

    can_match = is_detection[:, :, None] & valid[:, None] & (detections.labels[:, :, None] == labels[:, None])
    ious = xp.where(can_match, xp.nan_to_num(pairwise_iou(detections.boxes, boxes)), -1)
    flat_argmax_indices = ious.argmax(-1) + valid.shape[1] * xp.arange(len(valid))[:, None]
    ranking = rank_detections(
        scores=as_float(detections.scores, xp).ravel(),
        labels=xp.where(is_detection, detections.labels, 0).ravel(),
        matched_indices=xp.where(ious.max(-1) >= threshold, flat_argmax_indices, valid.size).ravel(),
        ignore_mask=~is_detection.ravel(),
        difficult=difficult.ravel(),
    )
    is_required = (valid & ~difficult).astype(int)
    ground_truth_counts = _scatter_add(xp.zeros(classes, int), xp.where(valid, labels, 0), is_required)
    eleven_point_ap, all_point_ap = compute_class_aps(ranking, ground_truth_counts, valid.size)
    return eleven_point_ap if points == 11 else all_point_ap


def mean_average_precision(
    detections: Detections,
    truth: GroundTruth,
    classes: int,
    *,
    threshold: float = 0.5,
    points: Literal[11, "all"] = "all",
    difficult: Array | None = None,
) -> Array:
    """Return the mean of `average_precision` over the classes with ground truth, or 0 if there is none."""
    return compute_nan_mean(
        average_precision(detections, truth, classes, threshold=threshold, points=points, difficult=difficult)
    )


def compute_nan_mean(values: Array) -> Array:
    """Return the mean of the non-NaN `values`, or 0 if all are NaN."""
    xp = get_namespace(values)
    return xp.nansum(values) / xp.maximum((~xp.isnan(values)).sum(), 1)


def _check_arguments(
    detections: Detections, ground_truth: GroundTruth, difficult: Array, points: int | str
) -> None:
    shapes = [[np.shape(array) for array in arrays] for arrays in (detections, (*ground_truth, difficult))]
    is_batch = all(
        len(box_shape) == 3 and {(*shape, 4) for shape in other_shapes} == {box_shape}
        for box_shape, *other_shapes in shapes
    )
    if not is_batch or len(detections.boxes) != len(ground_truth.boxes):
        raise ValueError(
            "expected detections with boxes [B, K, 4] and other fields [B, K], and ground truth with boxes "
            f"[B, M, 4] and other fields [B, M], got {shapes[0]} and {shapes[1]}"
        )
    if points not in (11, "all"):
        raise ValueError(f"`points` must be 11 or 'all', got {points!r}")
