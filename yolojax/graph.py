"""A network as data, and its shape inference.

Training, Darknet files, batch-norm folding and ONNX all traverse this one description.
"""

import math
from collections.abc import Sequence
from typing import Annotated, Literal, NamedTuple, assert_never

import msgspec
import numpy as np
from msgspec.structs import replace

from yolojax.errors import UserError
from yolojax.layers import (
    BATCH_NORM_EPSILON,
    AnchorFree,
    AvgPool,
    BatchNorm,
    Conv,
    Crop,
    CustomOutput,
    Dense,
    Dropout,
    Grid,
    Layer,
    Local,
    LocalAvgPool,
    MaxPool,
    ModuleOutput,
    Multiply,
    Output,
    Reorg,
    Route,
    Shortcut,
    Softmax,
    Upsample,
    Yolo,
)
from yolojax.structs import Array
from yolojax.user_code import UserCode

MAX_IMAGE_SIDE = 16_384


class Graph(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """A network's layers, with its preprocessing, batch-norm and NMS parameters."""

    layers: tuple[Layer, ...]
    width: int
    height: int
    channels: int = 3
    letterbox: bool = False  # keep the aspect ratio and pad with `pad_value`, instead of stretching
    nms: Literal["iou", "diou"] = "iou"
    nms_exponent: float = 0.6  # of DIoU-NMS's distance term
    letterbox_alignment: Literal["center", "top_left"] = "center"
    pad_value: int = 128  # uint8 level of letterbox and augmentation padding
    # The first layer reads `(image - input_mean) / input_std`, for an image in [0, 1].
    input_mean: tuple[float, ...] = (0.0,)  # one value, or one per channel
    input_std: tuple[float, ...] = (1.0,)
    batch_norm_epsilon: float = BATCH_NORM_EPSILON
    # If not 0, the input is a tile whose longer side has this many pixels, instead of the entire image.
    tile_size: Annotated[int, msgspec.Meta(ge=0)] = 0
    # "darknet" aligns the corner pixels when resizing, and measures DIoU in fractions of the image.
    resize: Literal["bilinear", "darknet"] = "bilinear"

    @property
    def normalizes_input(self) -> bool:
        """Whether `input_mean` and `input_std` differ from the identity."""
        return set(self.input_mean) != {0} or set(self.input_std) != {1}

    @property
    def heads(self) -> dict[int, Output]:
        """The output layers, by layer index."""
        return {index: layer for index, layer in enumerate(self.layers) if isinstance(layer, Output)}

    @property
    def classes(self) -> int:
        return next(iter(self.heads.values())).classes

    @property
    def user_code(self) -> list[UserCode]:
        return [layer.code for layer in self.layers if isinstance(layer, ModuleOutput | CustomOutput)]

    @property
    def is_classifier(self) -> bool:
        return any(isinstance(head, Softmax) for head in self.heads.values())


class Shape(NamedTuple):
    height: int
    width: int
    channels: int


class LayerError(UserError):
    """A layer is incompatible with the shape of its input."""

    def __init__(self, index: int, layer: Layer, cause: str) -> None:
        super().__init__(f"layer {index} ({type(layer).__name__}) {cause}")
        self.index = index


def get_layer_name(index: int) -> str:
    """Return the layer's key in the variables. Zero padding keeps sorted keys in network order."""
    return f"layer{index:03}"


def scale_pixels(pixels: Array) -> Array:
    """Convert uint8 `pixels` to the float32 values in [0, 1] that a network takes."""
    return pixels / np.float32(255)


def compute_output_shapes(graph: Graph) -> list[Shape]:
    """Return each layer's output shape. Raises `LayerError` at the first incompatible layer."""
    shapes: list[Shape] = []
    shape = image_shape = Shape(graph.height, graph.width, graph.channels)
    for index, layer in enumerate(graph.layers):
        try:
            shape = _compute_output_shape(
                layer, image_shape if isinstance(layer, ModuleOutput) else shape, shapes
            )
        except UserError as error:
            raise LayerError(index, layer, str(error)) from None
        if min(shape) < 1:
            raise LayerError(index, layer, f"has an empty output at {graph.width} × {graph.height}")
        shapes.append(shape)
    return shapes


def _compute_output_shape(layer: Layer, input_shape: Shape, previous_shapes: Sequence[Shape]) -> Shape:
    def compute_window_shape(size: int, stride: int, padding: int, channels: int) -> Shape:
        height, width = ((side + padding - size) // stride + 1 for side in input_shape[:2])
        return Shape(height, width, channels)

    match layer:
        case Conv(groups=groups) if input_shape.channels % groups or layer.filters % groups:
            raise UserError(
                f"cannot split {input_shape.channels} inputs and {layer.filters} filters in {groups} groups"
            )
        case Conv(dilation=dilation) if dilation > 1 and layer.size != 2 * layer.padding + 1:
            raise UserError(f"has a dilation, so it needs an odd size and a padding of {layer.size // 2}")
        case Conv() | Local():
            return compute_window_shape(layer.size, layer.stride, 2 * layer.padding, layer.filters)
        case MaxPool() | LocalAvgPool():
            return compute_window_shape(layer.size, layer.stride, layer.padding, input_shape.channels)
        case Dense():
            return Shape(1, 1, layer.units)
        case AvgPool():
            return Shape(1, 1, input_shape.channels)
        case Route():
            sources = _get_source_shapes(layer.sources, previous_shapes)
            if any(source.channels % layer.groups for source in sources):
                raise UserError(f"cannot split its sources' channels in {layer.groups} groups")
            return sources[0]._replace(channels=sum(source.channels for source in sources) // layer.groups)
        case Shortcut():
            _get_source_shapes((len(previous_shapes) - 1, *layer.sources), previous_shapes)
            return input_shape
        case Multiply():
            (source,) = _get_source_shapes(layer.sources, previous_shapes)
            if input_shape not in (source, (1, 1, source.channels), (source.height, source.width, 1)):
                raise UserError(f"cannot scale a feature map of shape {source[:]} by one of {input_shape[:]}")
            return source
        case Reorg(stride, is_3d):
            height, width, channels = input_shape
            if height % stride or width % stride or (channels % stride**2 and not is_3d):
                raise UserError(f"cannot divide a feature map of shape {input_shape[:]} by stride {stride}")
            return Shape(height // stride, width // stride, channels * stride**2)
        case ModuleOutput():
            return compute_window_shape(1, layer.stride, 0, layer.channels)
        case Upsample():
            return Shape(
                input_shape.height * layer.stride, input_shape.width * layer.stride, input_shape.channels
            )
        case Crop() if layer.height > input_shape.height or layer.width > input_shape.width:
            raise UserError(f"is larger than its {input_shape.width} × {input_shape.height} input")
        case Crop():
            return Shape(layer.height, layer.width, input_shape.channels)
        case Dropout() | BatchNorm():
            return input_shape
        case Grid(per_cell=True, side=side) if input_shape[:2] != (side, side):
            raise UserError(f"needs {side} × {side} cells, got {input_shape.width} × {input_shape.height}")
        case Yolo() | AnchorFree() | Grid() | Softmax() | CustomOutput():
            is_flattened = isinstance(layer, Grid | Softmax) and not getattr(layer, "per_cell", False)
            actual_channels = math.prod(input_shape) if is_flattened else input_shape.channels
            if actual_channels != layer.input_channels:
                raise UserError(
                    f"needs {layer.input_channels} inputs for {layer.classes} classes, "
                    f"but the previous layer outputs {actual_channels}"
                )
            return input_shape
        case _:
            assert_never(layer)


def _get_source_shapes(indices: Sequence[int], previous_shapes: Sequence[Shape]) -> list[Shape]:
    if not indices or not all(0 <= index < len(previous_shapes) for index in indices):
        raise UserError(f"reads layers {list(indices)}, but can only read layers that come before it")
    shapes = [previous_shapes[index] for index in indices]
    if len({shape[:2] for shape in shapes}) > 1:
        sizes = " and ".join(f"{shape.width} × {shape.height}" for shape in shapes)
        raise UserError(f"combines feature maps of {sizes}. Use an image size that is a multiple of 32")
    return shapes


def compute_variable_shapes(graph: Graph) -> dict[int, dict[str, dict[str, tuple[int, ...]]]]:
    """Return layer index -> collection (`params` or `batch_stats`) -> name -> shape, for weighted layers.

    Kernels are [kh, kw, in / groups, out] for `Conv`, [in, out] for `Dense` with the input flattened
    channels first, and [positions, in * kh * kw, out] for `Local`. With batch norm, `bias` is its β.
    """
    outputs = compute_output_shapes(graph)
    inputs = [Shape(graph.height, graph.width, graph.channels), *outputs]
    shapes: dict[int, dict[str, dict[str, tuple[int, ...]]]] = {}
    for index, (layer, input_shape, output_shape) in enumerate(
        zip(graph.layers, inputs, outputs, strict=False)
    ):
        kernel: tuple[int, ...]
        bias: tuple[int, ...] = (output_shape.channels,)
        match layer:
            case Conv():
                kernel = (layer.size, layer.size, input_shape.channels // layer.groups, layer.filters)
            case Dense():
                kernel = (math.prod(input_shape), layer.units)
            case Local():
                kernel = (
                    output_shape.height * output_shape.width,
                    input_shape.channels * layer.size**2,
                    layer.filters,
                )
                bias = tuple(output_shape)
            case ModuleOutput():
                for collection, name, shape in layer.variable_shapes:
                    shapes.setdefault(index, {"params": {}}).setdefault(collection, {})[name] = shape
                continue
            case BatchNorm():
                kernel = ()
            case _:
                continue
        shapes[index] = {"params": ({"kernel": kernel} if kernel else {}) | {"bias": bias}}
        if getattr(layer, "batch_norm", not kernel):
            shapes[index]["params"]["scale"] = bias
            shapes[index]["batch_stats"] = {"mean": bias, "var": bias}
    return shapes


def find_predictor_index(graph: Graph, head_index: int) -> int:
    """Return the index of the layer whose weights produce the input of the head at `head_index`."""
    for index in range(head_index - 1, -1, -1):
        if isinstance(graph.layers[index], Conv | Dense):
            return index
        if not isinstance(graph.layers[index], AvgPool | Dropout):
            break
    raise LayerError(head_index, graph.layers[head_index], "must follow a convolution or a dense layer")


def with_classes(graph: Graph, classes: int) -> Graph:
    """Return `graph` with its heads and their predictor layers resized for `classes`."""
    layers = list(graph.layers)
    for index, head in graph.heads.items():
        layers[index] = resized_head = replace(head, classes=classes)
        predictor_index = find_predictor_index(graph, index)
        field = "filters" if isinstance(layers[predictor_index], Conv) else "units"
        layers[predictor_index] = replace(layers[predictor_index], **{field: resized_head.input_channels})
    return replace(graph, layers=tuple(layers))


def with_logits(graph: Graph) -> Graph:
    """Return `graph` without the logistic before `new_coords` heads: decoding and the loss take logits."""
    layers = list(graph.layers)
    for index, head in graph.heads.items():
        if isinstance(head, Yolo) and head.new_coords:
            layers[index - 1] = replace(layers[index - 1], activation="linear")
    return replace(graph, layers=tuple(layers))


def with_image_size(graph: Graph, size: int | tuple[int, int]) -> Graph:
    """Return `graph` with the input `size`, a side or (width, height). Anchors keep their pixel size."""
    width, height = (size, size) if isinstance(size, int) else size
    if not 0 < min(width, height) <= max(width, height) <= MAX_IMAGE_SIDE:
        raise UserError(f"`image_size` must be from 1 to {MAX_IMAGE_SIDE}, got {width} × {height}")
    resized = replace(graph, width=width, height=height)
    if compute_variable_shapes(resized) != compute_variable_shapes(graph):
        raise UserError(f"this network's dense layers fix its input at {graph.width} × {graph.height}")
    return resized
