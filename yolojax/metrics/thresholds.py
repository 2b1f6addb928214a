"""Precision, recall and F1 against the score threshold, which selects strictly greater scores."""

from typing import NamedTuple

import numpy as np

from yolojax.metrics.matching import Matches

CURVE_THRESHOLDS = np.arange(100) / 100


class OperatingPoint(NamedTuple):
    threshold: float
    f1: float
    precision: float
    recall: float


class ThresholdCurve(NamedTuple):
    """Each field is [thresholds]. Precision is 1 where no detection is selected."""

    threshold: np.ndarray
    f1: np.ndarray
    precision: np.ndarray
    recall: np.ndarray


def compute_threshold_curve(matches: Matches) -> ThresholdCurve:
    """Return the micro-averaged metrics at `CURVE_THRESHOLDS`."""
    scores, is_correct = _select_counted(matches, slice(None))
    return _evaluate_thresholds(scores, is_correct, matches.ground_truth_counts.sum(), CURVE_THRESHOLDS)


def find_best_threshold(matches: Matches) -> OperatingPoint:
    """Return the threshold that maximizes micro-averaged F1, or zeros if no detection is correct."""
    return _maximize_f1(*_select_counted(matches, slice(None)), matches.ground_truth_counts.sum())


def find_class_thresholds(matches: Matches) -> list[OperatingPoint]:
    """Return what `find_best_threshold` would for each class alone."""
    starts = np.searchsorted(matches.ranking.labels, np.arange(matches.class_count + 1))
    return [
        _maximize_f1(*_select_counted(matches, slice(start, end)), count)
        for start, end, count in zip(starts, starts[1:], matches.ground_truth_counts, strict=False)
    ]


def _select_counted(matches: Matches, rows: slice) -> tuple[np.ndarray, np.ndarray]:
    """Return the scores of the non-ignored detections among the ranking's `rows`, and which are correct."""
    order, _, is_true_positive, is_false_positive = (column[rows] for column in matches.ranking)
    is_counted = is_true_positive | is_false_positive
    return matches.detections.scores[order[is_counted]], is_true_positive[is_counted]


def _maximize_f1(scores: np.ndarray, is_correct: np.ndarray, ground_truth_count: int) -> OperatingPoint:
    if not is_correct.any():
        return OperatingPoint(0.0, 0.0, 0.0, 0.0)
    # Use the midpoint to the next lower score, so that a rounded threshold likely selects the same boxes.
    unique_scores = np.unique(scores)
    lower_scores = np.append(0.0 if unique_scores[0] > 0 else unique_scores[0] - 1, unique_scores[:-1])
    indices = np.searchsorted(unique_scores, np.unique(scores[is_correct]))[::-1]
    thresholds = (unique_scores[indices] + lower_scores[indices]) / 2
    curve = _evaluate_thresholds(scores, is_correct, ground_truth_count, thresholds)
    return OperatingPoint(*(float(column[curve.f1.argmax()]) for column in curve))


def _evaluate_thresholds(
    scores: np.ndarray, is_correct: np.ndarray, ground_truth_count: int, thresholds: np.ndarray
) -> ThresholdCurve:
    detection_counts, correct_counts = (
        len(values) - np.searchsorted(np.sort(values), thresholds, side="right")
        for values in (scores, scores[is_correct])
    )
    return ThresholdCurve(
        thresholds,
        2 * correct_counts / np.maximum(detection_counts + ground_truth_count, 1),
        np.where(detection_counts, correct_counts / np.maximum(detection_counts, 1), 1),
        correct_counts / max(ground_truth_count, 1),
    )
