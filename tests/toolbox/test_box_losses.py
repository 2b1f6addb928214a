"""Values and gradients of the IoU family of losses."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.toolbox.reference import compute_reference_overlaps
from tests.toolbox.samples import sample_boxes
from tests.toolbox.strategies import degenerate_boxes, seeds, valid_boxes
from yolojax import loss
from yolojax.boxes import xyxy_to_cxcywh

LOSS_NAMES = ("iou", "giou", "diou", "ciou")
parametrize_losses = pytest.mark.parametrize("name", LOSS_NAMES)


@functools.cache
def compile_value_and_grad(name, **options):
    """Return a function that maps two boxes to loss `name` and its gradients [2, 4] with respect to both."""
    function = jax.value_and_grad(functools.partial(getattr(loss, name), **options), (0, 1))
    jitted = jax.jit(function)
    return lambda a, b: tuple(map(np.asarray, jitted(a, b)))


def test_ciou_matches_known_value_with_aspect_penalty():
    assert loss.ciou([0, 0, 4, 1], [0, 0, 1, 4], box_format="xyxy") == pytest.approx(1.166235, abs=1e-6)
    assert loss.ciou([2, 0.5, 4, 1], [0.5, 2, 1, 4]) == pytest.approx(1.166235, abs=1e-6)


@parametrize_losses
@given(valid_boxes, valid_boxes)
def test_loss_is_one_minus_overlap_in_both_formats(name, a, b):
    expected = pytest.approx(1 - compute_reference_overlaps(a, b)[name], abs=1e-6)
    assert compile_value_and_grad(name, box_format="xyxy")(a, b)[0] == expected
    assert compile_value_and_grad(name)(xyxy_to_cxcywh(a), xyxy_to_cxcywh(b))[0] == expected


@parametrize_losses
@pytest.mark.usefixtures("enable_x64")
@given(seeds)
def test_gradients_match_finite_differences(name, seed):
    pair = xyxy_to_cxcywh(sample_boxes(np.random.default_rng(seed), 2))
    function = compile_value_and_grad(name)
    steps = 1e-6 * np.eye(8).reshape(8, 2, 4)
    finite_differences = [(function(*pair + step)[0] - function(*pair - step)[0]) / 2e-6 for step in steps]
    value, gradients = function(*pair)
    assert value.dtype == gradients.dtype == np.float64
    np.testing.assert_allclose(gradients.ravel(), finite_differences, atol=1e-7)


@given(seeds)
def test_constant_alpha_changes_only_gradient(seed):
    a, b = sample_boxes(np.random.default_rng(seed), 2)
    (_, _, w, h), (_, _, target_w, target_h) = pair = xyxy_to_cxcywh(np.stack([a, b]))
    angle = np.arctan(target_w / target_h) - np.arctan(w / h)
    v = 4 / np.pi**2 * angle**2
    alpha = v / (1 - compute_reference_overlaps(a, b)["iou"] + v)
    v_gradient = 8 / np.pi**2 * angle * np.array([0, 0, -h, w]) / (w**2 + h**2)
    value, gradients = compile_value_and_grad("ciou", constant_alpha=True)(*pair)
    assert value == pytest.approx(compile_value_and_grad("ciou")(*pair)[0], abs=1e-6)
    np.testing.assert_allclose(
        gradients[0], compile_value_and_grad("diou")(*pair)[1][0] + alpha * v_gradient, atol=1e-5
    )


@parametrize_losses
@given(seeds, st.integers(-24, 24))
def test_scaling_preserves_value_and_scales_gradient_inversely(name, seed, exponent):
    pair = xyxy_to_cxcywh(sample_boxes(np.random.default_rng(seed), 2))
    (value, gradients), scaled = (
        compile_value_and_grad(name)(*pair),
        compile_value_and_grad(name)(*pair * 2.0**exponent),
    )
    assert scaled[0] == pytest.approx(value, abs=1e-6)
    np.testing.assert_allclose(scaled[1] * 2.0**exponent, gradients, atol=1e-5)


@parametrize_losses
@given(seeds, st.sampled_from([(600, 1), (4000, 0.1), (60_000, 1), (0.9, 1e-4)]))
def test_float32_matches_float64_for_small_boxes_far_from_origin(name, seed, offset_and_scale):
    offset, scale = offset_and_scale
    pair = xyxy_to_cxcywh(sample_boxes(np.random.default_rng(seed), 2)) * scale + [offset, offset, 0, 0]
    pair = pair.astype(np.float32)
    value, gradients = compile_value_and_grad(name)(*pair)
    with jax.enable_x64(True):
        float64_value, float64_gradients = compile_value_and_grad(name)(*pair.astype(float))
    assert value == pytest.approx(float64_value, abs=1e-6)
    np.testing.assert_allclose(gradients * scale, float64_gradients * scale, atol=1e-5)


@parametrize_losses
@settings(max_examples=150)
@given(degenerate_boxes, degenerate_boxes | valid_boxes)
def test_degenerate_boxes_give_finite_values_and_gradients(name, a, b):
    for pair in (np.stack([a, b]), np.stack([b, a]), np.stack([b, b])):
        results = (
            compile_value_and_grad(name, box_format="xyxy")(*pair),
            compile_value_and_grad(name)(*xyxy_to_cxcywh(pair)),
        )
        assert all(np.isfinite(array).all() for result in results for array in result)


@parametrize_losses
@given(valid_boxes)
def test_identical_boxes_have_zero_loss_and_gradient(name, box):
    for function, formatted_box in (
        (compile_value_and_grad(name, box_format="xyxy"), box),
        (compile_value_and_grad(name), xyxy_to_cxcywh(box)),
    ):
        value, gradients = function(formatted_box, formatted_box)
        assert value == pytest.approx(0, abs=1e-6)
        np.testing.assert_allclose(gradients, 0, atol=1e-5)


@parametrize_losses
def test_all_zero_boxes_have_zero_gradient(name):
    assert not compile_value_and_grad(name)(np.zeros(4), np.zeros(4))[1].any()


@parametrize_losses
def test_only_iou_has_zero_gradient_for_disjoint_boxes(name):
    gradient = compile_value_and_grad(name)(np.array([0.0, 0, 1, 1]), np.array([5.0, 0, 1, 1]))[1][0]
    assert not gradient.any() if name == "iou" else gradient[0] < 0


def test_broadcasting_matches_vmap():
    rng = np.random.default_rng(0)
    pred, target = xyxy_to_cxcywh(sample_boxes(rng, 2, 3)), xyxy_to_cxcywh(sample_boxes(rng, 3))
    vmapped_losses = jax.jit(jax.vmap(loss.ciou, (0, None)))(pred, target)
    assert vmapped_losses.shape == (2, 3)
    np.testing.assert_allclose(jax.jit(loss.ciou)(pred, target), vmapped_losses, atol=1e-6)


@pytest.mark.parametrize(
    ("dtype", "pred", "target"),
    [
        (jnp.float16, [150, 150, 300, 300], [150, 150, 300, 150]),
        (jnp.bfloat16, [600, 9, 2, 8], [600, 9, 1, 8]),
    ],
)
def test_half_precision_is_promoted_to_float32(dtype, pred, target):
    value, gradients = compile_value_and_grad("iou")(jnp.array(pred, dtype), jnp.array(target, dtype))
    assert (value.dtype, value) == (np.float32, 0.5)
    assert np.isfinite(gradients.astype(float)).all()


def test_invalid_arguments_raise_with_actual_values():
    with pytest.raises(ValueError, match=r"\(2, 4\) and \(3, 4\)"):
        loss.ciou(np.ones((2, 4)), np.ones((3, 4)))
    with pytest.raises(ValueError, match="'cxcywh' or 'xyxy', got 'xywh'"):
        loss.ciou(np.ones(4), np.ones(4), box_format="xywh")
