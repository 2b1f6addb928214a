"""The graph interpreter: pure `init` and `apply` functions, built on Flax."""

import itertools
import math
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, assert_never

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import Array, lax
from jax.typing import DTypeLike
from msgspec.structs import replace

from yolojax.graph import Graph, Shape, compute_output_shapes, compute_variable_shapes, get_layer_name
from yolojax.kernels import dispatch, reference
from yolojax.kernels.reorg import compute_reorg_steps
from yolojax.layers import (
    Activation,
    AnchorFree,
    AvgPool,
    BatchNorm,
    Conv,
    Crop,
    CustomOutput,
    Dense,
    Dropout,
    Grid,
    Local,
    LocalAvgPool,
    MaxPool,
    ModuleOutput,
    Multiply,
    Reorg,
    Route,
    Shortcut,
    Softmax,
    Upsample,
    Weighted,
    Yolo,
)
from yolojax.structs import Variables


def init(graph: Graph, key: Array) -> Variables:
    """Return random `params` and initial `batch_stats`, keyed by layer name."""
    return {"batch_stats": {}, **_Initializer(graph, parent=None).init(key)}


def apply(
    graph: Graph,
    variables: Variables,
    images: Array,
    *,
    layers: Sequence[int] | None = None,
    dtype: DTypeLike | None = None,
    fast: bool = True,
) -> tuple[Array, ...]:
    """Run the network on RGB images [B, H, W, C] in [0, 1].

    Returns each head's input, [B, rows, columns, channels], or the outputs of the layers whose indices are
    in `layers`. `dtype` is the compute type, by default that of `images`. `fast=False` uses only XLA's own
    operations, which forward-mode differentiation requires.
    """
    return _Network(graph, _Mode(dtype=dtype, fast=fast), parent=None).bind(variables)(images, layers)


def prepare(graph: Graph, variables: Variables) -> Variables:
    """Return inference-only variables with which `apply` is faster on this backend."""
    params = dict(variables["params"])
    for index, (layer, shape) in enumerate(zip(graph.layers, compute_output_shapes(graph), strict=True)):
        if isinstance(layer, Conv) and layer.dilation == 1:
            arrays = params[get_layer_name(index)]
            kernel = dispatch.prepare_kernel(
                arrays["kernel"], layer.stride, layer.padding, layer.groups, shape.height * shape.width
            )
            params[get_layer_name(index)] = arrays | {"kernel": kernel}
    return variables | {"params": params}


def apply_training(
    graph: Graph,
    variables: Variables,
    images: Array,
    key: Array | None,
    *,
    axis_name: str | None = None,
    dtype: DTypeLike | None = None,
    fast: bool = True,
    frozen_statistics: Collection[str] = (),
) -> tuple[tuple[Array, ...], dict[str, dict[str, Array]]]:
    """Run `apply` with dropout enabled, and with batch norm using the batch's own mean and variance.

    Also returns those statistics, in the form of `batch_stats`, for the caller to average. They span all
    devices of `axis_name`. The layers named in `frozen_statistics` use their stored ones, and return none.
    """
    network = _Network(graph, _Mode(True, axis_name, dtype, fast, frozenset(frozen_statistics)), parent=None)
    rngs = {} if key is None else {"dropout": key}
    outputs, updated = network.apply(variables, images, rngs=rngs, mutable="batch_stats")
    batch_stats = updated.get("batch_stats", {})
    return outputs, {name: stats for name, stats in batch_stats.items() if name not in frozen_statistics}


