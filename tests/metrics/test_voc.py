"""The VOC protocol on the host and under `jit`, compared with the devkit's algorithm."""

import jax
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.metrics.reference import compute_devkit_ap
from tests.metrics.samples import build_detections, build_record, sample_dataset
from yolojax.metrics import average_precision, matching, mean_average_precision, score
from yolojax.structs import Detections, GroundTruth

IMAGE_COUNT, MAX_ROW_COUNT, CLASS_COUNT = 3, 8, 2

# Small value ranges make ties, duplicates and IoUs equal to the threshold frequent.
origins, sizes, class_labels = st.integers(0, 2), st.integers(1, 4), st.integers(0, CLASS_COUNT - 1)
corner_boxes = st.builds(
    lambda x, y, width, height: (x, y, x + width, y + height), origins, origins, sizes, sizes
)
annotation_lists = st.lists(
    st.tuples(corner_boxes, class_labels, st.sampled_from([False, False, True])), max_size=MAX_ROW_COUNT
)
detection_lists = st.lists(
    st.tuples(corner_boxes, st.sampled_from([0.2, 0.5, 0.9]), class_labels), max_size=MAX_ROW_COUNT
)
datasets = st.lists(st.tuples(annotation_lists, detection_lists), min_size=IMAGE_COUNT, max_size=IMAGE_COUNT)

jitted_average_precision = jax.jit(average_precision, static_argnames=("classes", "points"))


def pad_field(items, name, fill_value):
    """Return field `name` of `items` padded to [images, MAX_ROW_COUNT, ...], and its validity mask."""
    columns = [getattr(item, name) for item in items]
    valid = np.arange(MAX_ROW_COUNT) < np.array([len(column) for column in columns])[:, None]
    array = np.full(valid.shape + columns[0].shape[1:], fill_value, columns[0].dtype)
    array[valid] = np.concatenate(columns)
    return array, valid


def build_batch(records, results, fill_value=np.nan):
    boxes, (labels, valid) = pad_field(results, "boxes", fill_value)[0], pad_field(results, "labels", 1)
    ground_truth = GroundTruth(pad_field(records, "boxes", fill_value)[0], *pad_field(records, "labels", 0))
    return Detections(boxes, pad_field(results, "scores", fill_value)[0], labels, valid), ground_truth


@settings(max_examples=150)
@given(datasets, st.sampled_from([0.25, 0.5, 1.0]))
def test_score_and_average_precision_match_devkit(dataset, threshold):
    records = [build_record(*zip(*rows, strict=True)) for rows, _ in dataset]
    results = [build_detections(*zip(*rows, strict=True)) for _, rows in dataset]
    expected = np.array(
        [compute_devkit_ap(records, results, label, threshold) for label in range(CLASS_COUNT)]
    )

    rows = score(records, results, ["a", "b"], voc_threshold=threshold).per_class.values()
    np.testing.assert_allclose(np.array([(row.voc07_ap, row.voc_ap) for row in rows], float), expected)
    options = {"threshold": threshold, "difficult": pad_field(records, "difficult", False)[0]}
    for function in (average_precision, jitted_average_precision):
        for points, column in zip((11, "all"), expected.T, strict=True):
            actual = function(*build_batch(records, results), CLASS_COUNT, points=points, **options)
            np.testing.assert_allclose(actual, column, atol=1e-6)


@pytest.mark.parametrize("threshold", [0.1, 0.5, 0.75])
def test_chunked_matching_equals_devkit(threshold, monkeypatch):
    monkeypatch.setattr(matching, "PAIR_CHUNK_SIZE", 7)
    records, results = sample_dataset(1, image_count=60, difficult_fraction=0.2)
    scores = score(records, results, list("abcd"), voc_threshold=threshold)
    expected = np.mean([compute_devkit_ap(records, results, label, threshold) for label in range(4)], 0)
    np.testing.assert_allclose([scores.voc07_map, scores.voc_map], expected)


def test_recall_of_exactly_three_tenths_reaches_its_threshold():
    boxes = [[20 * index, 0, 20 * index + 10, 10] for index in range(10)]
    scores = score([build_record(boxes)], [build_detections(boxes[:3])], ["a"])
    assert scores.voc07_map == pytest.approx(4 / 11)


def test_vmapped_mean_excludes_classes_without_ground_truth():
    detections, ground_truth = build_batch(
        [build_record([[0, 0, 10, 10]])], [build_detections([[0, 0, 10, 6]])], fill_value=0
    )
    sweep_thresholds = jax.vmap(
        lambda threshold: mean_average_precision(detections, ground_truth, 3, threshold=threshold)
    )
    assert jax.jit(sweep_thresholds)(np.array([0.5, 0.7])).tolist() == [1, 0]


def test_empty_axes_give_zero():
    detections, ground_truth = build_batch(
        [build_record([[0, 0, 10, 10]])], [build_detections([[0, 0, 10, 10]])]
    )
    no_detections, no_ground_truth = jax.tree.map(lambda array: array[:, :0], (detections, ground_truth))
    for function in (mean_average_precision, jax.jit(mean_average_precision, static_argnums=2)):
        assert function(no_detections, ground_truth, 1) == function(detections, no_ground_truth, 1) == 0


def test_invalid_arguments_raise_with_actual_values():
    detections, ground_truth = build_batch([build_record()], [build_detections()])
    with pytest.raises(ValueError, match=r"\[B, K, 4\].* got \[\(8, 4\).* and \[\(1, 8, 4\)"):
        average_precision(jax.tree.map(lambda array: array[0], detections), ground_truth, 1)
    with pytest.raises(ValueError, match="11 or 'all', got 101"):
        average_precision(detections, ground_truth, 1, points=101)
