"""A user's Linen or NNX module as a backbone."""

import inspect
import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from typing import Any

import flax.linen as nn
import jax
import numpy as np
from flax import nnx, traverse_util

from yolojax.errors import UserError
from yolojax.layers import ModuleOutput
from yolojax.structs import Array
from yolojax.user_code import UserCode
from yolojax.zoo.backbones import Backbone

type FlatVariables = dict[str, dict[str, Array]]  # `params` or `batch_stats` -> dotted path -> array


class FlaxModule(ABC):
    """Runs `module` as a pure function of flat variables.

    In training, each batch norm spans all devices of `axis_name` and has a momentum of 0. It then returns
    the batch's own statistics, which the trainer averages as it does the weights.
    """

    def __init__(self, module: Any, input_shape: tuple[int, ...]) -> None:
        self._module, self._input_shape = module, input_shape
        self._mode_parameters = {"train", "training"} & inspect.signature(module.__call__).parameters.keys()

    @cached_property
    def abstract_variables(self) -> FlatVariables:
        return jax.eval_shape(lambda: self.init(jax.random.key(0)))

    @property
    def shapes(self) -> tuple[tuple[str, str, tuple[int, ...]], ...]:
        """The collection, path and shape of each variable."""
        variables = self.abstract_variables.items()
        return tuple(
            (name, path, array.shape) for name, arrays in variables for path, array in arrays.items()
        )

    @abstractmethod
    def init(self, key: Array) -> FlatVariables: ...

    @abstractmethod
    def apply(
        self, variables: FlatVariables, images: Array, key: Array | None = None, axis_name: str | None = None
    ) -> tuple[Sequence[Array], Mapping[str, Array]]:
        """Return the feature maps and `batch_stats`. A dropout `key` selects training mode."""

    def _get_mode_arguments(self, key: Array | None) -> dict[str, bool]:
        return dict.fromkeys(self._mode_parameters, key is not None)


class _LinenModule(FlaxModule):
    def init(self, key: Array) -> FlatVariables:
        images = np.zeros(self._input_shape, np.float32)
        variables = jax.jit(lambda key: self._module.init(key, images, **self._get_mode_arguments(None)))(key)
        if unsupported := variables.keys() - {"params", "batch_stats"}:
            raise UserError(f"a Linen backbone may have only params and batch_stats, got {min(unsupported)}")
        return {name: traverse_util.flatten_dict(tree, sep=".") for name, tree in variables.items()}

    def apply(
        self, variables: FlatVariables, images: Array, key: Array | None = None, axis_name: str | None = None
    ) -> tuple[Sequence[Array], Mapping[str, Array]]:
        def configure_batch_norm(call: Callable[..., Any], args: Any, kwargs: Any, context: Any) -> Any:
            if isinstance(context.module, nn.BatchNorm):  # a bound copy, which is frozen
                vars(context.module).update(momentum=0.0, axis_name=axis_name)
            return call(*args, **kwargs)

        with nn.intercept_methods(configure_batch_norm):
            outputs, updated = self._module.apply(
                {name: traverse_util.unflatten_dict(arrays, sep=".") for name, arrays in variables.items()},
                images,
                rngs={} if key is None else {"dropout": key},
                mutable="batch_stats",
                **self._get_mode_arguments(key),
            )
        return _list_feature_maps(outputs), traverse_util.flatten_dict(
            updated.get("batch_stats", {}), sep="."
        )


class _NnxModule(FlaxModule):
    def __init__(self, module: Any, input_shape: tuple[int, ...]) -> None:
        super().__init__(nnx.clone(module), input_shape)

    def init(self, key: Array) -> FlatVariables:
        """Return the module's own weights, which may be pretrained."""
        return {
            name: {path: variable[...] for path, variable in variables.items()}
            for name, variables in _get_nnx_variables(self._module).items()
        }

    def apply(
        self, variables: FlatVariables, images: Array, key: Array | None = None, axis_name: str | None = None
    ) -> tuple[Sequence[Array], Mapping[str, Array]]:
        module = nnx.clone(self._module)
        module_variables = _get_nnx_variables(module)
        for name, arrays in variables.items():
            for path, array in arrays.items():
                module_variables[name][path].set_value(array)
        if key is None:
            module.eval()
        else:
            module.train()
            for index, (_, node) in enumerate(nnx.iter_graph(module)):
                if isinstance(node, nnx.BatchNorm):
                    node.momentum, node.axis_name = 0.0, axis_name
                elif isinstance(node, nnx.RngKey):
                    node.set_value(jax.random.fold_in(key, index))
        outputs = module(images, **self._get_mode_arguments(key))
        batch_stats = {path: variable[...] for path, variable in module_variables["batch_stats"].items()}
        return _list_feature_maps(outputs), batch_stats


def wrap_module(module: Any, size: int) -> Backbone:
    """Return a backbone whose layers are the outputs of `module` for images [B, size, size, 3] in [0, 1]."""
    if not isinstance(module, nn.Module | nnx.Module):
        raise UserError(f"`backbone` must be a Backbone, or an instance of a Flax module, got {module!r}")
    input_shape = (1, size, size, 3)
    wrapper = (_LinenModule if isinstance(module, nn.Module) else _NnxModule)(module, input_shape)
    variables = wrapper.abstract_variables
    feature_maps, _ = jax.eval_shape(wrapper.apply, variables, jax.ShapeDtypeStruct(input_shape, np.float32))
    code = UserCode(wrapper, type(module).__name__)
    layers = tuple(
        ModuleOutput(
            code, level, _compute_stride(x.shape, size), x.shape[-1], () if level else wrapper.shapes
        )
        for level, x in enumerate(feature_maps)
    )
    return Backbone(layers, tuple(range(len(layers))))


def _compute_stride(shape: tuple[int, ...], size: int) -> int:
    stride = round(size / shape[1]) if len(shape) == 4 else 0
    if not stride or shape[1:3] != (math.ceil(size / stride),) * 2:
        raise UserError(
            f"a backbone must return maps [B, {size} / stride, {size} / stride, channels], got {shape}. "
            'Use "SAME" padding, and channels last'
        )
    return stride


def _list_feature_maps(outputs: Any) -> list[Array]:
    """Return the arrays of `outputs`, from fine to coarse."""
    return sorted(jax.tree.leaves(outputs), key=lambda array: array.shape[1:2], reverse=True)


def _get_nnx_variables(module: nnx.Module) -> dict[str, dict[str, nnx.Variable]]:
    nodes = {".".join(map(str, path)): node for path, node in nnx.iter_graph(module)}
    return {
        name: {
            path: node
            for path, node in nodes.items()
            if isinstance(node, kind) and node.get_value() is not None
        }
        for name, kind in (("params", nnx.Param), ("batch_stats", nnx.BatchStat))
    }