class Network(nn.Module):
    """`graph` as a Linen module, for use inside another. Its variables are those of `init`.

    In training, its `batch_stats` are a moving average with `momentum`, as in `flax.linen.BatchNorm`.
    """

    graph: Graph
    momentum: float = 0.9
    axis_name: str | None = None

    def __call__(self, images: Array, train: bool = False) -> tuple[Array, ...]:
        if self.is_initializing():
            self._put_variables(init(self.graph, self.make_rng("params")))
        variables: Variables = {
            kind: dict(self.variables.get(kind, {})) for kind in ("params", "batch_stats")
        }
        if not train or self.is_initializing():
            return apply(self.graph, variables, images)
        key = self.make_rng("dropout") if self.has_rng("dropout") else None
        outputs, batch_stats = apply_training(self.graph, variables, images, key, axis_name=self.axis_name)
        averages = optax.incremental_update(batch_stats, variables["batch_stats"], 1 - self.momentum)
        self._put_variables({"batch_stats": averages})
        return outputs

    def _put_variables(self, variables: Variables) -> None:
        for collection, layers in variables.items():
            for name, arrays in layers.items():
                self.put_variable(collection, name, arrays)


@dataclass(frozen=True)
class _Mode:
    training: bool = False
    axis_name: str | None = None
    dtype: DTypeLike | None = None
    fast: bool = True
    frozen_statistics: frozenset[str] = frozenset()


class _Initializer(nn.Module):
    """Creates a network's variables without running it, which would compile every operation."""

    graph: Graph

    @nn.compact
    def __call__(self) -> None:
        for index, shapes in compute_variable_shapes(self.graph).items():
            layer, name = self.graph.layers[index], get_layer_name(index)
            if isinstance(layer, ModuleOutput):
                variables = layer.code.value.init(self.make_rng("params"))
                for collection in shapes:
                    self.put_variable(collection, name, variables.get(collection, {}))
            else:
                _Weights(shapes, name=name).get_variables()


