"""The network's operations on feature maps [B, H, W, C]. It selects an implementation by backend.

With `fast=False`, and on a TPU, every operation is XLA's own. So are a GPU's convolutions.
"""

from collections.abc import Callable
from functools import partial

import jax
import jax.numpy as jnp
from jax import Array

from yolojax.kernels import batch_norm, cpu_conv, mish, pooling, reference, winograd
from yolojax.kernels.fusion import HAS_NATIVE_LOOPS
from yolojax.layers import LEAKY_SLOPE, Activation, MaxPool

MAX_SEQUENTIAL_NMS_CANDIDATES = 1024
MIN_OBJECTNESS_FILTER_CLASSES = 16
MAX_PACKED_SIZE = 1 << 15

_ACTIVATIONS: dict[Activation, Callable[[Array], Array]] = {
    "linear": lambda x: x,
    "leaky": lambda x: jnp.where(x > 0, x, LEAKY_SLOPE * x),
    "mish": reference.mish,
    "swish": jax.nn.swish,
    "logistic": jax.nn.sigmoid,
    "relu": jax.nn.relu,
    "relu6": jax.nn.relu6,
}

type Kernel = Array | winograd.PreparedKernel


def conv(x: Array, kernel: Kernel, stride: int, padding: int, groups: int = 1, *, fast: bool = True) -> Array:
    """Convolve `x` with `kernel` [size, size, in / groups, out], after zero-padding each side."""
    if isinstance(kernel, winograd.PreparedKernel):
        return winograd.conv(x, kernel.transformed, "poi")
    if _should_use_cpu_paths(fast) and (groups == 1 or cpu_conv.is_depthwise(x, kernel)):
        return cpu_conv.conv(x, kernel, stride, padding)
    return reference.conv(x, kernel, stride, padding, groups)


def prepare_kernel(kernel: Kernel, stride: int, padding: int, groups: int, pixel_count: int) -> Kernel:
    """Apply in advance any transform that `conv` would apply to `kernel`, for outputs of `pixel_count`."""
    if _should_use_cpu_paths() and groups == 1 and not isinstance(kernel, winograd.PreparedKernel):
        return cpu_conv.prepare_kernel(kernel, stride, padding, pixel_count)
    return kernel


def max_pool(x: Array, pool: MaxPool, *, fast: bool = True) -> Array:
    if _should_use_custom_gradients(fast) and pool.stride == 1:
        return pooling.max_pool_stride_1(x, pool.size, pool.padding)
    if _should_use_custom_gradients(fast) and _is_2x2_pool(pool, x):
        return pooling.max_pool_2x2(x)
    return reference.max_pool(x, pool.size, pool.stride, pool.padding)


def activate(x: Array, name: Activation, *, fast: bool = True) -> Array:
    return mish.mish(x) if name == "mish" and _should_use_custom_gradients(fast) else _ACTIVATIONS[name](x)


def normalize_batch(
    x: Array,
    scale: Array,
    bias: Array,
    epsilon: float,
    activation: Activation,
    axis_name: str | None,
    pool: MaxPool | None = None,
    *,
    fast: bool = True,
) -> tuple[Array, Array, Array]:
    """Apply batch norm over all devices of `axis_name`, `activation` and `pool`.

    Returns the output, and the batch's mean [C] and variance [C].
    """
    apply_activation = partial(activate, name=activation, fast=fast)
    is_pool_fused = _should_use_custom_gradients(fast) and pool is not None and _is_2x2_pool(pool, x)
    if _should_use_custom_gradients(fast):
        options = batch_norm.Options(epsilon, apply_activation, axis_name, is_pool_fused)
        y, mean, var = batch_norm.normalize_batch(options, x, scale, bias)
    else:
        mean, var = reference.compute_moments(x, axis_name)
        y = apply_activation(reference.normalize(x, mean, var, scale, bias, epsilon))
    return max_pool(y, pool, fast=fast) if pool and not is_pool_fused else y, mean, var


def has_cheap_dynamic_loops() -> bool:
    """Return False on an accelerator, which synchronises with the host in each data-dependent iteration."""
    return _should_use_cpu_paths()


def should_filter_by_objectness(class_count: int) -> bool:
    """Return whether objectness pre-filtering saves more than its branch for each image costs."""
    return _should_use_cpu_paths() and class_count >= MIN_OBJECTNESS_FILTER_CLASSES


def should_use_sequential_nms(candidate_count: int) -> bool:
    """Return whether sequential NMS is faster. Its cost is kept boxes times `candidate_count`."""
    return _should_use_cpu_paths() and HAS_NATIVE_LOOPS and candidate_count <= MAX_SEQUENTIAL_NMS_CANDIDATES


def get_max_packed_size() -> int:
    """Return the element count up to which weights are packed. A GPU would launch a copy for each."""
    return MAX_PACKED_SIZE if _should_use_cpu_paths() else 0


def _is_2x2_pool(pool: MaxPool, x: Array) -> bool:
    return pool.size == pool.stride == 2 and pool.padding < 2 and x.shape[1] % 2 == x.shape[2] % 2 == 0


def _should_use_custom_gradients(fast: bool) -> bool:
    """For batch norm, Mish and pools. They about halve the temporary memory of a YOLOv4 step on a GPU."""
    return fast and jax.default_backend() in ("cpu", "gpu")


def _should_use_cpu_paths(fast: bool = True) -> bool:
    return fast and jax.default_backend() == "cpu"
