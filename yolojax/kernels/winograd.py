"""3 × 3 convolution with as little as a quarter of the multiplications (Lavin and Gray, arXiv:1509.09308).

Each square tile of the output, of side 2 or 4, comes from a window of the input whose side is two more. After
a linear transform of both window and kernel, the convolution is one matmul over channels for each of the
window's 16 or 36 positions.

Each transform is a matmul along rows, then an unrolled sum along columns, which XLA's CPU backend runs
fastest. Tall feature maps use two sums instead, with a barrier between them.
"""

import math
from typing import Literal, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import lax

from yolojax.boxes import get_namespace
from yolojax.kernels import loops
from yolojax.kernels.direct import compute_weighted_sum, sum_outer_products
from yolojax.kernels.fusion import materialize_arrays
from yolojax.structs import Array

MIN_CHUNK_PIXELS = 2048
MAX_MATMUL_HEIGHT = 64  # a banded matrix's cost grows with the feature map's height
# Interpolation points, by tile size. Those for 4 have less rounding error than the usual 0, ±1, ±2.
POINTS = {2: (0, 1, -1), 4: (0, 2 / 3, -2 / 3, 3 / 2, -3 / 2)}


class PreparedKernel(NamedTuple):
    """A 3 × 3 kernel that is already transformed. It is a pytree, and replaces the kernel in `params`."""

    transformed: Array  # [positions, out, in]

    @property
    def shape(self) -> tuple[int, ...]:
        """The shape of the original kernel."""
        return 3, 3, self.transformed.shape[2], self.transformed.shape[1]

    def astype(self, dtype: np.dtype) -> PreparedKernel:
        return PreparedKernel(self.transformed.astype(dtype))


class _Transforms(NamedTuple):
    window: np.ndarray  # [window, window]
    tile: np.ndarray  # [window, tile]
    kernel: np.ndarray  # [window², 9]

    @classmethod
    def build(cls, tile: int, dtype: np.dtype) -> _Transforms:
        def build_evaluation_matrix(term_count: int) -> np.ndarray:
            """Return the matrix from a polynomial's coefficients to its values at the points and infinity."""
            return np.vstack([np.vander(POINTS[tile], term_count, increasing=True), np.eye(term_count)[-1]])

        matrices = (
            np.linalg.inv(build_evaluation_matrix(tile + 2)).T,
            build_evaluation_matrix(tile),
            np.kron(build_evaluation_matrix(3), build_evaluation_matrix(3)),
        )
        return cls(*(matrix.astype(dtype) for matrix in matrices))


def transform_kernel(kernel: Array, tile: int) -> Array:
    """Transform `kernel` [3, 3, in, out] to [positions, in, out]."""
    return (_Transforms.build(tile, kernel.dtype).kernel @ kernel.reshape(9, -1)).reshape(
        -1, *kernel.shape[2:]
    )


def conv(x: Array, transformed: Array, axes: Literal["pio", "poi"] = "pio") -> Array:
    """Convolve [B, H, W, in], padded by 1, with a kernel from `transform_kernel` or its transpose."""
    transforms = _Transforms.build(math.isqrt(len(transformed)) - 2, x.dtype)

    def convolve_chunk(chunk: Array) -> Array:
        outputs = jnp.einsum(f"pti,{axes}->pto", _transform_input(chunk, transforms.window), transformed)
        return _transform_output(outputs, transforms.tile, chunk.shape)

    return lax.map(convolve_chunk, _split_into_chunks(x)).reshape(*x.shape[:3], -1)


