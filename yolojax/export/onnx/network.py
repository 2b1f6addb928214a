"""Conversion of a graph's layers, with batch norm folded, to ONNX nodes in NCHW layout."""

from typing import Any, assert_never

import numpy as np

from yolojax.errors import UserError
from yolojax.export.onnx.nodes import Nodes
from yolojax.graph import Graph, Shape, compute_output_shapes, get_layer_name
from yolojax.kernels.reorg import compute_reorg_steps
from yolojax.layers import (
    LEAKY_SLOPE,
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
    Yolo,
)
from yolojax.structs import Array, Variables


def add_network(op: Nodes, graph: Graph, variables: Variables, x: str) -> list[str]:
    """Add the input normalisation and layers for `x` [batch, C, H, W]. Return each layer's output name."""
    op.scope = "input"
    if graph.normalizes_input:
        x = op("Sub", x, np.array(graph.input_mean, float).reshape(1, -1, 1, 1))
        x = op("Div", x, np.array(graph.input_std, float).reshape(1, -1, 1, 1))
    shapes = compute_output_shapes(graph)
    input_shapes = [Shape(graph.height, graph.width, graph.channels), *shapes]
    outputs: list[str] = []
    for index, layer in enumerate(graph.layers):
        input_shape, output_shape = input_shapes[index], shapes[index]
        op.scope = get_layer_name(index)
        weights = {name: np.asarray(array) for name, array in variables["params"].get(op.scope, {}).items()}
        match layer:
            case Conv():
                kernel, window = weights["kernel"].transpose(3, 2, 0, 1), _get_window_attributes(layer)
                x = op("Conv", x, kernel, weights["bias"], group=layer.groups, **window)
            case Dense():
                x = op("Gemm", op.reshape(x, -1), weights["kernel"].T, weights["bias"], transB=1)
                x = op.reshape(x, layer.units, 1, 1)
            case Local():
                x = _add_local(op, x, layer, input_shape, output_shape, **weights)
            case MaxPool():
                x = op("MaxPool", x, **_get_window_attributes(layer))
            case LocalAvgPool():
                x = op("AveragePool", x, **_get_window_attributes(layer))
            case Multiply():
                x = op("Mul", outputs[layer.sources[0]], x)
            case Reorg():
                shape, axes = compute_reorg_steps(layer, input_shape)
                x = op("Transpose", op.reshape(x, *shape), perm=[0, *(1 + axis for axis in axes)])
                x = op.reshape(x, output_shape.channels, output_shape.height, output_shape.width)
            case ModuleOutput():
                raise UserError(f'{layer.code} is a Flax module, which has only `format="stablehlo"`')
            case AvgPool():
                x = op("GlobalAveragePool", x)
            case Route():
                slices = [_add_group_slice(op, outputs[i], shapes[i].channels, layer) for i in layer.sources]
                x = op.concat(slices, 1)
            case Shortcut():
                for i in layer.sources:
                    residual = _add_channel_resize(op, outputs[i], shapes[i].channels, output_shape.channels)
                    x = op("Add", x, residual)
            case Upsample():
                attributes = {"coordinate_transformation_mode": "asymmetric", "nearest_mode": "floor"}
                x = op("Resize", x, "", [1.0, 1.0, layer.stride, layer.stride], mode="nearest", **attributes)
                x = x if layer.scale == 1 else op("Mul", x, float(layer.scale))
            case Crop():
                top, left = (input_shape.height - layer.height) // 2, (input_shape.width - layer.width) // 2
                x = op("Slice", x, [top, left], [top + layer.height, left + layer.width], [2, 3])
                x = op("Sub", op("Mul", x, 2.0), 1.0) if layer.rescale else x
            case (
                Dropout() | Yolo() | AnchorFree() | Grid() | Softmax() | CustomOutput() | BatchNorm()
            ):  # the last is folded
                pass
            case _:
                assert_never(layer)
        x = _add_activation(op, x, getattr(layer, "activation", "linear"))
        outputs.append(x)
    return outputs


def _get_window_attributes(layer: Conv | Local | MaxPool | LocalAvgPool) -> dict[str, Any]:
    dilation = getattr(layer, "dilation", 1)
    total_padding = (
        layer.padding if isinstance(layer, MaxPool | LocalAvgPool) else 2 * layer.padding * dilation
    )
    pads = [total_padding // 2] * 2 + [total_padding - total_padding // 2] * 2
    attributes = {"kernel_shape": [layer.size] * 2, "strides": [layer.stride] * 2, "pads": pads}
    return attributes | ({"dilations": [dilation] * 2} if dilation > 1 else {})


def _add_local(
    op: Nodes, x: str, layer: Local, input_shape: Shape, output_shape: Shape, kernel: Array, bias: Array
) -> str:
    """Extract patches with a one-hot convolution, then multiply each by its position's kernel."""
    one_hot = np.tile(np.eye(layer.size**2), (input_shape.channels, 1)).reshape(-1, 1, layer.size, layer.size)
    patches = op("Conv", x, one_hot, group=input_shape.channels, **_get_window_attributes(layer))
    patches = op.reshape(patches, len(one_hot), -1)
    x = op("MatMul", op("Transpose", patches, perm=[2, 0, 1]), kernel)  # [positions, batch, filters]
    height, width, channels = output_shape
    x = op.reshape(op("Transpose", x, perm=[1, 2, 0]), channels, height, width)
    return op("Add", x, bias.transpose(2, 0, 1)[None])


def _add_group_slice(op: Nodes, x: str, channels: int, route: Route) -> str:
    if route.groups == 1:
        return x
    group_size = channels // route.groups
    return op.slice(x, 1, route.group * group_size, (route.group + 1) * group_size)


def _add_channel_resize(op: Nodes, x: str, channels: int, target_channels: int) -> str:
    """Zero-pad or truncate the channel axis of `x` from `channels` to `target_channels`."""
    if channels < target_channels:
        return op("Pad", x, [0, 0, 0, 0, 0, target_channels - channels, 0, 0])
    return op.slice(x, 1, 0, target_channels) if channels > target_channels else x


def _add_activation(op: Nodes, x: str, activation: Activation) -> str:
    match activation:
        case "linear":
            return x
        case "leaky":
            return op("LeakyRelu", x, alpha=LEAKY_SLOPE)
        case "mish":
            # TensorRT 8 has no Mish, and LiteRT no Softplus. tanh(softplus(x)) = 2 / (1 + σ(-x)²) - 1.
            sigmoid = op("Sigmoid", op("Mul", x, -1.0))
            return op("Sub", op("Div", x, op("Add", op("Mul", op("Mul", sigmoid, sigmoid), 0.5), 0.5)), x)
        case "swish":
            return op("Mul", x, op("Sigmoid", x))
        case "logistic":
            return op("Sigmoid", x)
        case "relu":
            return op("Relu", x)
        case "relu6":
            return op("Clip", x, 0.0, 6.0)
        case _:
            assert_never(activation)
