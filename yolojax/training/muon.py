"""Muon: orthogonalised momentum (Jordan et al., 2024).

Optax's version iterates on entire kernels, which costs several times as much. This one splits the filters
into groups and iterates on their small Gram matrices.
"""

import math
from typing import Any

import jax
import jax.numpy as jnp
import optax
from jax import Array, lax

from yolojax.kernels.loops import find_largest_divisor
from yolojax.training.state import Params, is_named

MAX_GROUP_SIZE = 128
ITERATION_COUNT = 5
COEFFICIENTS = (3.4445, -4.7750, 2.0315)  # iterated, the polynomial maps singular values in (0, 1] near to 1
ADAM_UPDATE_RMS = 0.2  # Muon's updates are scaled to this, so that one learning rate serves both
REFERENCE_FAN_IN = 1024


def scale_by_muon(momentum: float, fallback: optax.GradientTransformation) -> optax.GradientTransformation:
    """Apply Muon to the kernels of batch-normalised layers, and `fallback` to every other array."""

    def label_params(params: Params) -> dict[str, dict[str, str]]:
        has_scale = {name: any(is_named(key, "scale") for key in layer) for name, layer in params.items()}
        return {  # checkpoints store these labels
            name: {key: "muon" if is_named(key, "kernel") and has_scale[name] else "rest" for key in layer}
            for name, layer in params.items()
        }

    muon = optax.chain(
        optax.trace(momentum, nesterov=True), optax.stateless(lambda updates, _: orthogonalize(updates))
    )
    fallback = optax.chain(
        fallback, optax.stateless_with_tree_map(lambda update, _: _scale_by_fan_in(update))
    )
    return optax.partition({"muon": muon, "rest": fallback}, label_params)


def _scale_by_fan_in(update: Array) -> Array:
    """Limit a dense layer's `update` [fan_in, fan_out]: under Adam, its outputs change with `fan_in`."""
    return update * min(1, REFERENCE_FAN_IN / len(update)) if update.ndim == 2 else update


@jax.default_matmul_precision("float32")  # Gram matrices square the condition number: bfloat16 diverges
def orthogonalize(updates: Any) -> Any:
    """Approximately orthogonalise each group of filters, in a tree of kernels [..., filters]."""
    kernels, structure = jax.tree.flatten(updates)
    grouped = [_group_filters(kernel) for kernel in kernels]
    # Groups of equal size are iterated in one batched matmul, instead of one for each layer.
    for group_size in sorted({x.shape[-1] for x in grouped}):
        members = {index: x for index, x in enumerate(grouped) if x.shape[-1] == group_size}
        grams = jnp.concatenate([jnp.einsum("gfi,gfj->gij", x, x) for x in members.values()])
        inverse_roots = lax.split(_compute_inverse_roots(grams), list(map(len, members.values())))
        for (index, x), inverse_root in zip(members.items(), inverse_roots, strict=True):
            orthogonal = x @ (ADAM_UPDATE_RMS * math.sqrt(max(x.shape[1:])) * inverse_root)
            kernels[index] = orthogonal.swapaxes(0, 1).reshape(kernels[index].shape)
    return jax.tree.unflatten(structure, kernels)


def _group_filters(kernel: Array) -> Array:
    """Reshape [..., filters] to [groups, fan_in, group_size]."""
    filter_count = kernel.shape[-1]
    group_size = find_largest_divisor(filter_count, MAX_GROUP_SIZE)
    return kernel.reshape(-1, filter_count // group_size, group_size).swapaxes(0, 1)


def _compute_inverse_roots(grams: Array) -> Array:
    """Return, for each XᵀX of `grams` [groups, n, n], the matrix that Newton-Schulz multiplies X by."""
    squared_norms = jnp.trace(grams, axis1=1, axis2=2)[:, None, None] + 1e-20
    identity = jnp.eye(grams.shape[-1], dtype=grams.dtype)
    # The ridge term keeps rounding from making a zero eigenvalue negative, which would diverge.
    grams, roots = grams / squared_norms + 1e-6 * identity, identity / jnp.sqrt(squared_norms)
    for _ in range(ITERATION_COUNT):
        factors = COEFFICIENTS[0] * identity + COEFFICIENTS[1] * grams + COEFFICIENTS[2] * grams @ grams
        grams, roots = factors @ grams @ factors, roots @ factors
    return roots
