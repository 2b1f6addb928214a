"""Precision-recall curves, the best threshold, the confusion matrix and per-image error counts."""

import json

import numpy as np
import pytest

from tests.metrics.samples import build_detections, build_record, sample_dataset
from yolojax.metrics import best_threshold, confusion_matrix, image_errors, precision_recall_curves, score

A, B, C, D = ([100 * index, 0, 100 * index + 50, 50] for index in range(4))


@pytest.fixture(scope="module")
def scores():
    """Metrics with a duplicate cat, a cat detected as a dog, an undetected dog and a background cat."""
    records = [build_record([A, B, C], [0, 0, 1]), build_record([A, B], 0, difficult=[False, True])]
    results = [
        build_detections([A, A, B], [0.9, 0.3, 0.6], [0, 0, 1]),
        build_detections([B, D, A], [0.95, 0.8, 0.7]),
    ]
    return score(records, results, ["cat", "dog", "bird"])


def test_precision_recall_curves_match_known_values(scores):
    curves = precision_recall_curves(scores)
    assert list(curves) == ["cat", "dog"]
    expected = [[0.9, 0.7, 0.3], [1 / 3, 2 / 3, 2 / 3], [1, 2 / 3, 1 / 2]]
    np.testing.assert_allclose(curves["cat"], expected, rtol=1e-6)
    np.testing.assert_allclose(curves["dog"], [[0.6], [0], [0]], rtol=1e-6)


def test_best_threshold_matches_known_value(scores):
    assert best_threshold(scores) == pytest.approx((0.65, 4 / 7, 2 / 3, 1 / 2))


def test_confusion_matrix_matches_known_counts(scores):
    assert confusion_matrix(scores, 0.25).tolist() == [[2, 1, 0, 0], [0, 0, 0, 1], [0] * 4, [2, 0, 0, 0]]
    assert confusion_matrix(scores, 0.85).tolist() == [[1, 0, 0, 2], [0, 0, 0, 1], [0] * 4, [0] * 4]


def test_image_errors_match_known_counts(scores):
    assert np.transpose(image_errors(scores, 0.25)).tolist() == [[1, 2, 2], [1, 1, 0]]


def test_diagnostics_without_detections_count_only_false_negatives():
    scores = score([build_record([A])], [build_detections()], ["cat"])
    assert best_threshold(scores) == (0, 0, 0, 0)
    assert not len(precision_recall_curves(scores)["cat"].recall)
    assert confusion_matrix(scores, 0.5).tolist() == [[0, 1], [0, 0]]
    assert np.ravel(image_errors(scores, 0.5)).tolist() == [0, 0, 1]


@pytest.mark.parametrize("seed", range(4))
def test_diagnostics_are_mutually_consistent(seed):
    scores = score(*sample_dataset(seed, crowd_fraction=0.1, difficult_fraction=0.1), list("abcd"))

    def compute_f1(threshold):
        true_positives, false_positives, false_negatives = np.sum(image_errors(scores, threshold), 1)
        return 2 * true_positives / (2 * true_positives + false_positives + false_negatives)

    operating_point = best_threshold(scores)
    assert operating_point.f1 == pytest.approx(compute_f1(operating_point.threshold))
    assert operating_point.f1 == pytest.approx(max(map(compute_f1, np.arange(-0.005, 1, 0.01))))
    matrix, errors = confusion_matrix(scores, 0.3), image_errors(scores, 0.3)
    assert matrix[:-1].sum(1).tolist() == [row.truths for row in scores.per_class.values()]
    assert (matrix.trace(), matrix[:, :-1].sum()) == (errors.true.sum(), (errors.true + errors.false).sum())
    for name, curve in precision_recall_curves(scores).items():
        envelope = np.maximum.accumulate(curve.precision[::-1])[::-1]
        assert envelope @ np.diff(curve.recall, prepend=0) == pytest.approx(scores.per_class[name].voc_ap)


def test_json_has_the_threshold_curve_and_the_best_threshold_of_each_class(scores):
    document = json.loads(json.dumps(scores.as_json()))
    curve = document["threshold_curve"]
    rows = [
        [curve[name][index] for name in ("threshold", "precision", "recall", "f1")] for index in (25, 85, 99)
    ]
    np.testing.assert_allclose(
        rows, [[0.25, 0.4, 0.5, 4 / 9], [0.85, 1, 0.25, 0.4], [0.99, 1, 0, 0]], atol=1e-4
    )
    assert document["best_threshold"] == best_threshold(scores)._asdict()
    cat, dog, bird = (row["best_threshold"] for row in document["per_class"].values())
    assert cat == pytest.approx({"threshold": 0.5, "f1": 2 / 3, "precision": 2 / 3, "recall": 2 / 3})
    assert dog is bird is None
    assert max(map(len, scores.table().splitlines())) <= 80
