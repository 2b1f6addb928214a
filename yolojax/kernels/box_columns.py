"""Unstacking of box coordinates, with a derivative that XLA's CPU backend vectorizes."""

from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax


# `vmap` wraps a NumPy argument without converting it, and `custom_jvp` passes it on to an enclosing `jit`,
# which fails with "non-canonical constant". This `jit` converts it first, and is inlined while tracing.
@partial(jax.jit, inline=True)
def unstack_columns(boxes: Array) -> tuple[Array, ...]:
    """Split `boxes` [..., 4] into four arrays [...]."""
    return _unstack_columns(boxes)


@jax.custom_jvp
def _unstack_columns(boxes: Array) -> tuple[Array, ...]:
    return tuple(boxes[..., index] for index in range(4))


@_unstack_columns.defjvp
def _unstack_columns_jvp(primals: tuple[Array], tangents: tuple[Array]) -> tuple[Any, Any]:
    # The transpose of slicing pads each column, which makes XLA compute the gradient four times. Without
    # the barrier, XLA fuses the entire gradient into the scalar loop that concatenates the columns.
    return _unstack_columns(*primals), lax.optimization_barrier(jnp.unstack(*tangents, axis=-1))
