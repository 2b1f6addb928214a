"""The full losses: comparisons with Darknet and the paper, and property tests."""

import functools
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from msgspec.structs import replace

from tests.toolbox.reference import compute_reference_overlaps, compute_reference_yolov1_loss
from tests.toolbox.samples import (
    ANCHOR_FREE_HEADS,
    ANCHOR_HEADS,
    CLASS_COUNT,
    DARKNET_LOSS,
    GRID_HEAD,
    IMAGE_SIZE,
    build_ground_truth,
    sample_anchor_free_logits,
    sample_anchor_logits,
    sample_grid_output,
    sample_objects,
)
from tests.toolbox.strategies import seeds
from yolojax import loss
from yolojax.config import V1_LOSS, Loss
from yolojax.layers import Yolo
from yolojax.structs import CROWD_LABEL
from yolojax.targets import find_crowd_cells

V4_ANCHORS = ((12, 16), (19, 36), (40, 28), (36, 75), (76, 55), (72, 146), (142, 110), (192, 243), (459, 401))
object_counts = st.integers(0, 6)


class LossCase(NamedTuple):
    compute_terms: Callable
    sample_raw: Callable


# These settings disable every stop-gradient, so that the gradient is the exact derivative.
V4_CASE = LossCase(
    functools.partial(
        loss.yolov4,
        heads=ANCHOR_HEADS,
        image_size=IMAGE_SIZE,
        settings=replace(DARKNET_LOSS, coord=3, constant_alpha=False),
    ),
    sample_anchor_logits,
)
V1_CASE = LossCase(
    functools.partial(
        loss.yolov1, head=GRID_HEAD, image_size=IMAGE_SIZE, settings=replace(V1_LOSS, iou_target=False)
    ),
    sample_grid_output,
)
YOLOX_CASE = LossCase(
    lambda *arrays: loss.yolox(*arrays, ANCHOR_FREE_HEADS, IMAGE_SIZE, Loss(iou_target=False))[0],
    sample_anchor_free_logits,
)
parametrize_losses = pytest.mark.parametrize(
    "case", [V4_CASE, YOLOX_CASE, V1_CASE], ids=["v4", "yolox", "v1"]
)


@functools.cache
def compile_value_and_grad(compute_terms):
    jitted = jax.jit(jax.value_and_grad(lambda raw, ground_truth: compute_terms(raw, ground_truth).total))
    return lambda raw, ground_truth: jax.device_get(jitted(raw, ground_truth))


def flatten_tree(tree):
    return np.concatenate([np.ravel(leaf) for leaf in jax.tree.leaves(tree)])


def compute_darknet_gradient(logits, objects, head):
    compute_terms = functools.partial(loss.yolov4, heads=[head], image_size=(416, 416), settings=DARKNET_LOSS)
    ground_truth = build_ground_truth(objects, (416, 416), row_count=len(objects) + 2)
    raw = [logits.reshape(*logits.shape[:2], -1)]
    _, (gradient,) = compile_value_and_grad(compute_terms)(raw, ground_truth)
    return gradient.reshape(logits.shape)


@pytest.mark.parametrize("stride", [8, 16, 32])
def test_objectness_and_class_gradients_match_darknet(shared, stride):
    golden = np.load(shared / f"golden/assignment/stride{stride}.npz")
    head = Yolo(3, V4_ANCHORS, tuple(golden["mask"].tolist()), float(golden["scale_x_y"]))
    gradient, update = compute_darknet_gradient(golden["logits"], golden["truth"], head), golden["update"]
    np.testing.assert_allclose(-gradient[..., 4:], update[..., 4:], atol=1e-6)
    assert (gradient[..., :4].any(-1) == (update[..., 4] > 0)).all()


def test_box_gradients_match_known_values():
    head = Yolo(1, V4_ANCHORS, (3, 4, 5), 1.1)
    gradient = compute_darknet_gradient(np.zeros((26, 26, 3, 6)), [(0.51, 0.49, 0.25, 0.15, 0)], head)
    expected_update = [[-14, 14, 2335, -1090], [-16, 607, 4484, 808], [-7, 7, 1525, -2325]]
    np.testing.assert_allclose(-gradient[12, 13, :, :4], np.array(expected_update) * 1e-5, atol=6e-6)


