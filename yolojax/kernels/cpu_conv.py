"""Selects the CPU algorithm for a dense or depthwise convolution and its gradients, by shape."""

import math
from functools import partial

import jax
from jax import Array

from yolojax.kernels import direct, reference, taps, winograd
from yolojax.kernels.fusion import HAS_NATIVE_LOOPS, materialize_arrays

# Below these channel counts, Winograd's transforms cost more than they save.
MIN_WINOGRAD_CHANNELS, MIN_WINOGRAD_GRADIENT_CHANNELS = 48, 16
# Up to these pixel counts, reading the transformed kernel costs more than the matmuls, so tiles are 2 × 2.
MAX_SMALL_TILE_PIXELS, MAX_PREPARED_SMALL_TILE_PIXELS = 800, 256
MIN_VECTOR_OUTPUT_CHANNELS, MIN_VECTOR_INPUT_CHANNELS = 16, 8  # fewer are vectorised along columns instead
MAX_UNROLLED_TERMS, MAX_UNROLLED_POINTWISE_TERMS = 72, 8  # inputs per output
REGISTER_GRADIENT_FILTER_COUNTS = (16, 32)  # one or two vectors
SPLIT_MATMUL_PIXEL_COUNTS, SPLIT_MATMUL_KERNEL_SIZES = range(256, 512, 2), range(2048, 1 << 15)
MIN_PATCH_MATMUL_KERNEL_SIZE = 1 << 20  # XLA's own convolution slows down once its kernel exceeds the caches
MIN_STACKED_CHANNELS, MAX_STACKED_PIXELS = 96, 1024  # XLA divides so few output pixels poorly between cores
MAX_NATIVE_LOOP_CORES = 4  # a native loop uses one core, so with more XLA's parallel loops are preferred


def is_depthwise(x: Array, kernel: Array) -> bool:
    return kernel.shape[2:] == (1, x.shape[-1])


def prepare_kernel(
    kernel: Array, stride: int, padding: int, pixel_count: int
) -> Array | winograd.PreparedKernel:
    if not _should_use_winograd(kernel, stride, padding, MIN_WINOGRAD_CHANNELS):
        return kernel
    tile_size = 2 if pixel_count <= MAX_PREPARED_SMALL_TILE_PIXELS else 4
    # With each filter's weights contiguous, the matmul reads them faster from memory.
    return winograd.PreparedKernel(winograd.transform_kernel(kernel.mT, tile_size))


