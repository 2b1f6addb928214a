"""Convolutions and their gradients as matmuls and fused loops, which XLA's CPU backend runs efficiently."""

import math
import operator
from collections.abc import Iterable
from functools import reduce
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from numpy.lib.stride_tricks import sliding_window_view

from yolojax.kernels import loops
from yolojax.kernels.fusion import materialize_arrays

ELEMENTS_PER_ITERATION = 128  # half or twice as many compile to a loop that is several times as slow
ACCUMULATOR_COUNT = 3  # independent partial sums of a long sum
MAX_FUSED_IMAGES = 8
BLOCK_ROW_COUNT, MAX_BLOCKED_OUTPUT_SIZE = 256, 1 << 17


def conv_pointwise(x: Array, kernel: Array) -> Array:
    """Compute a 1 × 1 convolution as one matmul."""
    return (x.reshape(-1, x.shape[-1]) @ kernel[0, 0]).reshape(*x.shape[:-1], -1)


def conv_pointwise_split(x: Array, kernel: Array) -> Array:
    """Compute a 1 × 1 convolution of an even pixel count as a batch of two matmuls, one for each core."""
    return (x.reshape(2, -1, x.shape[-1]) @ kernel[0].repeat(2, 0)).reshape(*x.shape[:-1], -1)


def conv_patches(taps: list[Array], kernel: Array) -> Array:
    """Compute any dense convolution as one matmul over the concatenated `taps` (im2col)."""
    patches = materialize_arrays(jnp.concatenate(taps, -1))
    return conv_pointwise(patches, kernel.reshape(1, 1, -1, kernel.shape[-1]))


def conv_stacked(taps: list[Array], kernel: Array) -> Array:
    """Compute any dense convolution as a batch of matmuls, one for each of `taps`, and their sum."""
    stacked = materialize_arrays(jnp.stack(taps)).reshape(len(taps), -1, kernel.shape[2])
    terms = materialize_arrays(stacked @ kernel.reshape(len(taps), *kernel.shape[2:]))
    return reduce(operator.add, jnp.unstack(terms)).reshape(*taps[0].shape[:-1], -1)


def conv_unrolled(taps: list[Array], kernel: Array) -> Array:
    """Compute a convolution with few inputs per output as one loop, with a term for each input."""
    inputs = (channel for tap in taps for channel in jnp.split(tap, tap.shape[-1], -1))
    return compute_weighted_sum(inputs, kernel.reshape(-1, kernel.shape[-1]))


def conv_depthwise(taps: list[Array], kernel: Array) -> Array:
    return compute_weighted_sum(taps, kernel.reshape(-1, kernel.shape[-1]))