@pytest.mark.parametrize(
    ("box", "class_logit", "options", "negative_count"),
    [
        ("ciou", 1.0, {}, 2),  # the second anchor's IoU exceeds ignore_iou
        ("giou", -2.0, {"iou_target": True}, 3),  # not ignored: class probabilities are below 0.25
        ("diou", 1.0, {"ignore_iou": 0.9, "label_smoothing": 0.2}, 3),
        ("iou", 1.0, {"anchor_iou": 0.99}, 2),
    ],
)
def test_yolov4_terms_match_closed_form_on_two_cells(box, class_logit, options, negative_count):
    head = Yolo(2, ((20, 24), (20, 26)), (0, 1))
    raw = np.tile([0, 0, 0, 0, 0.5, class_logit, class_logit], (1, 2, 2))
    settings = replace(
        DARKNET_LOSS, **{"coord": 2, "obj": 3, "noobj": 5, "cls": 7, "anchor_iou": 1} | options
    )
    ground_truth = build_ground_truth([(17 / 64, 0.5, 20 / 64, 22 / 32, 1)], (64, 32))
    terms = jax.jit(loss.yolov4, static_argnums=(2, 3, 4))(
        [raw], ground_truth, (head,), (64, 32), replace(settings, box=box)
    )

    def compute_cross_entropy(logit, target):
        return target * np.log1p(np.exp(-logit)) + (1 - target) * np.log1p(np.exp(logit))

    overlaps = compute_reference_overlaps([6, 4, 26, 28], [7, 5, 27, 27])
    class_targets = settings.label_smoothing / 2, 1 - settings.label_smoothing / 2
    expected = (
        2 * (1 - overlaps[box]),
        3 * compute_cross_entropy(0.5, overlaps["iou"] if settings.iou_target else 1),
        5 * negative_count * compute_cross_entropy(0.5, 0),
        7 * sum(compute_cross_entropy(class_logit, target) for target in class_targets),
    )
    np.testing.assert_allclose(terms[:4], expected, rtol=1e-5)
    assert terms.total == pytest.approx(sum(expected), rel=1e-5)


compute_two_cell_terms = functools.partial(
    loss.yolov4, heads=[Yolo(2, ((20, 24),), (0,))], image_size=(64, 32)
)


@pytest.mark.parametrize("logit", [0.0, 1e-3, -20.0, 20.0, -100.0, 100.0, -1e4, 1e4])
def test_yolov4_cross_entropies_are_accurate_at_zero_and_extreme_logits(logit):
    raw = np.tile([0, 0, 0, 0, logit, logit, logit], (1, 2, 1))  # one positive cell and one negative cell
    ground_truth = build_ground_truth([(0.25, 0.5, 20 / 64, 24 / 32, 1)], (64, 32))
    value, (gradient,) = compile_value_and_grad(compute_two_cell_terms)([raw], ground_truth)
    probability = np.exp(-np.logaddexp(0, -logit))
    assert value == pytest.approx(2 * np.logaddexp(0, logit) + 2 * np.logaddexp(0, -logit), rel=1e-6)
    expected = [[probability - 1, probability, probability - 1], [probability, 0, 0]]
    np.testing.assert_allclose(gradient[0, :, 4:], expected, atol=1e-6)


def test_omitted_settings_take_yolov4_defaults():
    rng = np.random.default_rng(0)
    arrays = sample_anchor_logits(rng), build_ground_truth(sample_objects(rng, 6))
    compute_terms = jax.jit(loss.yolov4, static_argnums=(2, 3, 4))
    actual = compute_terms(*arrays, ANCHOR_HEADS, IMAGE_SIZE, Loss(box="giou"))
    expected = compute_terms(*arrays, ANCHOR_HEADS, IMAGE_SIZE, replace(DARKNET_LOSS, coord=3, box="giou"))
    np.testing.assert_allclose(actual, expected, rtol=1e-6)


def test_omitted_settings_take_yolov1_defaults():
    rng = np.random.default_rng(0)
    raw, objects = sample_grid_output(rng), sample_objects(rng, 6)
    actual = jax.jit(loss.yolov1, static_argnums=(2, 3, 4))(
        raw, build_ground_truth(objects), GRID_HEAD, IMAGE_SIZE, Loss(cls=2)
    )
    coord, obj, noobj, cls = compute_reference_yolov1_loss(
        raw, objects, side=3, box_count=2, class_count=CLASS_COUNT
    )
    np.testing.assert_allclose(actual, (coord, obj, noobj, 2 * cls), rtol=1e-5)


