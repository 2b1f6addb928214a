"""Mish with one exponential, and a derivative that needs only its input."""

import jax
import jax.numpy as jnp
from jax import Array

LINEAR_THRESHOLD = 20.0  # above this, tanh(softplus(x)) rounds to 1, and the squares below would overflow


@jax.custom_jvp
def mish(x: Array) -> Array:
    """Return x · tanh(softplus(x)), as x · n / (n + 2) with n = eˣ(eˣ + 2)."""
    e = jnp.exp(jnp.minimum(x, LINEAR_THRESHOLD))
    n = e * (e + 2)
    return x * (n / (n + 2))


@mish.defjvp
def _mish_jvp(primals: tuple[Array], tangents: tuple[Array]) -> tuple[Array, Array]:
    x = jnp.minimum(primals[0], LINEAR_THRESHOLD)
    e = jnp.exp(x)
    n = e * (e + 2)
    return mish(primals[0]), tangents[0] * ((n * (n + 2) + 4 * x * e * (e + 1)) / ((n + 2) * (n + 2)))
