"""Target assignment, and the round trip from ground truth through encoding and decoding."""

from functools import cache, partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from msgspec.structs import replace

from tests.toolbox.samples import (
    ANCHOR_HEADS,
    ANCHORS,
    CLASS_COUNT,
    GRID_HEAD,
    GRID_SIZES,
    IMAGE_SIZE,
    build_ground_truth,
    sample_objects,
)
from tests.toolbox.strategies import seeds
from yolojax.boxes import xyxy_to_cxcywh
from yolojax.decode import decode_anchors, decode_grid
from yolojax.layers import Grid, Yolo
from yolojax.targets import encode_anchors, encode_grid


@cache
def compile_batched(function, *arguments, **options):
    """Return a function that calls `function` under `jit` and `vmap` with a batch of size 1."""
    batched = jax.jit(jax.vmap(lambda inputs: function(inputs, *arguments, **options)))
    stack = partial(jax.tree.map, lambda array: array[None])
    unstack = partial(jax.tree.map, lambda array: np.asarray(array)[0])
    return lambda inputs: unstack(batched(stack(inputs)))


def compute_logit(probability):
    return np.log(probability / (1 - probability))


@pytest.mark.parametrize("new_coords", [False, True])
@given(seeds)
def test_anchor_targets_decode_to_ground_truth(new_coords, seed):
    ground_truth = build_ground_truth(sample_objects(np.random.default_rng(seed), 1))
    decoded = []
    for head, grid_size in zip(ANCHOR_HEADS, GRID_SIZES, strict=True):
        head = replace(head, new_coords=new_coords)
        targets = compile_batched(encode_anchors, head, grid_size, IMAGE_SIZE, anchor_iou=0.3)(ground_truth)
        raw = np.full((*targets.positive.shape, 5 + CLASS_COUNT), -20.0)
        for row, column, anchor_index in np.argwhere(targets.positive):
            center, size = np.split(xyxy_to_cxcywh(targets.boxes[row, column, anchor_index]), 2)
            offset = center * grid_size / IMAGE_SIZE - (column, row)
            size_factor = size / ANCHORS[head.mask[anchor_index]]
            center_logits = compute_logit((offset - 0.5) / head.scale_xy + 0.5)
            size_logits = compute_logit(np.sqrt(size_factor) / 2) if new_coords else np.log(size_factor)
            class_logits = 40 * targets.classes[row, column, anchor_index] - 20
            raw[row, column, anchor_index] = [*center_logits, *size_logits, 20, *class_logits]
        boxes, scores = compile_batched(decode_anchors, head, IMAGE_SIZE)(raw.reshape(*raw.shape[:2], -1))
        decoded += [(*boxes[index], label) for index, label in np.argwhere(scores > 0.5)]
    assert decoded
    np.testing.assert_allclose(
        decoded, [[*ground_truth.boxes[0], ground_truth.labels[0]]] * len(decoded), atol=1e-3
    )


@pytest.mark.parametrize("sqrt", [True, False])
@given(seeds)
def test_grid_targets_decode_to_first_box_of_each_cell(sqrt, seed):
    objects, head = sample_objects(np.random.default_rng(seed), 6), replace(GRID_HEAD, sqrt=sqrt)
    ground_truth = build_ground_truth(objects)
    targets = compile_batched(encode_grid, head, IMAGE_SIZE)(ground_truth)
    blocks = targets.classes, targets.occupied[..., None] * [0, 1], np.tile(targets.coordinates, 2)
    boxes, scores = compile_batched(decode_grid, head, IMAGE_SIZE)(
        np.concatenate([block.ravel() for block in blocks])
    )
    rows, labels = np.nonzero(scores)
    first_indices = np.unique((objects[:, :2] * 3).astype(int) @ [1, 3], return_index=True)[1]
    np.testing.assert_allclose(boxes[rows], ground_truth.boxes[first_indices], atol=1e-4)
    assert labels.tolist() == ground_truth.labels[first_indices].tolist()


@given(seeds)
def test_box_is_assigned_to_best_anchor_and_anchors_above_threshold(seed):
    objects = sample_objects(np.random.default_rng(seed), 6)
    for head, (columns, rows) in zip(ANCHOR_HEADS, GRID_SIZES, strict=True):
        expected = np.zeros((rows, columns, 2, CLASS_COUNT))
        for x, y, w, h, label in objects:
            w, h = w * IMAGE_SIZE[0], h * IMAGE_SIZE[1]
            intersections = np.minimum(ANCHORS, (w, h)).prod(1)
            shape_ious = intersections / (np.prod(ANCHORS, 1) + w * h - intersections)
            is_assigned = [shape_ious[anchor] > 0.3 or anchor == shape_ious.argmax() for anchor in head.mask]
            expected[int(y * rows), int(x * columns), is_assigned, int(label)] = 1
        targets = compile_batched(encode_anchors, head, (columns, rows), IMAGE_SIZE, anchor_iou=0.3)(
            build_ground_truth(objects)
        )
        np.testing.assert_array_equal(targets.classes, expected)
        np.testing.assert_array_equal(targets.positive, expected.any(-1))


def test_anchor_conflict_is_resolved_by_shape_iou_then_index():
    encode = compile_batched(encode_anchors, ANCHOR_HEADS[0], GRID_SIZES[0], IMAGE_SIZE, anchor_iou=0.3)
    wider, anchor_shaped, shifted = ([x / 96, 8 / 64, w / 96, 12 / 64] for x, w in ((6, 12), (6, 8), (9, 8)))
    for first, second, expected_index in [
        (wider, anchor_shaped, 1),
        (anchor_shaped, wider, 0),
        (anchor_shaped, shifted, 0),
        (shifted, anchor_shaped, 0),
    ]:
        ground_truth = build_ground_truth([[*first, 0], [*second, 2]])
        targets = encode(ground_truth)
        np.testing.assert_allclose(targets.boxes[0, 0, 0], ground_truth.boxes[expected_index])
        assert targets.classes[0, 0, 0].tolist() == [1, 0, 1]


def test_center_on_bottom_right_corner_is_assigned_to_last_cell():
    targets = compile_batched(encode_grid, GRID_HEAD, IMAGE_SIZE)(build_ground_truth([(1, 1, 0.2, 0.2, 0)]))
    assert np.argwhere(targets.occupied).tolist() == [[2, 2]]


def test_bfloat16_logits_are_decoded_in_float32():
    head = Yolo(1, ((2, 30),), (0,))
    boxes, scores = compile_batched(decode_anchors, head, (608, 32))(np.zeros((1, 19, 6), jnp.bfloat16))
    assert (boxes.dtype, boxes[-1].tolist(), scores[-1]) == (np.float32, [591, 1, 593, 31], 0.25)


def test_yolov1_scores_are_clipped_confidence_times_class_probability():
    raw = np.array([0.8, -0.5, 0.5, -0.5, *[0.5] * 8])
    assert compile_batched(decode_grid, Grid(2, 1), IMAGE_SIZE)(raw)[1] == pytest.approx(
        np.array([[0.4, 0], [0, 0]])
    )
    scores = compile_batched(decode_grid, Grid(2, 1, softmax=True), IMAGE_SIZE)(raw)[1]
    assert scores[0] == pytest.approx(0.5 / (1 + np.exp([-1.3, 1.3])))
