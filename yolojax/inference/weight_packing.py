"""Concatenates small arrays into one, since each argument of a compiled call costs about a microsecond."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any

import jax
import numpy as np

from yolojax.structs import Array

ALIGNMENT = 16  # float32 elements in a cache line, so that no vector load spans two lines


@partial(
    jax.tree_util.register_dataclass,
    data_fields=["buffer", "large_arrays"],
    meta_fields=["structure", "shapes"],
)
@dataclass(frozen=True)
class PackedArrays:
    """A pytree of float32 arrays."""

    buffer: Array  # [elements]
    large_arrays: list[Array]
    structure: Any
    shapes: tuple[tuple[int, ...] | None, ...]  # of each leaf; None for one in `large_arrays`

    @classmethod
    def pack(cls, tree: Any, max_size: int) -> PackedArrays:
        """Concatenate the leaves of `tree` that have at most `max_size` elements."""
        leaves, structure = jax.tree.flatten(tree)
        aligned = [np.pad(np.ravel(x), (0, -x.size % ALIGNMENT)) for x in leaves if x.size <= max_size]
        return cls(
            np.concatenate([[], *aligned], dtype=np.float32),
            [x for x in leaves if x.size > max_size],
            structure,
            tuple(x.shape if x.size <= max_size else None for x in leaves),
        )

    def unpack(self) -> Any:
        return self.structure.unflatten(self._iterate_leaves())

    def _iterate_leaves(self) -> Iterator[Array]:
        large_arrays, offset = iter(self.large_arrays), 0
        for shape in self.shapes:
            if shape is None:
                yield next(large_arrays)
            else:
                size = math.prod(shape)
                yield self.buffer[offset : offset + size].reshape(shape)
                offset += size + -size % ALIGNMENT
