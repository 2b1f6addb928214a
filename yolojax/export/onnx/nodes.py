"""A builder of ONNX nodes, and readers of what it built."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import onnx


class Nodes:
    """Collects nodes and constants. Values are identified by name; any other input becomes a constant."""

    def __init__(self) -> None:
        self.nodes: list[onnx.NodeProto] = []
        self.constants: list[onnx.TensorProto] = []
        self.scope = ""  # prefix of new names, so that a viewer shows each node's layer

    def __call__(self, op: str, *inputs: Any, output: str = "", **attributes: Any) -> str:
        names = [value if isinstance(value, str) else self.add_constant(value) for value in inputs]
        name = f"{self.scope}/{op}{len(self.nodes)}"
        self.nodes.append(onnx.helper.make_node(op, names, [output or name], name, **attributes))
        return output or name

    def slice(self, x: str, axis: int, start: int, stop: int) -> str:
        return self("Slice", x, [start], [stop], [axis])

    def concat(self, parts: Sequence[str], axis: int, output: str = "") -> str:
        if len(parts) > 1:
            return self("Concat", *parts, axis=axis, output=output)
        return self("Identity", parts[0], output=output) if output else parts[0]

    def reshape(self, x: str, *shape: int) -> str:
        """Reshape all axes but the batch axis to `shape`."""
        return self("Reshape", x, [0, *shape])

    def add_constant(self, value: Any) -> str:
        array = np.asarray(value)
        array = array.astype(np.float32, copy=False) if array.dtype.kind == "f" else array
        name = f"{self.scope}/constant{len(self.constants)}"
        self.constants.append(onnx.numpy_helper.from_array(array, name))
        return name


def get_scope(node: onnx.NodeProto) -> str:
    return node.name.partition("/")[0]


def is_layer_node(node: onnx.NodeProto) -> bool:
    """Return whether `node` is part of a layer, and not of the input's normalisation, decoding or NMS."""
    return node.name.startswith("layer")


def get_attributes(node: onnx.NodeProto) -> dict[str, Any]:
    return {attribute.name: onnx.helper.get_attribute_value(attribute) for attribute in node.attribute}


def read_constants(model: onnx.ModelProto) -> dict[str, np.ndarray]:
    return {constant.name: onnx.numpy_helper.to_array(constant) for constant in model.graph.initializer}
