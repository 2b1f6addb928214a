"""Loop primitives for the CPU convolutions."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from yolojax.kernels.fusion import compile_natively
from yolojax.structs import Array


def run_loop[Carry](iteration_count: int, body: Callable[[Array, Carry], Carry], carry: Carry) -> Carry:
    """Run `lax.fori_loop` with an unsigned index, which avoids each slice's check for a negative start."""
    initial = np.uint32(0), carry
    return lax.while_loop(lambda s: s[0] < iteration_count, lambda s: (s[0] + 1, body(*s)), initial)[1]


def scan_overwriting[Carry](
    body: Callable[[Carry, Array, Array], tuple[Carry, Array]], carry: Carry, x: Array, y: Array
) -> tuple[Carry, Array]:
    """Run `lax.scan` over `x` and `y`, writing the outputs over `x` so that they need no new buffer."""

    def run_iteration(index: Array, state: tuple[Carry, Array]) -> tuple[Carry, Array]:
        carry, output = body(state[0], state[1][index], y[index])
        return carry, lax.dynamic_update_index_in_dim(state[1], output, index, 0)

    return run_loop(len(x), run_iteration, (carry, x))


def sum_natively(
    row_count: int, block_count: int, compute_terms: Callable[..., list[Array]], *arrays: Array
) -> Array:
    """Return the stacked sums of `compute_terms(row, block, *arrays)`, computed in one native loop.

    Each row is summed separately, which limits the rounding error.
    """
    shapes = jax.eval_shape(compute_terms, np.uint32(0), np.uint32(0), *arrays)

    @compile_natively
    def sum_rows(*arrays: Array) -> Array:
        zeros = list(map(jnp.zeros_like, shapes))

        def add_row(row: Array, sums: Array) -> Array:
            def add_block(block: Array, row_sums: list[Array]) -> list[Array]:
                return list(map(jnp.add, row_sums, compute_terms(row, block, *arrays), strict=True))

            return sums + jnp.stack(run_loop(block_count, add_block, zeros))

        return run_loop(row_count, add_row, jnp.stack(zeros))

    return sum_rows(*arrays)


def find_largest_divisor(value: int, limit: int) -> int:
    """Return the largest divisor of `value` that is at most `limit`, or 1."""
    return max((n for n in range(2, limit + 1) if value % n == 0), default=1)
