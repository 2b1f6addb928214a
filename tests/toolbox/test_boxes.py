"""Box conversions and overlap metrics."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.toolbox.reference import compute_reference_overlaps
from tests.toolbox.samples import sample_boxes
from tests.toolbox.strategies import valid_boxes
from yolojax import boxes

LOWER_BOUNDS = {"iou": 0, "giou": -1, "diou": -1, "ciou": -1.5}
parametrize_metrics = pytest.mark.parametrize("name", LOWER_BOUNDS)


@pytest.mark.parametrize("xp", [np, jnp])
def test_conversions_area_and_clip_match_known_values(xp):
    box = xp.asarray([[-1, 2, 5, 10]])
    assert boxes.xyxy_to_cxcywh(box).tolist() == [[2, 6, 6, 8]]
    assert boxes.xyxy_to_xywh(box).tolist() == [[-1, 2, 6, 8]]
    assert boxes.clip(box, 4, 20).tolist() == [[0, 2, 4, 10]]
    assert boxes.area(box).tolist() == [48]
    assert boxes.area(box[:, ::-1]).tolist() == [0]
    assert type(boxes.area(box)) is type(box)


@given(valid_boxes)
def test_conversions_round_trip(box):
    assert boxes.cxcywh_to_xyxy(boxes.xyxy_to_cxcywh(box)).tolist() == box.tolist()
    assert boxes.xywh_to_xyxy(boxes.xyxy_to_xywh(box)).tolist() == box.tolist()


@parametrize_metrics
@given(valid_boxes, valid_boxes)
def test_overlap_matches_reference_and_is_bounded_and_symmetric(name, a, b):
    overlap_metric = getattr(boxes, name)
    assert overlap_metric(a, b) == pytest.approx(compute_reference_overlaps(a, b)[name], abs=1e-12)
    assert LOWER_BOUNDS[name] <= overlap_metric(a, b) <= boxes.iou(a, b) <= 1
    assert overlap_metric(a, b) == pytest.approx(overlap_metric(b, a), abs=1e-12)
    assert overlap_metric(a, a) == 1
    assert overlap_metric(*boxes.xyxy_to_cxcywh([a, b]), box_format="cxcywh") == pytest.approx(
        overlap_metric(a, b), abs=1e-12
    )


@given(valid_boxes, valid_boxes, st.sampled_from([0, 0.01, 0.6, 2]))
def test_diou_applies_exponent_to_distance_penalty(a, b, exponent):
    overlaps = compute_reference_overlaps(a, b)
    expected = overlaps["iou"] - (overlaps["iou"] - overlaps["diou"]) ** exponent
    assert boxes.diou(a, b, exponent=exponent) == pytest.approx(expected, abs=1e-9)


def test_diou_with_exponent_has_iou_gradient_for_concentric_boxes():
    inner, outer = jnp.array([2.0, 2, 6, 6]), jnp.array([0.0, 0, 8, 8])
    gradient = jax.grad(boxes.diou)(inner, outer, exponent=0.6)
    np.testing.assert_allclose(gradient, jax.grad(boxes.iou)(inner, outer))


@parametrize_metrics
@given(valid_boxes, valid_boxes, st.tuples(*[st.integers(-50_000, 50_000)] * 2), st.integers(-24, 24))
def test_overlap_is_translation_and_scale_invariant_in_float32(name, a, b, shift, exponent):
    overlap_metric = getattr(boxes, name)
    transformed_boxes = (((box + 2 * shift) * 2.0**exponent).astype(np.float32) for box in (a, b))
    assert overlap_metric(*transformed_boxes) == pytest.approx(overlap_metric(a, b), abs=1e-6)


@parametrize_metrics
@pytest.mark.parametrize("count", [0, 2, 3])
def test_elementwise_and_pairwise_overlaps_match_reference(name, count):
    a, b = np.split(sample_boxes(np.random.default_rng(0), count + 3), [count])
    elementwise, pairwise = getattr(boxes, name), getattr(boxes, f"pairwise_{name}")
    expected = np.reshape(
        [compute_reference_overlaps(a_box, b_box)[name] for a_box in a for b_box in b], (count, 3)
    )
    np.testing.assert_allclose(pairwise(a, b), expected, atol=1e-12)
    np.testing.assert_allclose(jax.jit(jax.vmap(pairwise))(a[None], b[None])[0], expected, atol=1e-6)
    if count == 3:
        np.testing.assert_allclose(elementwise(a, b), expected.diagonal(), atol=1e-12)
    else:
        with pytest.raises(ValueError, match=rf"\({count}, 4\) and \(3, 4\).*pairwise_iou"):
            elementwise(a, b)


@pytest.mark.parametrize(
    ("dtype", "a", "b"),
    [
        (np.float16, [0, 0, 300, 300], [0, 0, 300, 150]),
        (jnp.bfloat16, [600, 0, 608, 300], [600, 0, 604, 300]),
        (np.uint8, [100, 0, 200, 200], [100, 0, 150, 200]),
        (np.int32, [0, 0, 80_000, 80_000], [0, 0, 80_000, 40_000]),
    ],
)
@pytest.mark.parametrize("xp", [np, jnp])
def test_half_precision_and_integers_are_converted_to_float32(xp, dtype, a, b):
    overlap = boxes.iou(xp.asarray(a, dtype), xp.asarray(b, dtype))
    assert (overlap.dtype, overlap) == (np.float32, 0.5)


def test_iou_accepts_lists_and_mixed_array_types():
    assert boxes.iou([0, 0, 2, 2], [0, 0, 2, 1]) == 0.5
    assert isinstance(boxes.iou(np.ones(4), jnp.ones(4)), jax.Array)


def test_invalid_shapes_raise_with_actual_shapes():
    with pytest.raises(ValueError, match=r"\[\.\.\., 4\], got \(2, 5\)"):
        boxes.area(np.ones((2, 5)))
    with pytest.raises(ValueError, match=r"\(2, 5\) and \(2, 4\)"):
        boxes.iou(np.ones((2, 5)), np.ones((2, 4)))
    with pytest.raises(ValueError, match=r"\(4,\) and \(2, 4\)"):
        boxes.pairwise_iou(np.ones(4), np.ones((2, 4)))
