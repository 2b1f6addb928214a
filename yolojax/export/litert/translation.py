"""Translation of our ONNX graphs to LiteRT, for a batch of 1. Feature maps become channels-last."""

import json
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import onnx

from yolojax.export.litert.builder import LiteRtBuilder, schema
from yolojax.export.onnx.nodes import get_attributes, is_layer_node, read_constants
from yolojax.export.quantization.plan import QuantizationPlan
from yolojax.models.exported import LITERT_METADATA_NAME

_NHWC = [0, 2, 3, 1]  # the ONNX axis of each axis of a feature map
_NO_QUANTIZATION = QuantizationPlan((), {}, {}, {})
_ELEMENTWISE_OPS = {
    **{name: name.upper() for name in ("Add", "Sub", "Mul", "Div", "Exp", "Relu", "Tanh")},
    "Min": "MINIMUM",
    "Sigmoid": "LOGISTIC",
}


class _Value(NamedTuple):
    tensor: int
    is_channels_last: bool  # else its axes are ONNX's


def translate_model(
    model: onnx.ModelProto, metadata: Mapping[str, Any], plan: QuantizationPlan | None, *, half_weights: bool
) -> bytes:
    """Return a model from `images` [1, H, W, C] to `boxes` and `scores`, all float32."""
    translator = _Translator(model, plan or _NO_QUANTIZATION, half_weights)
    inputs = {"images": translator.define_value("images", is_channels_last=True)}
    for node in model.graph.node:
        translator.add_node(node)
    outputs = {name: translator.read_value(name) for name in ("boxes", "scores")}
    return translator.builder.serialize(
        inputs, outputs, {LITERT_METADATA_NAME: json.dumps(metadata).encode()}
    )