compute_default_yolov1_terms = jax.jit(functools.partial(loss.yolov1, head=GRID_HEAD, image_size=IMAGE_SIZE))


@pytest.mark.usefixtures("enable_x64")
@settings(max_examples=100)
@given(seeds, object_counts)
def test_yolov1_matches_reference_with_constant_iou(seed, count):
    rng = np.random.default_rng(seed)
    raw, objects, direction = sample_grid_output(rng), sample_objects(rng, count), sample_grid_output(rng)
    compute_reference = functools.partial(
        compute_reference_yolov1_loss,
        objects=objects,
        side=3,
        box_count=2,
        class_count=CLASS_COUNT,
        detached_raw=raw,
    )
    np.testing.assert_allclose(
        compute_default_yolov1_terms(raw, build_ground_truth(objects)), compute_reference(raw), atol=1e-10
    )
    finite_difference = (
        sum(compute_reference(raw + 1e-4 * direction)) - sum(compute_reference(raw - 1e-4 * direction))
    ) / 2e-4
    assert compile_value_and_grad(compute_default_yolov1_terms)(raw, build_ground_truth(objects))[
        1
    ] @ direction == pytest.approx(finite_difference, abs=1e-7)


@parametrize_losses
@pytest.mark.usefixtures("enable_x64")
@given(seeds, object_counts)
def test_gradients_match_finite_differences(case, seed, count):
    rng = np.random.default_rng(seed)
    raw = case.sample_raw(rng)
    direction = case.sample_raw(rng)
    ground_truth = build_ground_truth(sample_objects(rng, count))

    def evaluate_at(step):
        return compile_value_and_grad(case.compute_terms)(
            jax.tree.map(lambda a, b: a + step * b, raw, direction), ground_truth
        )

    assert evaluate_at(0)[0].dtype == np.float64
    assert flatten_tree(evaluate_at(0)[1]) @ flatten_tree(direction) == pytest.approx(
        (evaluate_at(1e-6)[0] - evaluate_at(-1e-6)[0]) / 2e-6, abs=1e-6
    )


@parametrize_losses
@given(seeds, object_counts, st.sampled_from([0.0, np.nan, np.inf, 30.0]))
def test_value_and_gradient_are_independent_of_padding(case, seed, count, fill_value):
    rng = np.random.default_rng(seed)
    raw, objects = case.sample_raw(rng), sample_objects(rng, count)
    padded = build_ground_truth(objects, row_count=9, fill_value=fill_value * np.array([0.5, 0.5, 2, 2]))
    padded = jax.tree.map(lambda array: np.roll(array, 2, 0), padded)
    results = (
        flatten_tree(compile_value_and_grad(case.compute_terms)(raw, ground_truth))
        for ground_truth in (build_ground_truth(objects), padded)
    )
    np.testing.assert_allclose(*results, rtol=1e-6, atol=1e-6, equal_nan=False)


def test_accelerator_max_iou_matches_chunked_cpu_loop(monkeypatch):
    rng = np.random.default_rng(0)
    raw = sample_anchor_logits(rng)
    ground_truth = build_ground_truth(sample_objects(rng, 20), row_count=23, fill_value=np.nan)
    compute_terms = functools.partial(V4_CASE.compute_terms, settings=replace(DARKNET_LOSS, ignore_iou=0.2))
    chunked_result = flatten_tree(compile_value_and_grad(compute_terms)(raw, ground_truth))
    monkeypatch.setattr("yolojax.kernels.dispatch.has_cheap_dynamic_loops", lambda: False)
    jax.clear_caches()
    np.testing.assert_allclose(
        flatten_tree(compile_value_and_grad(compute_terms)(raw, ground_truth)),
        chunked_result,
        rtol=1e-6,
        atol=1e-6,
    )
    jax.clear_caches()


@parametrize_losses
def test_padding_rows_have_zero_gradient(case):
    rng = np.random.default_rng(0)
    raw, ground_truth = case.sample_raw(rng), build_ground_truth(sample_objects(rng, 2))
    gradient = jax.jit(
        jax.grad(lambda boxes: case.compute_terms(raw, ground_truth._replace(boxes=boxes)).total)
    )(ground_truth.boxes)
    assert np.isfinite(gradient).all()
    assert np.asarray(gradient).any(-1).tolist() == ground_truth.valid.tolist()


