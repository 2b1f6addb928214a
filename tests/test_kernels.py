"""Each fast path, compared with XLA's own operation, in value and in gradient."""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from yolojax.kernels import dispatch, loops
from yolojax.kernels.fusion import HAS_NATIVE_LOOPS
from yolojax.layers import MaxPool

POOL_2X2 = MaxPool(size=2, stride=2, padding=1)


def sample_normal(*shape):
    return np.random.default_rng(shape).standard_normal(shape, np.float32)


def compute_value_and_gradients(operation, *arrays, fast):
    def evaluate(*arrays):
        value, backward = jax.vjp(partial(operation, fast=fast), *arrays)
        return value, *backward(jnp.asarray(sample_normal(*value.shape), value.dtype))

    return jax.jit(evaluate)(*arrays)


def assert_matches_reference(operation, *arrays):
    actual_arrays, expected = (
        compute_value_and_gradients(operation, *arrays, fast=fast) for fast in (True, False)
    )
    for actual, reference in zip(actual_arrays, expected, strict=True):
        np.testing.assert_allclose(actual, reference, atol=2e-5 * abs(reference).max())


@pytest.mark.parametrize(
    ("height", "width", "inputs", "outputs", "size", "stride", "padding", "groups"),
    [
        (5, 7, 8, 12, 1, 1, 0, 1),
        (5, 7, 20, 12, 1, 1, 0, 1),
        (9, 10, 96, 100, 1, 1, 0, 1),
        (9, 11, 96, 100, 1, 1, 0, 1),
        (5, 7, 8, 12, 1, 2, 0, 1),
        (8, 12, 128, 128, 3, 1, 1, 1),
        (13, 6, 130, 160, 3, 1, 1, 1),
        (18, 15, 64, 64, 3, 1, 1, 1),
        (1, 1, 128, 128, 3, 1, 1, 1),
        (70, 9, 64, 72, 3, 1, 1, 1),
        (9, 10, 32, 40, 3, 1, 1, 1),
        (9, 7, 16, 8, 3, 1, 1, 1),
        (9, 10, 16, 16, 3, 1, 1, 1),
        (70, 14, 16, 32, 3, 1, 1, 1),
        (5, 7, 16, 32, 3, 1, 1, 1),
        (8, 12, 3, 16, 3, 1, 1, 1),
        (9, 7, 3, 16, 3, 1, 1, 1),
        (5, 11, 3, 32, 3, 1, 1, 1),
        (7, 9, 1, 32, 5, 1, 0, 1),
        (9, 7, 1, 4, 5, 1, 0, 1),
        (6, 8, 3, 4, 2, 1, 1, 1),
        (8, 8, 16, 8, 3, 1, 0, 1),
        (6, 7, 16, 8, 1, 2, 0, 1),
        (9, 8, 16, 8, 5, 3, 2, 1),
        (8, 12, 3, 8, 3, 2, 1, 1),
        (9, 10, 3, 8, 3, 2, 0, 1),
        (7, 14, 1, 4, 2, 3, 1, 1),
        (6, 9, 4, 4, 1, 2, 0, 1),
        (4, 6, 8, 12, 1, 1, 0, 1),
        (8, 12, 32, 8, 3, 2, 1, 1),
        (9, 7, 16, 8, 3, 2, 1, 1),
        (9, 8, 96, 40, 3, 2, 1, 1),
        (7, 6, 256, 500, 3, 2, 1, 1),
        (6, 7, 200, 210, 5, 1, 1, 1),
        (44, 52, 32, 32, 3, 1, 1, 1),
        (24, 16, 20, 12, 1, 1, 0, 1),
        (11, 12, 3, 8, 7, 2, 3, 1),
        (8, 12, 3, 24, 6, 2, 2, 1),
        (9, 12, 3, 24, 6, 2, 2, 1),
        (9, 8, 8, 8, 3, 1, 1, 8),
        (9, 8, 8, 8, 5, 2, 2, 8),
        (8, 11, 12, 12, 5, 3, 1, 12),
        (9, 7, 24, 24, 3, 2, 1, 24),
        (6, 7, 8, 16, 3, 1, 1, 1),
        (9, 8, 8, 16, 3, 2, 1, 8),
        (9, 8, 8, 12, 3, 1, 1, 2),
    ],
)
def test_convolution(height, width, inputs, outputs, size, stride, padding, groups):
    conv = partial(dispatch.conv, stride=stride, padding=padding, groups=groups)
    assert_matches_reference(
        conv, sample_normal(3, height, width, inputs), sample_normal(size, size, inputs // groups, outputs)
    )


@pytest.mark.parametrize(
    ("side", "size", "stride", "padding"),
    [(8, 2, 2, 1), (8, 2, 2, 0), (7, 2, 2, 1), (7, 2, 1, 1), (7, 5, 1, 4), (7, 13, 1, 12), (7, 3, 1, 0)],
)
def test_max_pool_with_ties(side, size, stride, padding):
    pool = partial(dispatch.max_pool, pool=MaxPool(size=size, stride=stride, padding=padding))
    assert_matches_reference(pool, sample_normal(2, side, side + 2, 3).round())


def test_mish_is_finite_for_extreme_inputs():
    mish = partial(dispatch.activate, name="mish")
    assert_matches_reference(mish, 4 * sample_normal(1000))
    extreme = jnp.array([-1e30, -100, 100, 1e30])
    np.testing.assert_allclose(mish(extreme), [0, 0, 100, 1e30], atol=1e-30)
    np.testing.assert_allclose(jax.vmap(jax.grad(mish))(extreme), [0, 0, 1, 1], atol=1e-6)


@pytest.mark.skipif(not HAS_NATIVE_LOOPS, reason="requires native loops")
@pytest.mark.parametrize("shape", [(1, 1, 1), (21, 11, 5), (257, 1, 300), (256, 48, 24)])
def test_native_sum_matches_numpy(shape):
    def compute_terms(row, block, x, center):
        return [x[row, block], (x[row, block] - center) ** 2]

    x, center = sample_normal(*shape) + 3, sample_normal(shape[-1])
    expected = [x.sum((0, 1), float), ((x - center) ** 2).sum((0, 1), float)]
    np.testing.assert_allclose(loops.sum_natively(*shape[:2], compute_terms, x, center), expected, rtol=1e-5)


def apply_batch_norm(activation, pool, x, scale, bias, fast):
    return dispatch.normalize_batch(x, scale, bias, 1e-5, activation, None, pool, fast=fast)[0]


@pytest.mark.parametrize("activation", ["leaky", "mish", "linear"])
@pytest.mark.parametrize(("pool", "height"), [(None, 5), (POOL_2X2, 6), (POOL_2X2, 5)])
def test_batch_norm_with_ties_and_scales_of_either_sign(activation, pool, height):
    arrays = (3 * sample_normal(2, height, 8, 6)).round() + 2, sample_normal(6), sample_normal(6) / 2
    assert_matches_reference(partial(apply_batch_norm, activation, pool), *arrays)


@pytest.mark.parametrize("activation", ["leaky", "mish"])
@pytest.mark.parametrize("pool", [None, POOL_2X2])
def test_gpu_batch_norm_in_bfloat16_is_as_accurate_as_the_reference(activation, pool, monkeypatch):
    monkeypatch.setattr(jax, "default_backend", lambda: "gpu")
    run = partial(compute_value_and_gradients, partial(apply_batch_norm, activation, pool))
    x, vectors = (2 * sample_normal(4, 32, 32, 16) + 1).astype(jnp.bfloat16), sample_normal(2, 16)
    exact = run(x.astype(np.float32), *vectors, fast=False)
    for actual, reference, exact_array in zip(
        *(run(x, *vectors, fast=fast) for fast in (True, False)), exact, strict=True
    ):
        assert actual.dtype == reference.dtype
        assert np.linalg.norm(actual - exact_array) < 1.5 * np.linalg.norm(reference - exact_array)
