"""Reference implementations in XLA's own operations: the fallback, and the fast paths' test oracle."""

import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

LAYOUT = ("NHWC", "HWIO", "NHWC")


def conv(x: Array, kernel: Array, stride: int, padding: int, groups: int = 1, dilation: int = 1) -> Array:
    # XLA's "SAME" would pad a stride-2 convolution on one side only; Darknet pads both.
    paddings = [(padding * dilation, padding * dilation)] * 2
    return lax.conv_general_dilated(
        x,
        kernel,
        (stride, stride),
        paddings,
        None,
        (dilation, dilation),
        dimension_numbers=LAYOUT,
        feature_group_count=groups,
    )


def max_pool(x: Array, size: int, stride: int, padding: int) -> Array:
    return lax.reduce_window(x, np.array(-np.inf, x.dtype), lax.max, *_get_window(size, stride, padding))


def average_pool(x: Array, size: int, stride: int, padding: int) -> Array:
    """Average each window's elements that are not padding."""
    sums, counts = (
        lax.reduce_window(values, np.array(0, x.dtype), lax.add, *_get_window(size, stride, padding))
        for values in (x, jnp.ones_like(x[:1, ..., :1]))
    )
    return sums / counts


def _get_window(size: int, stride: int, padding: int) -> tuple[Any, Any, Any]:
    sides = (padding // 2, padding - padding // 2)
    return (1, size, size, 1), (1, stride, stride, 1), ((0, 0), sides, sides, (0, 0))


def mish(x: Array) -> Array:
    return x * jnp.tanh(jax.nn.softplus(x))


def normalize(x: Array, mean: Array, var: Array, scale: Array, bias: Array, epsilon: float) -> Array:
    """Apply batch norm with the given statistics to `x` [B, H, W, C]."""
    return ((x - mean) * (scale * lax.rsqrt(var + epsilon)) + bias).astype(x.dtype)


def compute_moments(x: Array, axis_name: str | None) -> tuple[Array, Array]:
    """Return each channel's mean and variance over all devices of `axis_name`, in at least float32."""
    upcast = x.astype(jnp.promote_types(x.dtype, jnp.float32))
    sums = jnp.stack([term.sum((0, 1, 2)) for term in (upcast, upcast * upcast)])
    mean, mean_square = average_over_pixels(sums, x, axis_name)
    return mean, jnp.maximum(mean_square - mean * mean, 0)


def average_over_pixels(sums: Array, x: Array, axis_name: str | None) -> Array:
    """Convert `sums` over the pixels of `x` to means over the pixels of all devices."""
    local_means = sums / math.prod(x.shape[:-1])
    return lax.pmean(local_means, axis_name) if axis_name else local_means
