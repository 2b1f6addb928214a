"""Batch norm fused with its activation and pool, with a custom gradient that saves only the input."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from yolojax.kernels import pooling, reference
from yolojax.kernels.fusion import materialize_arrays


@dataclass(frozen=True)
class Options:
    epsilon: float
    activate: Callable[[Array], Array]
    axis_name: str | None
    has_pool: bool  # append a 2 × 2 max pool; most of the backward pass then needs only the window maxima


@partial(jax.custom_vjp, nondiff_argnums=(0,))
def normalize_batch(options: Options, x: Array, scale: Array, bias: Array) -> tuple[Array, Array, Array]:
    """Return the output, and the mean [C] and variance [C] of `x`. The statistics have no gradient."""
    return _normalize_forward(options, x, scale, bias)[0]


def _normalize_forward(
    options: Options, x: Array, scale: Array, bias: Array
) -> tuple[tuple[Array, Array, Array], Any]:
    mean, var = reference.compute_moments(x, options.axis_name)

    def compute_output(x: Array) -> Array:
        return options.activate(reference.normalize(x, mean, var, scale, bias, options.epsilon))

    maxima = materialize_arrays(pooling.select_window_maxima(x, compute_output)) if options.has_pool else None
    return (compute_output(x if maxima is None else maxima), mean, var), (x, maxima, mean, var, scale, bias)


def _normalize_backward(
    options: Options, residuals: Any, cotangents: tuple[Array, ...]
) -> tuple[Array, Array, Array]:
    # Without the barrier, XLA saves the forward pass's intermediates instead of recomputing them.
    (x, maxima, mean, var, scale, bias), cotangent = materialize_arrays((residuals, cotangents[0]))
    inputs, inverse_std = maxima if options.has_pool else x, lax.rsqrt(var + options.epsilon)
    normalized = reference.normalize(inputs, mean, var, scale, bias, options.epsilon)
    cotangent = jax.vjp(options.activate, normalized)[1](cotangent)[0].astype(mean.dtype)
    sums = jnp.stack([term.sum((0, 1, 2)) for term in (cotangent, cotangent * (inputs - mean))])
    offset, slope = reference.average_over_pixels(sums, x, options.axis_name)
    if options.has_pool:
        argmax_indices = pooling.find_argmax_indices(x, key=lambda x: -abs(x - maxima))
        cotangent = pooling.scatter_pool_gradient(cotangent, argmax_indices)
    x_gradient = scale * inverse_std * (cotangent - offset - (x - mean) * (slope * inverse_std**2))
    return x_gradient.astype(x.dtype), sums[1] * inverse_std, sums[0]


normalize_batch.defvjp(_normalize_forward, _normalize_backward)