class _Network(nn.Module):
    graph: Graph
    mode: _Mode

    @nn.compact
    def __call__(self, images: Array, output_indices: Sequence[int] | None = None) -> tuple[Array, ...]:
        if images.ndim != 4 or images.shape[-1] != self.graph.channels or images.dtype.kind in "ui":
            raise ValueError(
                f"images must be floats in [0, 1] of shape [B, H, W, {self.graph.channels}], "
                f"got {images.dtype} {images.shape}"
            )
        shapes = compute_variable_shapes(replace(self.graph, height=images.shape[1], width=images.shape[2]))
        x, fast = self.normalize_input(images), self.mode.fast
        outputs: list[Array] = []
        feature_maps: list[Array] = []  # of a user's module
        layer_indices = range(len(self.graph.layers))
        output_indices = (
            list(self.graph.heads)
            if output_indices is None
            else [layer_indices[index] for index in output_indices]
        )
        fused_pools = {
            index: pool
            for index, pool in _find_fused_pools(self.graph).items()
            if index not in output_indices
        }
        for index, layer in enumerate(self.graph.layers):
            match layer:
                case Conv() | Dense() | Local() | BatchNorm():
                    x = _WeightedLayer(
                        shapes[index],
                        layer,
                        fused_pools.get(index),
                        self.graph.batch_norm_epsilon,
                        self.mode,
                        name=get_layer_name(index),
                    )(x)
                case MaxPool():
                    x = x if index - 1 in fused_pools else dispatch.max_pool(x, layer, fast=fast)
                case LocalAvgPool():
                    x = reference.average_pool(x, layer.size, layer.stride, layer.padding)
                case Multiply():
                    x = dispatch.activate(x * outputs[layer.sources[0]], layer.activation, fast=fast)
                case Reorg():
                    x = _apply_reorg(x, layer)
                case ModuleOutput():
                    feature_maps = feature_maps if layer.level else self.apply_module(x, layer, index)
                    x = feature_maps[layer.level]
                case AvgPool():
                    x = x.mean((1, 2), keepdims=True)
                case Route():
                    sources = [jnp.split(outputs[i], layer.groups, -1)[layer.group] for i in layer.sources]
                    if index in fused_pools:
                        sources = [
                            dispatch.max_pool(source, fused_pools[index], fast=fast) for source in sources
                        ]
                    x = jnp.concatenate(sources, -1)
                case Shortcut():
                    x = sum((_resize_channels(outputs[i], x.shape[-1]) for i in layer.sources), start=x)
                    x = dispatch.activate(x, layer.activation, fast=fast)
                case Upsample():
                    x = x.repeat(layer.stride, 1).repeat(layer.stride, 2) * layer.scale
                case Dropout():
                    x = self.apply_dropout(x, layer.rate) if self.mode.training else x
                case Crop():
                    top, left = (x.shape[1] - layer.height) // 2, (x.shape[2] - layer.width) // 2
                    x = x[:, top : top + layer.height, left : left + layer.width]
                    x = 2 * x - 1 if layer.rescale else x
                case Yolo() | AnchorFree() | Grid() | Softmax() | CustomOutput():
                    pass
                case _:
                    assert_never(layer)
            outputs.append(x)
        return tuple(outputs[index] for index in output_indices)

    def normalize_input(self, images: Array) -> Array:
        """Apply the graph's mean and standard deviation, then cast to the compute type."""
        graph, dtype = self.graph, self.mode.dtype
        if not graph.normalizes_input:
            return jnp.asarray(images, dtype)
        for name, values in (("input_mean", graph.input_mean), ("input_std", graph.input_std)):
            if len(values) not in (1, graph.channels):
                raise ValueError(
                    f"`{name}` must have 1 value or one per channel ({graph.channels}), got {len(values)}"
                )
        images = jnp.asarray(images)
        normalized = (images - np.float32(graph.input_mean)) / np.float32(graph.input_std)
        return normalized.astype(dtype or images.dtype)

    def apply_module(self, images: Array, layer: ModuleOutput, index: int) -> list[Array]:
        name, axis_name, key = get_layer_name(index), self.mode.axis_name, None
        variables: dict[str, Any] = {
            kind: self.get_variable(kind, name, {}) for kind in ("params", "batch_stats")
        }
        if self.mode.training and name not in self.mode.frozen_statistics:
            key = jax.random.fold_in(self.make_rng("dropout"), lax.axis_index(axis_name) if axis_name else 0)
        feature_maps, batch_stats = layer.code.value.apply(variables, images, key, axis_name)
        if key is not None and batch_stats:
            self.put_variable("batch_stats", name, dict(batch_stats))
        return [feature_map.astype(images.dtype) for feature_map in feature_maps]

    def apply_dropout(self, x: Array, rate: float) -> Array:
        """Key each image's mask by its row in the global batch, independently of the device count."""
        axis_name, key = self.mode.axis_name, self.make_rng("dropout")
        rows = jnp.arange(len(x)) + (len(x) * lax.axis_index(axis_name) if axis_name else 0)
        sample_mask = jax.vmap(
            lambda row: jax.random.bernoulli(jax.random.fold_in(key, row), 1 - rate, x.shape[1:])
        )
        return jnp.where(sample_mask(rows), x / (1 - rate), 0)


class _Weights(nn.Module):
    """One layer's variables."""

    shapes: Mapping[str, Mapping[str, tuple[int, ...]]]

    @nn.compact
    def get_variables(self) -> dict[str, nn.Variable]:
        # `self.param` would trace each initialiser again on every call, only to check its shape.
        return {
            name: self.variable(collection, name, self.initialize_array, name, shape)
            for collection, shapes in self.shapes.items()
            for name, shape in shapes.items()
        }

    def initialize_array(self, name: str, shape: tuple[int, ...]) -> Array:
        if name == "kernel":
            return _initialize_kernel(self.make_rng("params"), shape)
        return jax.device_put(np.full(shape, name in ("scale", "var"), np.float32))


