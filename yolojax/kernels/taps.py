"""Taps: the shifted input [B, rows, columns, C] for each kernel position, in row-major order.

Both functions return the same values. They differ in memory layout, which determines the axis that XLA
vectorises along.
"""

import itertools

import jax.numpy as jnp
from jax import Array, lax

from yolojax.kernels.fusion import materialize_arrays


def extract_channel_taps(x: Array, size: int, stride: int, padding: int) -> list[Array]:
    # Without the barrier, XLA's loop over feature maps with few channels is up to twice as slow.
    x = materialize_arrays(jnp.pad(x, ((0, 0), (padding, padding), (padding, padding), (0, 0))))
    batch_size, height, width, channels = x.shape
    return [
        lax.slice(
            x,
            (0, i, j, 0),
            (batch_size, height - size + i + 1, width - size + j + 1, channels),
            (1, stride, stride, 1),
        )
        for i, j in itertools.product(range(size), repeat=2)
    ]


def extract_column_taps(x: Array, size: int, stride: int, padding: int) -> list[Array]:
    """For too few channels to fill a vector. Each stride's pixels are merged, so loads are contiguous."""
    batch_size, height, width, channels = x.shape
    rows, columns = ((side + 2 * padding - size) // stride + 1 for side in (height, width))
    x = jnp.pad(x, ((0, 0), (0, 0), (0, -width % stride), (0, 0)))
    transposed = _materialize_rows(x.reshape(batch_size, height, -1, stride * channels).mT)
    margin = -(-padding // stride)
    transposed = _materialize_rows(
        jnp.pad(transposed, ((0, 0), (padding, padding), (0, 0), (margin, margin)))
    )

    def slice_tap(i: int, j: int) -> Array:
        left, phase = divmod(margin * stride - padding + j, stride)
        start = (0, i, phase * channels, left)
        stop = (batch_size, i + stride * (rows - 1) + 1, (phase + 1) * channels, left + columns)
        return lax.slice(transposed, start, stop, (1, stride, 1, 1)).mT

    return list(itertools.starmap(slice_tap, itertools.product(range(size), repeat=2)))


def _materialize_rows(x: Array) -> Array:
    """Materialise `x` as a matrix. With four axes, XLA's layout assignment would undo the transposition."""
    return materialize_arrays(x.reshape(-1, x.shape[-1])).reshape(x.shape)
