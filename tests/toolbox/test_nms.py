"""NMS compared with the sequential reference implementation."""

import re
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.toolbox.reference import run_reference_nms
from tests.toolbox.strategies import seeds
from yolojax.kernels import dispatch
from yolojax.nms import BLOCK_SIZE, nms


@pytest.fixture(scope="module", autouse=True, params=["blocks", "sequential"])
def _force_implementation(request):
    """Run each test with both implementations, overriding the size threshold that selects one."""
    if request.param == "sequential" and not dispatch.should_use_sequential_nms(1):
        pytest.skip("requires native loops")
    max_sequential_count = 0 if request.param == "blocks" else 10_000
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(dispatch, "should_use_sequential_nms", lambda count: count <= max_sequential_count)
        jax.clear_caches()
        yield
    jax.clear_caches()


def sample_candidates(rng, count, class_count=None, max_origin=24):
    """Sample integer boxes and 16 distinct scores, so that ties and IoUs equal to the threshold occur."""
    origins = rng.integers(max_origin, size=(count, 2))
    boxes = np.hstack([origins, origins + rng.integers(4, 12, (count, 2))]).astype(np.float32)
    if class_count:
        return boxes, rng.integers(16, size=(count, class_count)).astype(np.float32) / 16
    return boxes, rng.integers(16, size=count).astype(np.float32) / 16, rng.integers(3, size=count)


def assert_matches_reference(
    detections, boxes, scores, labels=None, *, min_score=-np.inf, max_detections=300, **options
):
    candidates = [
        (boxes[index[0]].tolist(), float(scores[index]), index[1] if labels is None else labels[index])
        for index in zip(*np.nonzero(scores > min_score), strict=True)
    ]
    expected = run_reference_nms(candidates, **options)[:max_detections]
    rows = list(zip(*(np.asarray(field).tolist() for field in detections), strict=True))
    padding = [([0] * 4, 0, 0, False)] * (max_detections - len(expected))
    assert rows == [(*row, True) for row in expected] + padding


@pytest.mark.parametrize(
    ("count", "class_count", "options"),
    [
        (3 * BLOCK_SIZE + 5, None, {}),
        (3 * BLOCK_SIZE + 5, None, {"class_agnostic": True, "measure": "diou", "max_detections": 20}),
        (BLOCK_SIZE + 9, 3, {"max_detections": BLOCK_SIZE}),
        (BLOCK_SIZE + 9, 3, {"measure": "diou", "exponent": 0.6}),
        (5, 30, {"class_agnostic": True}),
    ],
)
@settings(max_examples=20)
@given(seeds, st.sampled_from([0, 0.25, 0.5, 1]), st.sampled_from([-np.inf, 0.5, 0.875, 1.0]))
def test_nms_matches_reference(count, class_count, options, seed, threshold, min_score):
    arrays = sample_candidates(np.random.default_rng(seed), count, class_count)
    # Offset the threshold for DIoU, whose rounding error makes a comparison at equality ambiguous.
    options = options | {"threshold": threshold + 1e-4 * ("measure" in options), "min_score": min_score}
    assert_matches_reference(nms(*arrays, **options), *arrays, **options)


@pytest.mark.parametrize("class_count", [None, 2])
@pytest.mark.parametrize("count", [0, 1, 22_743])
def test_nms_matches_reference_under_jit_and_vmap(count, class_count):
    rng = np.random.default_rng(0)
    # The two images require different iteration counts.
    images = [sample_candidates(rng, count, class_count, max_origin) for max_origin in (1, 6)]
    options = {"threshold": 0.25, "min_score": 0.7 if count > 1 else -1.0}
    detections = jax.jit(jax.vmap(partial(nms, **options)))(*map(np.stack, zip(*images, strict=True)))
    for index, arrays in enumerate(images):
        assert_matches_reference([field[index] for field in jax.device_get(detections)], *arrays, **options)