class _WeightedLayer(_Weights):
    """A linear map, then batch norm or a bias, then the activation and any pool."""

    layer: Weighted
    pool: MaxPool | None
    epsilon: float
    mode: _Mode

    def __call__(self, x: Array) -> Array:
        activation: Activation = getattr(self.layer, "activation", "linear")
        fast, arrays = self.mode.fast, self.get_variables()
        for name, shape in self.shapes["params"].items():
            if (actual_shape := arrays[name].value.shape) != shape:
                raise ValueError(f"{self.name} needs a {name} of shape {shape}, got {actual_shape}")
        x = self.apply_linear(x, arrays["kernel"].value.astype(x.dtype)) if "kernel" in arrays else x
        bias = arrays["bias"].value
        if "batch_stats" in self.shapes:
            scale, mean, var = arrays["scale"].value, arrays["mean"], arrays["var"]
            if self.mode.training and self.name not in self.mode.frozen_statistics:
                x, mean.value, var.value = dispatch.normalize_batch(
                    x, scale, bias, self.epsilon, activation, self.mode.axis_name, self.pool, fast=fast
                )
                return x
            x = reference.normalize(x, mean.value, var.value, scale, bias, self.epsilon)
        else:
            x += bias.astype(x.dtype)
        x = dispatch.activate(x, activation, fast=fast)
        return dispatch.max_pool(x, self.pool, fast=fast) if self.pool else x

    def apply_linear(self, x: Array, kernel: Array) -> Array:
        layer = self.layer
        assert not isinstance(layer, BatchNorm)
        match layer:
            case Conv() if layer.dilation > 1:
                return reference.conv(x, kernel, layer.stride, layer.padding, layer.groups, layer.dilation)
            case Conv():
                return dispatch.conv(
                    x, kernel, layer.stride, layer.padding, layer.groups, fast=self.mode.fast
                )
            case Dense():
                return (x.transpose(0, 3, 1, 2).reshape(x.shape[0], -1) @ kernel)[:, None, None]
            case Local():
                patches = lax.conv_general_dilated_patches(
                    x,
                    (layer.size,) * 2,
                    (layer.stride,) * 2,
                    [(layer.padding,) * 2] * 2,
                    dimension_numbers=("NHWC", "HWIO", "NHWC"),
                )  # [B, rows, columns, in * kh * kw]
                return jnp.einsum("brci,rcio->brco", patches, kernel.reshape(*patches.shape[1:], -1))


def _find_fused_pools(graph: Graph) -> dict[int, MaxPool]:
    """Return the pools to fuse into the previous layer, by its index. That layer has no other consumer."""
    source_indices = {source for layer in graph.layers for source in getattr(layer, "sources", ())}
    return {
        index: pool
        for index, (layer, pool) in enumerate(itertools.pairwise(graph.layers))
        if isinstance(layer, Conv | Route) and isinstance(pool, MaxPool) and index not in source_indices
    }


def _initialize_kernel(key: Array, shape: tuple[int, ...]) -> Array:
    """Sample He initialisation, which preserves the activations' variance without batch norm."""
    fan_in = shape[1] if len(shape) == 3 else math.prod(shape[:-1])  # a local kernel's first axis is position
    bound, size = math.sqrt(6 / fan_in), math.prod(shape)
    # Each distinct sample size compiles separately, so sizes are rounded up to a power of 2.
    samples = jax.random.uniform(key, (max(1 << size.bit_length(), 1 << 18),), jnp.float32, -bound, bound)
    return samples[:size].reshape(shape)


def _apply_reorg(x: Array, layer: Reorg) -> Array:
    batch_size, height, width, _ = x.shape
    shape, axes = compute_reorg_steps(layer, Shape(*x.shape[1:]))
    x = x.transpose(0, 3, 1, 2).reshape(batch_size, *shape).transpose(0, *(1 + axis for axis in axes))
    return x.reshape(batch_size, -1, height // layer.stride, width // layer.stride).transpose(0, 2, 3, 1)


def _resize_channels(x: Array, channels: int) -> Array:
    """Truncate or zero-pad the last axis to `channels`."""
    return lax.pad(x, jnp.zeros((), x.dtype), [(0, 0, 0)] * 3 + [(0, channels - x.shape[-1], 0)])
