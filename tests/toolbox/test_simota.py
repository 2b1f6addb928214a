"""YOLOX's assignment and loss, compared with a loop over boxes and cells."""

import functools
import math

import jax
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.toolbox.reference import compute_reference_overlaps
from tests.toolbox.samples import (
    ANCHOR_FREE_HEADS,
    CLASS_COUNT,
    GRID_SIZES,
    IMAGE_SIZE,
    build_ground_truth,
    sample_anchor_free_logits,
    sample_objects,
)
from tests.toolbox.strategies import seeds
from yolojax import loss, targets
from yolojax.config import Loss

assign = jax.jit(functools.partial(targets.assign_simota, grid_sizes=GRID_SIZES, image_size=IMAGE_SIZE))
compute_loss = jax.jit(loss.yolox, static_argnums=(2, 3, 4))
# The (column, row, stride) of each cell. Strides are the same on both axes.
CELLS = [
    (x, y, IMAGE_SIZE[0] / columns)
    for columns, rows in GRID_SIZES
    for y in range(rows)
    for x in range(columns)
]


def compute_cross_entropy(probabilities, targets):
    return -(targets * np.log(probabilities) + (1 - targets) * np.log1p(-probabilities)).sum()


def decode_reference(raw):
    """Return each cell's box, objectness probability and class probabilities, and all logits."""
    logits = np.concatenate([array.reshape(-1, 5 + CLASS_COUNT) for array in raw])
    centers = np.array(
        [
            [(x + dx) * stride, (y + dy) * stride]
            for (x, y, stride), (dx, dy) in zip(CELLS, logits[:, :2], strict=True)
        ]
    )
    sizes = np.exp(logits[:, 2:4]) * np.array(CELLS)[:, 2:]
    probabilities = 1 / (1 + np.exp(-logits))
    return (
        np.hstack([centers - sizes / 2, centers + sizes / 2]),
        probabilities[:, 4],
        probabilities[:, 5:],
        logits,
    )


def assign_reference(ground_truth, boxes, objectness, classes):
    """Return the assigned ground-truth index by cell index."""
    selections = {}
    for index in np.flatnonzero(ground_truth.valid):
        box, one_hot = ground_truth.boxes[index], np.eye(CLASS_COUNT)[ground_truth.labels[index]]
        center, candidates = (box[:2] + box[2:]) / 2, []
        for cell, (x, y, stride) in enumerate(CELLS):
            if abs(np.array([x + 0.5, y + 0.5]) * stride - center).max() < 1.5 * stride:
                iou = compute_reference_overlaps(boxes[cell], box)["iou"]
                class_cost = compute_cross_entropy(np.sqrt(objectness[cell] * classes[cell]), one_hot)
                candidates.append((class_cost - 3 * math.log(iou + 1e-8), cell, iou))
        positive_count = max(1, int(sum(sorted(iou for *_, iou in candidates)[-10:])))
        for cost, cell, _ in sorted(candidates)[:positive_count]:
            selections[cell] = min(selections.get(cell, (math.inf,)), (cost, index))
    return {cell: index for cell, (_, index) in selections.items()}


def sample_case(seed, count):
    rng = np.random.default_rng(seed)
    objects = sample_objects(rng, count)
    objects[:, 2:4] = rng.uniform(0.3, 0.6, (count, 2))  # near the predicted sizes, so that k exceeds 1
    return sample_anchor_free_logits(rng), build_ground_truth(objects, row_count=12, fill_value=np.nan)


@pytest.mark.usefixtures("enable_x64")
@given(seeds, st.integers(0, 12))
def test_assignment_equals_the_loop(seed, count):
    raw, ground_truth = sample_case(seed, count)
    boxes, objectness, classes, logits = decode_reference(raw)
    expected = assign_reference(ground_truth, boxes, objectness, classes)
    actual = jax.device_get(assign(ground_truth, boxes, logits[:, 4], logits[:, 5:]))
    cells = np.flatnonzero(actual.positive).tolist()
    assert cells == sorted(expected)
    np.testing.assert_array_equal(actual.boxes[cells], ground_truth.boxes[[expected[cell] for cell in cells]])
    np.testing.assert_array_equal(
        actual.labels[cells], ground_truth.labels[[expected[cell] for cell in cells]]
    )


@pytest.mark.usefixtures("enable_x64")
@pytest.mark.parametrize("box", ["iou_squared", "ciou"])
def test_loss_equals_the_loop(box):
    raw, ground_truth = sample_case(0, 4)
    boxes, objectness, classes, _ = decode_reference(raw)
    assignment = assign_reference(ground_truth, boxes, objectness, classes)
    expected = np.zeros(4)
    for cell in range(len(CELLS)):
        if (index := assignment.get(cell)) is None:
            expected[2] += compute_cross_entropy(objectness[cell], 0)
            continue
        overlaps = compute_reference_overlaps(boxes[cell], ground_truth.boxes[index])
        class_targets = overlaps["iou"] * np.eye(CLASS_COUNT)[ground_truth.labels[index]]
        expected[0] += 5 * (1 - (overlaps["ciou"] if box == "ciou" else overlaps["iou"] ** 2))
        expected[1] += compute_cross_entropy(objectness[cell], 1)
        expected[3] += compute_cross_entropy(classes[cell], class_targets)
    settings = Loss(box=box) if box == "ciou" else Loss()
    terms, positive_count = compute_loss(raw, ground_truth, ANCHOR_FREE_HEADS, IMAGE_SIZE, settings)
    assert positive_count == len(assignment) > 4
    np.testing.assert_allclose(terms, expected, rtol=1e-9)


def test_prediction_count_must_match_the_grids():
    with pytest.raises(ValueError, match=r"30 cells.*\(29, 4\)"):
        assign(build_ground_truth([]), np.zeros((29, 4)), np.zeros(29), np.zeros((29, 3)))