def test_overlap_chain_selects_alternate_boxes():
    left_edges = np.arange(3 * BLOCK_SIZE + 5, dtype=np.float32)
    detections = nms(
        np.stack([left_edges, 0 * left_edges, left_edges + 4, 0 * left_edges + 4], 1),
        -left_edges,
        threshold=0.5,
    )
    assert np.asarray(detections.boxes)[detections.valid, 0].tolist() == left_edges[::2].tolist()


def test_nan_scores_are_excluded_without_affecting_other_classes():
    boxes, scores = sample_candidates(np.random.default_rng(0), BLOCK_SIZE + 9, 70)
    scores[np.arange(70), np.arange(70)], scores[0] = np.nan, np.nan
    options = {"threshold": 0.5, "min_score": -np.inf, "max_detections": BLOCK_SIZE}
    assert_matches_reference(nms(boxes, scores, **options), boxes, scores, **options)


def test_infinite_scores_and_signed_zeros_match_reference():
    rng = np.random.default_rng(0)
    boxes = sample_candidates(rng, BLOCK_SIZE + 9, 3, max_origin=200)[0]
    scores = rng.choice(np.float32([np.inf, 0.0, -0.0, -1, -np.inf]), (len(boxes), 3))
    assert_matches_reference(nms(boxes, scores, threshold=0.5), boxes, scores, threshold=0.5)


@pytest.mark.parametrize("dtype", [jnp.float16, jnp.bfloat16])
def test_half_precision_is_promoted_to_float32(dtype):
    boxes = jnp.array([[0, 0, 300, 300], [0, 0, 300, 280], [-1, 400, 600, 404]], dtype)
    detections = nms(boxes, jnp.array([0.9, 0.8, 0.7], dtype), max_detections=2)
    assert detections.boxes.dtype == np.float32
    assert detections.boxes.tolist() == [[0, 0, 300, 300], [-1, 400, 600, 404]]


@pytest.mark.usefixtures("enable_x64")
@pytest.mark.parametrize("class_count", [None, 3])
def test_float64_scores_are_ranked_at_full_precision(class_count):
    boxes, scores, *labels = sample_candidates(np.random.default_rng(0), BLOCK_SIZE + 9, class_count)
    arrays = boxes.astype(float) * 2**-30, 0.5 + scores.astype(float) * 1e-12, *labels
    assert_matches_reference(nms(*arrays, threshold=0.5), *arrays, threshold=0.5)


def test_gradients_propagate_to_selected_boxes_and_scores():
    def sum_outputs(boxes, scores):
        detections = nms(boxes, scores, max_detections=3)
        return detections.boxes.sum() + detections.scores.sum()

    boxes, scores = jax.jit(jax.grad(sum_outputs, (0, 1)))(
        np.array([[0.0, 0, 2, 2]] * 2), np.array([0.1, 0.9])
    )
    assert (boxes.tolist(), scores.tolist()) == ([[0] * 4, [1] * 4], [0, 1])


@pytest.mark.skipif(jax.default_backend() != "cpu", reason="inspects the HLO of XLA's CPU backend")
def test_hlo_uses_top_k_instead_of_full_sort():
    hlo = nms.lower(np.zeros((2535, 4)), np.zeros((2535, 80))).compile().as_text()
    assert "TopK" in hlo
    assert not re.search(r"f32\[\d{4,}\].* sort\(", hlo)


def test_invalid_arguments_raise_with_actual_values():
    boxes = np.ones((3, 4))
    with pytest.raises(ValueError, match=r"\(3, 4\) and \(2,\)"):
        nms(boxes, np.ones(2))
    with pytest.raises(ValueError, match=r"`labels` \[N\] requires `scores` \[N\], got \(3,\) and \(3, 2\)"):
        nms(boxes, np.ones((3, 2)), np.ones(3, int))
    with pytest.raises(ValueError, match="'iou' or 'diou', got 'giou'"):
        nms(boxes, np.ones(3), measure="giou")
    with pytest.raises(ValueError, match="at least 1, got 0"):
        nms(boxes, np.ones(3), max_detections=0)
