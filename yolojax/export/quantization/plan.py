"""Which nodes of an ONNX graph compute in integers, and with which scales."""

from collections.abc import Collection, Iterable, Mapping
from typing import NamedTuple

import numpy as np
import onnx

from yolojax.export.onnx.nodes import get_scope, is_layer_node, read_constants
from yolojax.export.quantization.calibration import collect_statistics, select_range
from yolojax.graph import Graph, get_layer_name
from yolojax.layers import Activation

MAX_WEIGHT = 127
_RANGE_PRESERVING_OPS = frozenset({"MaxPool", "Resize", "Slice"})
_INTEGER_OPS = _RANGE_PRESERVING_OPS | {"Add", "Clip", "Concat", "LeakyRelu", "Mul", "Relu", "Sigmoid"}


class QuantizationPlan(NamedTuple):
    """An integer node reads and writes quantised activations. Other nodes use dequantised weights."""

    integer_nodes: Collection[str]
    activations: Mapping[str, tuple[float, int]]  # the uint8 scale and zero point, by value name
    weights: Mapping[str, tuple[np.ndarray, np.ndarray]]  # int8 [out, ...] and scales [out], by name
    biases: dict[str, np.ndarray]  # float32, corrected for the mean error of `weights`

    def select_layer(self, layer_name: str) -> QuantizationPlan:
        """Return the plan that quantises only one layer."""
        prefix = f"{layer_name}/"
        return self._replace(
            integer_nodes={name for name in self.integer_nodes if name.startswith(prefix)},
            weights={name: value for name, value in self.weights.items() if name.startswith(prefix)},
            biases={name: value for name, value in self.biases.items() if name.startswith(prefix)},
        )


class Quantizer:
    """Calibrates `model`, the ONNX form of `graph`, on `images` [H, W, C] in [0, 1]."""

    def __init__(self, model: onnx.ModelProto, graph: Graph, images: Iterable[np.ndarray]) -> None:
        self._nodes, self._constants = list(filter(is_layer_node, model.graph.node)), read_constants(model)
        names = [self._nodes[0].input[0], *(node.output[0] for node in self._nodes)]
        self._statistics = collect_statistics(model, names, images)
        self._ranges = {name: select_range(self._statistics[name]) for name in names}
        layers = {get_layer_name(index): layer for index, layer in enumerate(graph.layers)}
        for node in self._nodes:
            if node.op_type in ("Conv", "Add"):
                activation: Activation = getattr(layers[get_scope(node)], "activation", "linear")
                self._ranges[node.output[0]] = select_range(self._statistics[node.output[0]], activation)

    @property
    def convolutions(self) -> list[str]:
        """The names of the layers that have a convolution."""
        return [get_scope(node) for node in self._nodes if node.op_type == "Conv"]

    def build_plan(self, integer_layers: Collection[str]) -> QuantizationPlan:
        """Compute the convolutions of `integer_layers` in integers, and any node that reads only integers."""
        ranges = dict(self._ranges)
        integer_values: set[str] = set()
        integer_nodes, weights, biases = set(), {}, {}
        for node in self._nodes:
            inputs, (output,) = (
                [name for name in node.input if name and name not in self._constants],
                node.output,
            )
            is_binary_with_constant = node.op_type in ("Add", "Mul") and len(inputs) < 2
            if node.op_type == "Conv":
                is_integer = get_scope(node) in integer_layers and len(node.input) == 3
            else:
                is_integer = node.op_type in _INTEGER_OPS and integer_values.issuperset(inputs)
            if is_integer and not is_binary_with_constant:
                integer_nodes.add(node.name)
                integer_values.add(output)
            if node.op_type in _RANGE_PRESERVING_OPS:
                ranges[output] = ranges[inputs[0]]
            elif node.op_type == "Concat":
                ranges[output] = (
                    min(ranges[name][0] for name in inputs),
                    max(ranges[name][1] for name in inputs),
                )
            elif node.op_type == "Sigmoid":
                ranges[output] = 0, 255 / 256  # LiteRT requires this
            elif node.op_type in ("Conv", "Gemm") and len(node.input) == 3:
                weights[node.input[1]], biases[node.input[2]] = self._quantize_weights(node, is_integer)
        activations = {
            name: ((high - low) / 255, round(-255 * low / (high - low)))
            for name, (low, high) in ranges.items()
        }
        return QuantizationPlan(integer_nodes, activations, weights, biases)

    def _quantize_weights(
        self, node: onnx.NodeProto, is_integer: bool
    ) -> tuple[tuple[np.ndarray, np.ndarray], np.ndarray]:
        """Return the int8 kernel [out, in / groups, ...] with its scales, and the corrected bias."""
        kernel, bias = (self._constants[name] for name in node.input[1:])
        rows = kernel.reshape(*kernel.shape[:2], -1)
        magnitudes = abs(rows).max((1, 2))
        if is_integer and kernel.shape[1] > 1:
            # AVX2 adds the products of neighbouring input channels in 16 bits, which must not overflow.
            weights = rows.swapaxes(1, 2).reshape(len(rows), -1)
            magnitudes = np.maximum(magnitudes, abs(weights[:, 1:] + weights[:, :-1]).max(1))
        # The lower bound keeps a pruned filter's bias within int32.
        scales = np.maximum(magnitudes / MAX_WEIGHT, 1e-6 * abs(bias) + 1e-9).astype(np.float32)
        values = np.rint(rows / scales[:, None, None])
        input_means = self._statistics[node.input[0]].channel_means.reshape(-1, 1, kernel.shape[1])
        errors = (values * scales[:, None, None] - rows).sum(2).reshape(len(input_means), -1, kernel.shape[1])
        return (values.astype(np.int8).reshape(kernel.shape), scales), bias - (errors * input_means).sum(
            2
        ).ravel()