@parametrize_losses
def test_empty_or_zero_area_ground_truth_gives_only_background_loss(case):
    raw, compute_terms = case.sample_raw(np.random.default_rng(0)), jax.jit(case.compute_terms)
    background_terms = compute_terms(raw, build_ground_truth([]))
    assert background_terms.noobj == background_terms.total > 0
    for ground_truth in (build_ground_truth([], row_count=0), build_ground_truth([(0.5, 0.5, 0, 0.5, 1)])):
        np.testing.assert_allclose(compute_terms(raw, ground_truth), background_terms, rtol=1e-6)


@parametrize_losses
def test_crowd_region_removes_only_background_loss(case):
    rng, compute_terms = np.random.default_rng(0), jax.jit(case.compute_terms)
    raw, objects = case.sample_raw(rng), sample_objects(rng, 2)
    plain, left_third, other_thirds, everywhere = (
        compute_terms(raw, build_ground_truth([*objects, *regions]))
        for regions in (
            [],
            [(1 / 6, 0.5, 0.3, 1, CROWD_LABEL)],
            [(2 / 3, 0.5, 0.6, 1, CROWD_LABEL)],
            [(0.5, 0.5, 1, 1, CROWD_LABEL)],
        )
    )
    np.testing.assert_allclose(everywhere, plain._replace(noobj=0), rtol=1e-6)
    assert 0 < other_thirds.noobj < left_third.noobj
    assert left_third.noobj + other_thirds.noobj == pytest.approx(float(plain.noobj), rel=1e-5)


def test_crowd_cells_are_those_that_a_valid_region_overlaps():
    rows = [(0.25, 0.5, 0.01, 0.1, CROWD_LABEL), (0.9, 0.1, 0.1, 0.1, 0), (0.6, 0.9, 0.1, 0.1, CROWD_LABEL)]
    ground_truth = build_ground_truth(rows)._replace(valid=np.arange(6) < 2)
    assert np.argwhere(find_crowd_cells(ground_truth, (6, 4), IMAGE_SIZE)).tolist() == [[1, 1], [2, 1]]


@parametrize_losses
@given(seeds, st.sampled_from([0, 30, 1e4]))
def test_zero_and_extreme_outputs_give_finite_values_and_gradients(case, seed, scale):
    rng = np.random.default_rng(seed)
    raw = jax.tree.map(lambda array: scale * array, case.sample_raw(rng))
    assert np.isfinite(
        flatten_tree(
            compile_value_and_grad(case.compute_terms)(raw, build_ground_truth(sample_objects(rng, 6)))
        )
    ).all()


@parametrize_losses
def test_vmapped_bfloat16_batch_matches_per_image_float32(case):
    rng = np.random.default_rng(0)
    images = [(case.sample_raw(rng), build_ground_truth(sample_objects(rng, count))) for count in (0, 3, 6)]
    images = [
        (jax.tree.map(lambda a: a.astype(jnp.bfloat16), raw), ground_truth) for raw, ground_truth in images
    ]
    totals = jax.jit(jax.vmap(case.compute_terms))(*jax.tree.map(lambda *rows: np.stack(rows), *images)).total
    expected = [
        compile_value_and_grad(case.compute_terms)(jax.tree.map(np.float32, raw), ground_truth)[0]
        for raw, ground_truth in images
    ]
    assert totals.dtype == np.float32
    np.testing.assert_allclose(totals, expected, rtol=1e-5)


def test_invalid_arguments_raise_with_actual_values():
    raw, ground_truth = sample_anchor_logits(np.random.default_rng(0)), build_ground_truth([])
    with pytest.raises(ValueError, match="1 outputs for 2 heads"):
        V4_CASE.compute_terms(raw[:1], ground_truth)
    with pytest.raises(ValueError, match=r"\[rows, columns, 16\], got \(1, 4, 6, 16\)"):
        jax.eval_shape(V4_CASE.compute_terms, [array[None] for array in raw], ground_truth)
    with pytest.raises(ValueError, match=r"\[117\], got \(2, 117\)"):
        V1_CASE.compute_terms(np.zeros((2, 117)), ground_truth)
    with pytest.raises(ValueError, match=r"\(6, 4\), \(5,\) and \(6,\)"):
        V4_CASE.compute_terms(raw, ground_truth._replace(labels=np.zeros(5, int)))