def compute_gradients(x: Array, kernel: Array, cotangent: Array, tile: int) -> tuple[Array, Array]:
    """Return the gradients with respect to `x` and the untransformed `kernel`.

    The first is a convolution of the cotangent with the flipped kernel. The second is that convolution's
    own kernel gradient, so both start from the same transformed windows.
    """
    transforms = _Transforms.build(tile, x.dtype)
    flip_transform = transforms.kernel[:, ::-1]
    flipped = (flip_transform @ kernel.reshape(9, -1)).reshape(-1, *kernel.shape[2:])

    def add_chunk(total: Array, chunk: Array, cotangent: Array) -> tuple[Array, Array]:
        # [positions, tiles, out]
        windows = materialize_arrays(_transform_input(cotangent, transforms.window))
        total += sum_outer_products(
            materialize_arrays(_transform_input(chunk, transforms.tile)), windows, len(windows)
        )
        total, windows = materialize_arrays((total, windows))
        return total, _transform_output(
            jnp.einsum("pto,pio->pti", windows, flipped), transforms.tile, chunk.shape
        )

    total, x_gradient = loops.scan_overwriting(
        add_chunk, jnp.zeros_like(flipped), _split_into_chunks(x), _split_into_chunks(cotangent)
    )
    return x_gradient.reshape(x.shape), (flip_transform.T @ total.reshape(len(total), -1)).reshape(
        kernel.shape
    )


def _split_into_chunks(x: Array) -> Array:
    """Reshape [B, H, W, C] to [chunks, images, H, W, C], with at least `MIN_CHUNK_PIXELS` in a chunk."""
    batch_size, height, width, _ = x.shape
    chunk_sizes = (
        n for n in range(1, batch_size) if batch_size % n == 0 and n * height * width >= MIN_CHUNK_PIXELS
    )
    return x.reshape(-1, next(chunk_sizes, batch_size), *x.shape[1:])


def _transform_input(x: Array, transform: np.ndarray) -> Array:
    """Apply `transform` on both axes of each window or tile: [B, H, W, C] -> [positions, tiles, C]."""
    (batch_size, height, _, channels), window = x.shape, len(transform)
    x = _pad_to_tiles(x, transform, axis=2)
    if height > MAX_MATMUL_HEIGHT:
        x = materialize_arrays(_pad_to_tiles(x, transform, axis=1))
        x = materialize_arrays(_transform_axis(x[None], transform, axis=2))
    else:
        identity = _pad_to_tiles(np.eye(height, dtype=x.dtype), transform, axis=0)
        band = _transform_axis(identity[None], transform, axis=1).reshape(-1, height)
        rows = jnp.broadcast_to(band, (batch_size, *band.shape)) @ materialize_arrays(x).reshape(
            batch_size, height, -1
        )
        x = rows.reshape(batch_size, window, -1, *x.shape[2:]).swapaxes(0, 1)
    return _transform_axis(x[:, None], transform, axis=4, output_axis=1).reshape(window**2, -1, channels)


def _pad_to_tiles(x: Array, transform: np.ndarray, axis: int) -> Array:
    """Zero-pad `axis` to a multiple of the tile size, plus the window's margins."""
    tile = len(transform) - 2
    margin = (transform.shape[1] - tile) // 2
    sides = (margin, margin + -x.shape[axis] % tile)
    return get_namespace(x).pad(x, [sides if index == axis else (0, 0) for index in range(x.ndim)])


def _transform_axis(x: Array, transform: np.ndarray, axis: int, output_axis: int = 0) -> Array:
    """Apply `transform` at each tile along `axis`. The results expand `output_axis`, whose length is 1."""
    (window, span), leading_slices = transform.shape, (slice(None),) * axis
    taps = [
        x[(*leading_slices, slice(start, x.shape[axis] - span + start + 1, window - 2))]
        for start in range(span)
    ]
    return compute_weighted_sum(
        taps, transform.T.reshape(span, *(1,) * output_axis, window, *(1,) * (x.ndim - 1 - output_axis))
    )


def _transform_output(outputs: Array, transform: np.ndarray, shape: tuple[int, ...]) -> Array:
    """Invert the transform: [positions, tiles, C] -> [B, H, W, C], with the B, H and W of `shape`."""
    (batch_size, height, width, _), (window, tile) = shape, transform.shape
    rows, columns = -(-height // tile), -(-width // tile)
    x = (transform.T @ outputs.reshape(window, -1)).reshape(tile, window, batch_size, rows, columns, 1, -1)
    x = compute_weighted_sum(x.transpose(1, 2, 3, 0, 4, 5, 6), transform[:, :, None])
    return x.reshape(batch_size, tile * rows, tile * columns, -1)[:, :height, :width]