def space_to_depth(x: Array, axis: int) -> Array:
    """Map [..., H, W, C, ...], with H at `axis`, to [..., H / 2, W / 2, 4 * C, ...]."""
    leading, (height, width, channels, *trailing) = x.shape[:axis], x.shape[axis:]
    blocks = x.reshape(*leading, height // 2, 2, width // 2, -1).swapaxes(axis + 1, axis + 2)
    return blocks.reshape(*leading, height // 2, width // 2, 4 * channels, *trailing)


def compute_weighted_sum(terms: Iterable[Array], weights: Iterable[Any]) -> Array:
    """Return the unrolled sum of `terms` times `weights`, which XLA fuses with its consumers."""
    summands = [term * weight for term, weight in zip(terms, weights, strict=True)]
    if len(summands) >= ACCUMULATOR_COUNT**2:  # shortens the chain of dependent additions
        summands = [reduce(operator.add, summands[i::ACCUMULATOR_COUNT]) for i in range(ACCUMULATOR_COUNT)]
    return reduce(operator.add, summands)


def compute_depthwise_kernel_gradient(taps: list[Array], cotangent: Array) -> Array:
    """Return [taps, C]. A fused loop first adds the images, since XLA would copy a tap to reduce it."""
    chunk_count = loops.find_largest_divisor(len(cotangent), MAX_FUSED_IMAGES)
    sums = (
        compute_weighted_sum(jnp.split(tap, chunk_count), jnp.split(cotangent, chunk_count)) for tap in taps
    )
    return jnp.stack([materialize_arrays(partial_sum).sum((0, 1, 2)) for partial_sum in sums])


def dilate_cotangent(
    cotangent: Array, input_shape: tuple[int, ...], size: int, stride: int, padding: int
) -> Array:
    """Insert zeros, so that a stride-1 convolution with the flipped kernel has `input_shape`."""
    spatial_padding = [
        (size - 1 - padding, input_length + padding - 1 - (output_length - 1) * stride, stride - 1)
        for input_length, output_length in zip(input_shape[1:3], cotangent.shape[1:3], strict=True)
    ]
    return lax.pad(cotangent, jnp.zeros((), cotangent.dtype), [(0, 0, 0), *spatial_padding, (0, 0, 0)])


def compute_kernel_gradient(x: Array, kernel: Array, cotangent: Array, stride: int, padding: int) -> Array:
    """Return patchesᵀ times `cotangent`, accumulated one image at a time."""
    batch_size, height, width, channels = x.shape
    pixel_indices = np.pad(np.arange(height * width).reshape(height, width), padding, constant_values=-1)
    patch_indices = sliding_window_view(pixel_indices, kernel.shape[:2])[::stride, ::stride].ravel()
    gather_indices = patch_indices.clip(0).astype(np.uint32)
    inside_mask = (patch_indices >= 0).astype(x.dtype)[:, None]

    def add_image(index: Array, total: Array) -> Array:
        pixels = (
            x.reshape(-1, channels).at[index * height * width + gather_indices].get(mode="promise_in_bounds")
        )
        patches = materialize_arrays(pixels * inside_mask).reshape(-1, len(total))
        return total + sum_outer_products(patches, cotangent[index])[0]

    zeros = jnp.zeros_like(kernel).reshape(-1, kernel.shape[-1])
    return loops.run_loop(batch_size, add_image, zeros).reshape(kernel.shape)


def compute_unrolled_kernel_gradient(x: Array, kernel: Array, cotangent: Array, padding: int) -> Array:
    """Return the gradient of a stride-1 `kernel` small enough to stay in registers, by a native loop."""
    size, _, channels, filters = kernel.shape
    batch_size, row_count, column_count, _ = cotangent.shape
    unroll_factor = ELEMENTS_PER_ITERATION // filters  # adjacent pixels
    extra_columns = -column_count % unroll_factor
    x = jnp.pad(x, ((0, 0), (padding, padding), (padding, padding + extra_columns), (0, 0)))
    cotangent = jnp.pad(cotangent, ((0, 0), (0, 0), (0, extra_columns), (0, 0)))
    height, slice_length = x.shape[1], (unroll_factor + size - 1) * channels

    def compute_terms(row: Array, block: Array, x: Array, cotangent: Array) -> list[Array]:
        """Return one block of pixels' contribution to each kernel row, [size * channels, filters]."""
        top, left = row // row_count * height + row % row_count, block * (unroll_factor * channels)
        lines = (lax.dynamic_slice(x, (top + i, left), (1, slice_length))[0] for i in range(size))
        windows = (
            [line[n * channels :][: size * channels, None] for n in range(unroll_factor)] for line in lines
        )
        return [compute_weighted_sum(inputs, cotangent[row, block]) for inputs in windows]

    blocks = cotangent.reshape(batch_size * row_count, -1, unroll_factor, filters)
    input_rows = x.reshape(batch_size * height, -1)
    sums = loops.sum_natively(len(blocks), blocks.shape[1], compute_terms, input_rows, blocks)
    return sums.reshape(kernel.shape)


def sum_outer_products(x: Array, y: Array, group_count: int = 1) -> Array:
    """Return xᵀy [groups, M, N] for each group of rows of `x` [..., M] and `y` [..., N].

    A small result is summed over blocks of rows, which fit a core's cache and run on every core.
    """
    row_count, shape = math.prod(x.shape[:-1]) // group_count, (x.shape[-1], y.shape[-1])
    max_block_count = row_count // BLOCK_ROW_COUNT if math.prod(shape) <= MAX_BLOCKED_OUTPUT_SIZE else 1
    block_count = loops.find_largest_divisor(row_count, max_block_count)
    x, y = (array.reshape(group_count * block_count, row_count // block_count, -1) for array in (x, y))
    x, y = materialize_arrays((x, y))  # the matmul is slower when fused with adjacent operations
    return (
        materialize_arrays(jnp.einsum("brm,brn->bmn", x, y)).reshape(group_count, block_count, *shape).sum(1)
    )


def compute_stride_2_input_gradient(cotangent: Array, kernel: Array, input_shape: tuple[int, ...]) -> Array:
    """Return the input gradient of a 3 × 3 convolution with stride 2 and padding 1.

    One matmul gives each output's contributions to its nine inputs, without the zeros of a dilated
    convolution. An even row or column receives one central contribution, and an odd one two outer ones.
    """
    batch_size, rows, columns, filters = cotangent.shape
    channels, zero = input_shape[-1], jnp.zeros((), kernel.dtype)

    def compute_image_gradient(image: Array) -> Array:
        terms = (image.reshape(-1, filters) @ kernel.reshape(-1, filters).T).reshape(rows, columns, 3, -1)
        from_right = lax.pad(
            terms[..., :channels], zero, [(0, 0, 0), (-1, 1, 0), (0, 0, 0), (channels, 0, 0)]
        )
        top, middle, bottom = jnp.unstack(terms[..., channels:] + from_right, axis=2)
        return jnp.stack([middle, bottom + lax.pad(top, zero, [(-1, 1, 0), (0, 0, 0), (0, 0, 0)])], 1)

    gradient = lax.map(compute_image_gradient, cotangent).reshape(batch_size, 2 * rows, 2 * columns, -1)
    return gradient[:, : input_shape[1], : input_shape[2]]
