"""Rewrites of a float32 ONNX model's layers in float16 or int8. Decoding and NMS stay in float32."""

import itertools
from collections.abc import Iterable

import numpy as np
import onnx
from onnx.numpy_helper import from_array

from yolojax.export.onnx.nodes import Nodes, is_layer_node, read_constants
from yolojax.export.quantization.plan import QuantizationPlan


def convert_to_float16(model: onnx.ModelProto) -> onnx.ModelProto:
    op, constants = _start_rewrite("half"), read_constants(model)
    half_names: dict[str, str] = {}  # of the values that exist in float16
    for node in model.graph.node:
        if not is_layer_node(node):
            for name in filter(half_names.__contains__, node.input):
                op("Cast", half_names.pop(name), to=onnx.TensorProto.FLOAT, output=name)
            op.nodes.append(node)
            continue
        for name in node.input[: 1 if node.op_type == "Resize" else None]:  # its scales must be float32
            if name not in constants and name not in half_names:
                half_names[name] = op("Cast", name, to=onnx.TensorProto.FLOAT16)
            elif name in constants and constants[name].dtype == np.float32:
                constants[name] = constants[name].astype(np.float16)
        half_names[node.output[0]] = f"{node.output[0]}/half"
        _append_copy(
            op, node, (half_names.get(name, name) for name in node.input), half_names[node.output[0]]
        )
    return _finish_rewrite(model, op, constants)


def convert_to_int8(model: onnx.ModelProto, plan: QuantizationPlan) -> onnx.ModelProto:
    """Enclose each integer node in DequantizeLinear and QuantizeLinear, which runtimes fuse with it."""
    op, constants = _start_rewrite(""), read_constants(model) | plan.biases
    quantized_names: dict[str, str] = {}

    def quantize_value(name: str, source: str) -> str:
        scale, zero_point = plan.activations[name]
        parameters = op.add_constant(np.float32(scale)), op.add_constant(np.uint8(zero_point))
        quantized_names[name] = op("DequantizeLinear", op("QuantizeLinear", source, *parameters), *parameters)
        return quantized_names[name]

    renamed: dict[str, str] = {}  # what a float node reads instead
    for name, (values, scales) in plan.weights.items():
        renamed[name] = op("DequantizeLinear", values, scales, np.zeros(len(scales), np.int8), axis=0)
        del constants[name]
    for node in model.graph.node:
        inputs, is_integer = [renamed.get(name, name) for name in node.input], node.name in plan.integer_nodes
        if is_integer and node.input[0] not in quantized_names:
            quantize_value(node.input[0], node.input[0])
        if is_integer:
            inputs[0] = quantized_names[node.input[0]]
        _append_copy(op, node, inputs, *node.output)
        if is_integer:
            renamed[node.output[0]] = quantize_value(node.output[0], node.output[0])
    return _shorten_names(_finish_rewrite(model, op, constants))


def _start_rewrite(scope: str) -> Nodes:
    op = Nodes()
    op.scope = scope
    return op


def _append_copy(op: Nodes, node: onnx.NodeProto, inputs: Iterable[str], *outputs: str) -> None:
    op.nodes.append(onnx.NodeProto(op_type=node.op_type, name=node.name, input=inputs, output=outputs))
    op.nodes[-1].attribute.extend(node.attribute)


def _finish_rewrite(model: onnx.ModelProto, op: Nodes, constants: dict[str, np.ndarray]) -> onnx.ModelProto:
    initializers = [*(from_array(array, name) for name, array in constants.items()), *op.constants]
    graph = onnx.helper.make_graph(
        op.nodes, model.graph.name, model.graph.input, model.graph.output, initializers
    )
    fields = {field.name: value for field, value in model.ListFields()}
    return onnx.ModelProto(**fields | {"graph": graph})


def _shorten_names(model: onnx.ModelProto) -> onnx.ModelProto:
    """Number the values, whose names would be a tenth of a small model. Convolutions keep their names."""
    graph, numbers = model.graph, itertools.count()
    names = {"": ""} | {value.name: value.name for value in (*graph.input, *graph.output)}
    for constant in graph.initializer:
        constant.name = names.setdefault(constant.name, f"{next(numbers):x}")
    for node in graph.node:
        node.input[:] = [names[name] for name in node.input]
        node.output[:] = [names.setdefault(name, f"{next(numbers):x}") for name in node.output]
        if node.op_type != "Conv":
            node.ClearField("name")
    return model
