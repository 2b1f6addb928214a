"""Max pools as comparisons of slices. XLA's own gradient, select-and-scatter, is a scalar loop on CPUs.

As in XLA, the first of equal maxima receives the gradient.
"""

import functools
from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from yolojax.kernels.fusion import materialize_arrays


@jax.custom_vjp
def max_pool_2x2(x: Array) -> Array:
    """Pool `x` [B, H, W, C], whose H and W are even, with size 2 and stride 2."""
    return functools.reduce(jnp.maximum, _slice_window_elements(x))


def _max_pool_2x2_backward(x: Array, cotangent: Array) -> tuple[Array]:
    # Without the barrier, XLA recomputes `x` inside the scatter, in a loop that it may fail to vectorise.
    return (scatter_pool_gradient(cotangent, materialize_arrays(find_argmax_indices(x, key=lambda x: x))),)


max_pool_2x2.defvjp(lambda x: (max_pool_2x2(x), x), _max_pool_2x2_backward)


def select_window_maxima(x: Array, key: Callable[[Array], Array]) -> Array:
    """Return the first element of each 2 × 2 window whose `key` is greatest."""
    return functools.reduce(lambda a, b: jnp.where(key(b) > key(a), b, a), _slice_window_elements(x))


def find_argmax_indices(x: Array, key: Callable[[Array], Array]) -> Array:
    """Return the index, from 0 to 3, of each result of `select_window_maxima` in its window.

    There is no equality test, since XLA may compute `x` twice with different rounding.
    """
    a, b, c, d = map(key, _slice_window_elements(x))
    return jnp.where(
        (a >= b) & (a >= c) & (a >= d), 0, jnp.where((b >= c) & (b >= d), 1, jnp.where(c >= d, 2, 3))
    )


def scatter_pool_gradient(cotangent: Array, argmax_indices: Array) -> Array:
    """Return [B, 2H, 2W, C], with each window's `cotangent` at its argmax and zeros elsewhere."""
    batch_size, rows, columns, _ = cotangent.shape
    is_argmax = argmax_indices[:, :, None, :, None] == np.arange(4).reshape(2, 1, 2, 1)
    return jnp.where(is_argmax, cotangent[:, :, None, :, None], 0).reshape(
        batch_size, 2 * rows, 2 * columns, -1
    )


def max_pool_stride_1(x: Array, size: int, padding: int) -> Array:
    """Pool along each spatial axis in turn, in a logarithmic number of passes."""
    for axis in (2, 1):
        paddings = [(padding // 2, padding - padding // 2) if index == axis else (0, 0) for index in range(4)]
        x, window_size = jnp.pad(x, paddings, constant_values=-jnp.inf), 1
        while window_size < size:  # the maximum of two shifted windows has up to twice their size
            shift = min(window_size, size - window_size)
            first = lax.slice_in_dim(x, 0, -shift, axis=axis)
            second = lax.slice_in_dim(x, shift, None, axis=axis)
            x, window_size = jnp.where(second > first, second, first), window_size + shift
    return x


def _slice_window_elements(x: Array) -> list[Array]:
    return [lax.slice(x, (0, i, j, 0), x.shape, (1, 2, 2, 1)) for i in (0, 1) for j in (0, 1)]
