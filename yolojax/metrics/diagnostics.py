"""Error analysis under the VOC protocol: precision-recall curves, the best threshold and error counts.

As in the detector, a score threshold selects the scores that are strictly greater.
"""

from typing import NamedTuple

import numpy as np

from yolojax.metrics.matching import Matches, match_by_max_iou
from yolojax.metrics.scores import Scores
from yolojax.metrics.thresholds import OperatingPoint, find_best_threshold
from yolojax.metrics.voc import compute_cumulative_counts


class Curve(NamedTuple):
    """One class's points in descending score order: one per true positive, and one at the last detection."""

    scores: np.ndarray
    recall: np.ndarray
    precision: np.ndarray


class ImageErrors(NamedTuple):
    """Counts per image. Each field is [images]."""

    true: np.ndarray  # true positives
    false: np.ndarray  # false positives
    missed: np.ndarray  # false negatives


def precision_recall_curves(scores: Scores) -> dict[str, Curve]:
    """Return the precision-recall curve of each class that has ground truth, by class name."""
    matches, ranking = scores.matches, scores.matches.ranking
    true_positives, false_positives = compute_cumulative_counts(ranking)
    sorted_scores = matches.detections.scores[ranking.order]
    is_counted = ranking.is_true_positive | ranking.is_false_positive
    class_starts = np.searchsorted(ranking.labels, np.arange(matches.class_count + 1))
    curves = {}
    for (name, row), start, end in zip(
        scores.per_class.items(), class_starts, class_starts[1:], strict=False
    ):
        counted_indices = start + np.flatnonzero(is_counted[start:end])
        indices = np.union1d(counted_indices[ranking.is_true_positive[counted_indices]], counted_indices[-1:])
        if row.truths:
            recall = true_positives[indices] / row.truths
            precision = true_positives[indices] / (true_positives[indices] + false_positives[indices])
            curves[name] = Curve(sorted_scores[indices], recall, precision)
    return curves


def best_threshold(scores: Scores) -> OperatingPoint:
    """Return the score threshold that maximizes micro-averaged F1, or zeros if no detection is correct."""
    return find_best_threshold(scores.matches)


def confusion_matrix(scores: Scores, threshold: float) -> np.ndarray:
    """Return counts [classes + 1, classes + 1] by true class (row) and detected class, with background last.

    A false negative counts as the class of the highest-scoring false positive of another class that matches
    it, or as background if there is none.
    """
    matches = scores.matches
    ground_truth, detections, background = matches.ground_truth, matches.detections, matches.class_count
    true_positives, false_positives, false_negatives = _find_result_indices(matches, threshold)
    false_positives = false_positives[np.argsort(-detections.scores[false_positives], kind="stable")]
    matched_indices = match_by_max_iou(
        detections.boxes[false_positives],
        detections.image_indices[false_positives],
        ground_truth.boxes[false_negatives],
        ground_truth.image_indices[false_negatives],
        matches.iou_threshold,
    )
    true_labels, detected_labels = ground_truth.labels[false_negatives], detections.labels[false_positives]
    has_other_label = np.append(true_labels, -1)[matched_indices] != detected_labels
    misclassified = np.flatnonzero((matched_indices < len(false_negatives)) & has_other_label)
    confused_indices, first_indices = np.unique(matched_indices[misclassified], return_index=True)
    misclassified = misclassified[first_indices]
    predicted_labels = np.full(len(false_negatives), background)
    predicted_labels[confused_indices] = detected_labels[misclassified]

    matrix = np.zeros((background + 1, background + 1), int)
    np.add.at(matrix, (detections.labels[true_positives], detections.labels[true_positives]), 1)
    np.add.at(matrix, (true_labels, predicted_labels), 1)
    np.add.at(matrix, (background, np.delete(detected_labels, misclassified)), 1)
    return matrix


def image_errors(scores: Scores, threshold: float) -> ImageErrors:
    """Count each image's true positives, false positives and false negatives at the score `threshold`."""
    matches = scores.matches
    true_positives, false_positives, false_negatives = _find_result_indices(matches, threshold)
    image_indices = (
        matches.detections.image_indices[true_positives],
        matches.detections.image_indices[false_positives],
        matches.ground_truth.image_indices[false_negatives],
    )
    return ImageErrors(*(np.bincount(indices, minlength=matches.image_count) for indices in image_indices))


def _find_result_indices(matches: Matches, threshold: float) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the table row indices of the true positives, false positives and false negatives."""
    order, _, is_true_positive, is_false_positive = matches.ranking
    exceeds_threshold = matches.detections.scores[order] > threshold
    true_positives = order[exceeds_threshold & is_true_positive]
    false_positives = order[exceeds_threshold & is_false_positive]
    required_indices = np.flatnonzero(matches.ground_truth.is_required)
    false_negatives = np.setdiff1d(required_indices, matches.matched_ground_truth_indices[true_positives])
    return true_positives, false_positives, false_negatives
