"""Controls XLA's fusion on the CPU: where to stop it, and where to compile an entire loop as one function."""

from collections.abc import Callable
from importlib.util import find_spec

import jax
from jax import Array, lax
from jax.custom_batching import sequential_vmap

# The attribute that `compile_natively` sets is undocumented, so it is limited to the tested versions.
HAS_NATIVE_LOOPS = jax.version.__version_info__[:2] == (0, 12) and bool(
    find_spec("jax.experimental.xla_metadata")
)


def materialize_arrays[Tree](arrays: Tree) -> Tree:
    """Make XLA compute `arrays` once and store them, instead of recomputing them in each consumer."""
    return lax.optimization_barrier(arrays)


def compile_natively(function: Callable[..., Array]) -> Callable[..., Array]:
    """Compile `function` as one single-core function, instead of dispatching each iteration's operations.

    It may loop, slice and do elementwise work on small arrays, and returns one array. It must take every
    traced array as an argument. XLA has no native code for matmuls, sorts or scatters, so `vmap` maps it
    sequentially. This requires `HAS_NATIVE_LOOPS`.
    """
    from jax.experimental.xla_metadata import set_xla_metadata  # other JAX versions may lack it

    call = jax.jit(function)
    return sequential_vmap(
        lambda *arrays: set_xla_metadata(call(*arrays), xla_cpu_small_call="true", inlineable="false")
    )