class _Translator:
    def __init__(self, model: onnx.ModelProto, plan: QuantizationPlan, half_weights: bool) -> None:
        self.builder, self._plan, self._half_weights = LiteRtBuilder(), plan, half_weights
        self._constants, self._shapes = read_constants(model) | plan.biases, _infer_shapes(model)
        self._values: dict[str, _Value] = {}
        self._conversions: dict[tuple[int, Any], int] = {}
        self._output_name, self._is_integer = "", False  # of the current node

    def define_value(self, name: str, *, is_channels_last: bool) -> int:
        shape = np.take(self._shapes[name], _NHWC).tolist() if is_channels_last else self._shapes[name]
        self._values[name] = _Value(
            self._add_activation(shape, name if self._is_integer else None), is_channels_last
        )
        return self._values[name].tensor

    def read_value(self, name: str, *, channels_last: bool = False, quantized_as: str | None = None) -> int:
        """Return a tensor of `name` in that layout: in float, or quantised as the value `quantized_as` is."""
        if name in self._constants:
            array = self._constants[name]
            return self.builder.add_constant(
                array.transpose(_NHWC) if channels_last and array.ndim else array
            )
        tensor, is_channels_last = self._values[name]
        source, quantization = self.builder.tensors[tensor], self._get_quantization(quantized_as)
        if quantization != (
            source.quantization and (source.quantization.scale[0], source.quantization.zeroPoint[0])
        ):
            if (key := (tensor, quantization)) not in self._conversions:
                output = self._add_activation(source.shape, quantized_as)
                operator = "QUANTIZE" if quantization else "DEQUANTIZE"
                self._conversions[key] = self.builder.add_operator(operator, [tensor], output)
            tensor = self._conversions[key]
        if channels_last == is_channels_last:
            return tensor
        axes = _NHWC if channels_last else np.argsort(_NHWC).tolist()
        output = self._add_activation(source.shape[axes], quantized_as)
        return self.builder.add_operator("TRANSPOSE", [tensor, self._add_indices(axes)], output)

    def add_node(self, node: onnx.NodeProto) -> None:
        self._output_name, self._is_integer = node.output[0], node.name in self._plan.integer_nodes
        attributes, (first, *others) = get_attributes(node), node.input
        match node.op_type:
            case "Conv":
                self._add_conv(node, **attributes)
            case "MaxPool" | "AveragePool":
                self._add_pool(node, **attributes)
            case "Gemm":
                inputs = [
                    self.read_value(first),
                    self._add_kernel(others[0], [0, 1]),
                    self.read_value(others[1]),
                ]
                self._add_output("FULLY_CONNECTED", inputs, False, schema.FullyConnectedOptionsT())
            case "MatMul":
                self._add_output(
                    "BATCH_MATMUL", [*map(self.read_value, node.input)], False, schema.BatchMatMulOptionsT()
                )
            case "GlobalAveragePool":
                inputs = [self._read_input(first, True), self._add_indices([1, 2])]
                self._add_output("MEAN", inputs, True, schema.ReducerOptionsT(keepDims=True))
            case "Resize":
                inputs = [self._read_input(first, True), self._add_indices(self._shapes[node.output[0]][2:])]
                self._add_output(
                    "RESIZE_NEAREST_NEIGHBOR", inputs, True, schema.ResizeNearestNeighborOptionsT()
                )
            case "Reshape" | "Identity":
                inputs = [self.read_value(first), self._add_indices(self._shapes[node.output[0]])]
                self._add_output("RESHAPE", inputs, False)
            case "Transpose" if attributes["perm"] == _NHWC and self._values[first].is_channels_last:
                self._values[node.output[0]] = _Value(self.read_value(first, channels_last=True), False)
            case "Transpose":
                self._add_output(
                    "TRANSPOSE", [self.read_value(first), self._add_indices(attributes["perm"])], False
                )
            case "Softmax":  # of the last axis
                self._add_output("SOFTMAX", [self.read_value(first)], False, schema.SoftmaxOptionsT(beta=1.0))
            case _:
                self._add_layout_preserving_node(node, attributes)

    def _add_layout_preserving_node(self, node: onnx.NodeProto, attributes: Mapping[str, Any]) -> None:
        first, *others = node.input
        rank = len(self._shapes[first])
        channels_last = (is_layer_node(node) and rank == 4) or self._values[first].is_channels_last
        axes = _NHWC if channels_last else list(range(rank))
        inputs, options = [] if node.op_type == "Concat" else [self._read_input(first, channels_last)], None
        match node.op_type:
            case "Concat":  # LiteRT requires its inputs to have the output's quantisation
                inputs = [self._read_input(name, channels_last, node.output[0]) for name in node.input]
                name, options = "CONCATENATION", schema.ConcatenationOptionsT(axes.index(attributes["axis"]))
            case "Slice":
                starts = np.zeros(rank, int)
                starts[self._constants[others[2]]] = self._constants[others[0]]
                sizes = np.take(self._shapes[node.output[0]], axes)
                name, inputs = "SLICE", [*inputs, self._add_indices(starts[axes]), self._add_indices(sizes)]
            case "Pad":
                name, inputs = (
                    "PAD",
                    [*inputs, self._add_indices(self._constants[others[0]].reshape(2, -1).T[axes])],
                )
            case "Clip":
                name = "RELU6" if self._constants[others[1]] == 6 else "RELU_0_TO_1"
            case "LeakyRelu":
                name, options = "LEAKY_RELU", schema.LeakyReluOptionsT(attributes["alpha"])
            case _:
                name = _ELEMENTWISE_OPS[node.op_type]
                inputs += [self._read_input(other, channels_last) for other in others]
                if node.op_type in ("Add", "Sub", "Mul", "Div"):
                    options = getattr(schema, f"{node.op_type}OptionsT")()
        self._add_output(name, inputs, channels_last, options)

    def _add_conv(
        self,
        node: onnx.NodeProto,
        group: int,
        strides: list[int],
        dilations: Sequence[int] = (1, 1),
        **window: Any,
    ) -> None:
        source, kernel_name, *bias_names = node.input
        extent = dilations[0] * (window["kernel_shape"][0] - 1) + 1
        x, padding = self._pad_input(source, extent, strides[0], window["pads"], pad_value=0)
        filters, group_channels, *_ = self._constants[kernel_name].shape
        is_depthwise = group > 1 and group_channels == 1
        bias = self._constants[bias_names[0]] if bias_names else np.zeros(filters, np.float32)
        if self._is_integer:
            scales = self._plan.activations[source][0] * self._plan.weights[kernel_name][1]
            bias_tensor = self.builder.add_constant(np.rint(bias / scales).astype(np.int32), (scales, 0))
        else:
            bias_tensor = self._add_float_weights(bias)
        inputs = [x, self._add_kernel(kernel_name, [1, 2, 3, 0] if is_depthwise else _NHWC), bias_tensor]
        fields = {"dilationWFactor": dilations[0], "dilationHFactor": dilations[0]}
        if is_depthwise:
            options = schema.DepthwiseConv2DOptionsT(padding, *strides, filters // group, **fields)
            self._add_output("DEPTHWISE_CONV_2D", inputs, True, options)
        else:
            self._add_output("CONV_2D", inputs, True, schema.Conv2DOptionsT(padding, *strides, **fields))

    def _add_pool(
        self, node: onnx.NodeProto, kernel_shape: list[int], strides: list[int], pads: list[int]
    ) -> None:
        is_max = node.op_type == "MaxPool"
        x, padding = self._pad_input(node.input[0], kernel_shape[0], strides[0], pads, -3e38 if is_max else 0)
        options = schema.Pool2DOptionsT(padding, *strides, *kernel_shape)
        self._add_output("MAX_POOL_2D" if is_max else "AVERAGE_POOL_2D", [x], True, options)

    def _pad_input(
        self, name: str, extent: int, stride: int, pads: list[int], pad_value: float
    ) -> tuple[int, int]:
        """Return a window's input and its padding mode. The input is padded unless a mode equals `pads`."""
        x, sides, output_sides = (
            self._read_input(name, True),
            self._shapes[name][2:],
            self._shapes[self._output_name][2:],
        )
        totals = np.maximum((np.subtract(output_sides, 1)) * stride + extent - sides, 0)
        if (np.ceil(np.divide(sides, stride)) == output_sides).all() and (totals // 2 == pads[:2]).all():
            return x, schema.Padding.SAME
        paddings = np.array([[0, 0], pads[::2], pads[1::2], [0, 0]])
        if paddings.any():
            quantized_as = name if self._is_integer else None
            output = self._add_activation(self.builder.tensors[x].shape + paddings.sum(1), quantized_as)
            inputs = [x, self._add_indices(paddings)]
            if pad_value:
                value = np.array([-128], np.int8) if self._is_integer else np.array([pad_value], np.float32)
                inputs.append(self.builder.add_constant(value, self._get_quantization(quantized_as)))
            x = self.builder.add_operator("PADV2" if pad_value else "PAD", inputs, output)
        return x, schema.Padding.VALID

    def _add_kernel(self, name: str, axes: list[int]) -> int:
        if name not in self._plan.weights:
            return self._add_float_weights(self._constants[name].transpose(axes))
        values, scales = self._plan.weights[name]
        tensor = self.builder.add_constant(values.transpose(axes), (scales, 0), axes.index(0))
        return tensor if self._is_integer else self._dequantize_weights(tensor)

    def _add_float_weights(self, array: np.ndarray) -> int:
        if self._half_weights:
            return self._dequantize_weights(self.builder.add_constant(array.astype(np.float16)))
        return self.builder.add_constant(array)

    def _dequantize_weights(self, tensor: int) -> int:
        output = self.builder.add_tensor(self.builder.tensors[tensor].shape)
        return self.builder.add_operator("DEQUANTIZE", [tensor], output)

    def _read_input(self, name: str, channels_last: bool, quantized_as: str | None = None) -> int:
        quantized_as = (quantized_as or name) if self._is_integer else None
        return self.read_value(name, channels_last=channels_last, quantized_as=quantized_as)

    def _add_output(
        self, operator: str, inputs: Sequence[int], is_channels_last: bool, options: Any = None
    ) -> None:
        output = self.define_value(self._output_name, is_channels_last=is_channels_last)
        self.builder.add_operator(operator, inputs, output, options)

    def _add_activation(self, shape: Sequence[int], quantized_as: str | None) -> int:
        quantization = self._get_quantization(quantized_as)
        return self.builder.add_tensor(shape, np.int8 if quantization else np.float32, quantization)

    def _get_quantization(self, name: str | None) -> tuple[np.float32, int] | None:
        """Return the int8 scale and zero point of the value `name`."""
        if not name:
            return None
        scale, zero_point = self._plan.activations[name]
        return np.float32(scale), zero_point - 128

    def _add_indices(self, values: Any) -> int:
        return self.builder.add_constant(np.asarray(values, np.int32))


def _infer_shapes(model: onnx.ModelProto) -> dict[str, list[int]]:
    fixed = onnx.ModelProto()
    fixed.CopyFrom(model)
    for value in (*fixed.graph.input, *fixed.graph.output):
        value.type.tensor_type.shape.dim[0].dim_value = 1
    graph = onnx.shape_inference.infer_shapes(fixed, strict_mode=True).graph
    values = *graph.input, *graph.value_info, *graph.output
    return {value.name: [dim.dim_value for dim in value.type.tensor_type.shape.dim] for value in values}