@partial(jax.custom_vjp, nondiff_argnums=(2, 3))
def conv(x: Array, kernel: Array, stride: int, padding: int) -> Array:
    """Convolve `x` [B, H, W, in] with `kernel` [size, size, in, out], or [size, size, 1, in] if depthwise."""
    if is_depthwise(x, kernel):
        return direct.conv_depthwise(_extract_taps(x, kernel, stride, padding), kernel)
    if _should_unroll(kernel):
        return direct.conv_unrolled(_extract_taps(x, kernel, stride, padding), kernel)
    if _is_pointwise(kernel, stride, padding):
        return (direct.conv_pointwise_split if _should_split_matmul(x, kernel) else direct.conv_pointwise)(
            x, kernel
        )
    if _should_use_space_to_depth(x, kernel, stride, padding):
        x, kernel = materialize_arrays(
            (direct.space_to_depth(x, axis=1), direct.space_to_depth(kernel, axis=0))
        )
        return conv(x, kernel, 1, padding // 2)
    if _should_use_winograd(kernel, stride, padding, MIN_WINOGRAD_CHANNELS):
        return winograd.conv(x, winograd.transform_kernel(kernel, _select_tile_size(x)))
    if kernel.size >= MIN_PATCH_MATMUL_KERNEL_SIZE:
        return direct.conv_patches(_extract_taps(x, kernel, stride, padding), kernel)
    if x.shape[-1] >= MIN_STACKED_CHANNELS and math.prod(x.shape[:-1]) <= MAX_STACKED_PIXELS * stride**2:
        return direct.conv_stacked(_extract_taps(x, kernel, stride, padding), kernel)
    return reference.conv(x, kernel, stride, padding)


def _conv_forward(x: Array, kernel: Array, stride: int, padding: int) -> tuple[Array, tuple[Array, Array]]:
    x = materialize_arrays(x)  # otherwise XLA computes and stores `x` once for each shape that it is used in
    return conv(x, kernel, stride, padding), (x, kernel)


def _conv_backward(
    stride: int, padding: int, residuals: tuple[Array, Array], cotangent: Array
) -> tuple[Array, Array]:
    # Without the outer barrier XLA defers the kernel gradient, which keeps `x` and `cotangent` live.
    return materialize_arrays(_compute_gradients(*residuals, materialize_arrays(cotangent), stride, padding))


conv.defvjp(_conv_forward, _conv_backward)


def _compute_gradients(
    x: Array, kernel: Array, cotangent: Array, stride: int, padding: int
) -> tuple[Array, Array]:
    """Return the gradients with respect to `x` and `kernel`."""
    if is_depthwise(x, kernel):
        dilated = direct.dilate_cotangent(cotangent, x.shape, len(kernel), stride, padding)
        x, dilated = materialize_arrays((x, dilated))
        input_taps = taps.extract_channel_taps(x, len(kernel), stride, padding)
        kernel_gradient = direct.compute_depthwise_kernel_gradient(input_taps, cotangent)
        return conv(dilated, kernel[::-1, ::-1], 1, 0), kernel_gradient.reshape(kernel.shape)
    if _is_pointwise(kernel, stride, padding):
        return direct.conv_pointwise(cotangent, kernel.mT), direct.sum_outer_products(x, cotangent)[None]
    if _should_use_winograd(kernel, stride, padding, MIN_WINOGRAD_GRADIENT_CHANNELS):
        return winograd.compute_gradients(x, kernel, cotangent, _select_tile_size(x))
    if (len(kernel), stride, padding) == (3, 2, 1):
        x_gradient = direct.compute_stride_2_input_gradient(cotangent, kernel, x.shape)
    else:
        (x_gradient,) = jax.vjp(lambda x: reference.conv(x, kernel, stride, padding), x)[1](cotangent)
    fits_registers = (
        stride == 1 and _should_unroll(kernel) and kernel.shape[-1] in REGISTER_GRADIENT_FILTER_COUNTS
    )
    if fits_registers and _should_use_native_loops():
        return x_gradient, direct.compute_unrolled_kernel_gradient(x, kernel, cotangent, padding)
    return x_gradient, direct.compute_kernel_gradient(x, kernel, cotangent, stride, padding)


def _extract_taps(x: Array, kernel: Array, stride: int, padding: int) -> list[Array]:
    if kernel.shape[-1] < MIN_VECTOR_OUTPUT_CHANNELS or x.shape[-1] < MIN_VECTOR_INPUT_CHANNELS:
        return taps.extract_column_taps(x, len(kernel), stride, padding)
    x = x if is_depthwise(x, kernel) else materialize_arrays(x)  # otherwise recomputed for each filter
    return taps.extract_channel_taps(x, len(kernel), stride, padding)


def _is_pointwise(kernel: Array, stride: int, padding: int) -> bool:
    return (len(kernel), stride, padding) == (1, 1, 0)


def _should_unroll(kernel: Array) -> bool:
    return math.prod(kernel.shape[:-1]) <= (
        MAX_UNROLLED_TERMS if len(kernel) > 1 else MAX_UNROLLED_POINTWISE_TERMS
    )


def _should_use_space_to_depth(x: Array, kernel: Array, stride: int, padding: int) -> bool:
    """XLA's convolution loops over the input channels innermost, so it is slow with few of them."""
    is_aligned = stride == 2 and not any(length % 2 for length in (len(kernel), padding, *x.shape[1:3]))
    return is_aligned and x.shape[-1] < MIN_VECTOR_INPUT_CHANNELS


def _should_split_matmul(x: Array, kernel: Array) -> bool:
    """XLA runs the matmul of so few pixels on one core, although two are faster for these kernel sizes."""
    return math.prod(x.shape[:-1]) in SPLIT_MATMUL_PIXEL_COUNTS and kernel.size in SPLIT_MATMUL_KERNEL_SIZES


def _should_use_winograd(kernel: Array, stride: int, padding: int, min_channels: int) -> bool:
    has_precision = kernel.dtype.itemsize >= 4  # the transforms amplify rounding errors
    return (
        has_precision
        and (len(kernel), stride, padding) == (3, 1, 1)
        and min(kernel.shape[2:]) >= min_channels
    )


def _should_use_native_loops() -> bool:
    from yolojax.runtime.threads import CPU_COUNT  # deferred, so that NMS alone does not import OpenCV

    return HAS_NATIVE_LOOPS and CPU_COUNT <= MAX_NATIVE_LOOP_CORES


def _select_tile_size(x: Array) -> int:
    return 2 if math.prod(x.shape[:-1]) <= MAX_SMALL_TILE_PIXELS else 4
