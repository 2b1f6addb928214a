"""Formatting a `Graph` as `.cfg` text. Defaults are explicit, because OpenCV 4's differ from Darknet's."""

from collections.abc import Sequence
from typing import assert_never

from yolojax.darknet.cfg import parse_cfg, scale_region_anchors
from yolojax.errors import UserError
from yolojax.graph import Graph, Shape, compute_output_shapes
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
    Reorg,
    Route,
    Shortcut,
    Softmax,
    Upsample,
    Yolo,
)

LETTERBOX_PAD_VALUE = 128  # Darknet's fixed padding of 0.5, as uint8
_INEXPRESSIBLE_MESSAGE = "Darknet cannot express this network"


def format_cfg(graph: Graph) -> str:
    """Return cfg text that parses to `graph`. Raises `UserError` if Darknet cannot express `graph`."""
    _check_fixed_parameters(graph)
    net_section = _format_section(
        "net",
        batch=1,
        subdivisions=1,
        width=graph.width,
        height=graph.height,
        channels=graph.channels,
        letter_box=graph.letterbox,
    )
    layers, shapes = scale_region_anchors(graph, exponent=-1).layers, compute_output_shapes(graph)
    layer_sections = (_format_layer(layer, index, graph, shapes) for index, layer in enumerate(layers))
    text = "\n".join([net_section, *layer_sections])
    parse_cfg(text, f"{_INEXPRESSIBLE_MESSAGE}: generated cfg")  # validates the layers
    return text


def _check_fixed_parameters(graph: Graph) -> None:
    """Reject values of `graph` that differ from Darknet's constants, for which a cfg has no key."""
    if graph.normalizes_input:
        cause = (
            f"it normalises its input with input_mean={graph.input_mean} and input_std={graph.input_std}, "
            "but Darknet only divides by 255"
        )
    elif graph.letterbox and graph.pad_value != LETTERBOX_PAD_VALUE:
        cause = (
            f"it letterboxes with pad_value={graph.pad_value}, but Darknet pads with {LETTERBOX_PAD_VALUE}"
        )
    elif graph.letterbox and graph.letterbox_alignment != "center":
        cause = f"it has letterbox_alignment={graph.letterbox_alignment}, but Darknet centers the image"
    elif graph.batch_norm_epsilon != BATCH_NORM_EPSILON:
        cause = f"it has batch_norm_epsilon={graph.batch_norm_epsilon}, but Darknet uses {BATCH_NORM_EPSILON}"
    else:
        return
    raise UserError(f'{_INEXPRESSIBLE_MESSAGE}: {cause}. Use `format="onnx"`')


def _format_section(kind: str, **options: object) -> str:
    """Format one section, omitting the `options` that are None."""
    lines = [f"{key}={_format_value(value)}" for key, value in options.items() if value is not None]
    return "\n".join([f"[{kind}]", *lines, ""])


def _format_value(value: object) -> str:
    if isinstance(value, tuple):
        return ",".join(map(_format_value, value))
    return str(int(value) if isinstance(value, bool) else value).removesuffix(".0")


def _format_layer(layer: Layer, index: int, graph: Graph, shapes: Sequence[Shape]) -> str:
    match layer:
        case Conv():
            has_same_padding = layer.padding == layer.size // 2
            return _format_section(
                "convolutional",
                batch_normalize=layer.batch_norm or None,
                filters=layer.filters,
                groups=layer.groups if layer.groups > 1 else None,
                size=layer.size,
                stride=layer.stride,
                dilation=layer.dilation if layer.dilation > 1 else None,
                pad=has_same_padding,
                padding=None if has_same_padding else layer.padding,
                activation=layer.activation,
            )
        case Local(filters, size, stride, padding, activation):
            return _format_section(
                "local", filters=filters, size=size, stride=stride, pad=padding, activation=activation
            )
        case Dense(units, batch_norm, activation):
            return _format_section(
                "connected", batch_normalize=batch_norm or None, output=units, activation=activation
            )
        case MaxPool(size, stride, padding):
            return _format_section(
                "maxpool", size=size, stride=stride, padding=None if padding == size - 1 else padding
            )
        case LocalAvgPool(size, stride, padding):
            return _format_section("local_avgpool", size=size, stride=stride, padding=padding)
        case BatchNorm():
            return _format_section("batchnorm")
        case Reorg(stride, is_3d):
            return _format_section("reorg3d" if is_3d else "reorg", stride=stride)
        case Multiply((source,), activation):
            options = {"from": source - index, "activation": activation}
            if shapes[index - 1] == shapes[index]:
                return _format_section("sam", **options)
            is_spatial = shapes[index - 1].channels != shapes[index].channels
            return _format_section("scale_channels", **options, scale_wh=is_spatial or None)
        case AvgPool():
            return _format_section("avgpool")
        case Route(sources, groups, group):
            group_options = {"groups": groups, "group_id": group} if groups > 1 else {}
            return _format_section(
                "route", layers=tuple(source - index for source in sources), **group_options
            )
        case Shortcut(sources, activation):
            offsets = tuple(source - index for source in sources)
            return _format_section("shortcut", **{"from": offsets}, activation=activation)
        case Upsample(stride, scale):
            return _format_section("upsample", stride=stride, scale=None if scale == 1 else scale)
        case Dropout(rate):
            return _format_section("dropout", probability=rate)
        case Crop(height, width, rescale):
            return _format_section("crop", crop_height=height, crop_width=width, noadjust=not rescale)
        case Yolo(classes, anchors, softmax=True):
            shape = {"anchors": anchors, "classes": classes, "coords": 4, "num": len(anchors)}
            return _format_section("region", **shape, softmax=1, bias_match=1, thresh=0, nms_threshold=0)
        case Yolo():
            return _format_section(
                "yolo",
                mask=layer.mask,
                anchors=layer.anchors,
                classes=layer.classes,
                num=len(layer.anchors),
                scale_x_y=layer.scale_xy,
                new_coords=layer.new_coords or None,
                **_get_nms_options(graph),
                # Only OpenCV 4 reads these. Its defaults zero scores below 0.2 and may apply NMS.
                thresh=0,
                nms_threshold=0,
            )
        case Grid(per_cell=True):
            raise UserError(f"{_INEXPRESSIBLE_MESSAGE}: its grid has a convolutional predictor")
        case Grid(classes, side, boxes, sqrt, softmax):
            shape = {"classes": classes, "coords": 4, "side": side, "num": boxes}
            return _format_section(
                "detection", **shape, sqrt=sqrt, softmax=softmax, rescore=1, **_get_nms_options(graph)
            )
        case AnchorFree():
            raise UserError(f'{_INEXPRESSIBLE_MESSAGE}: layer {index} is anchor-free. Use `format="onnx"`')
        case ModuleOutput() | CustomOutput():
            raise UserError(f'{_INEXPRESSIBLE_MESSAGE}: it has custom code. Use `format="stablehlo"`')
        case Softmax():
            return _format_section("softmax")
        case _:
            assert_never(layer)


def _get_nms_options(graph: Graph) -> dict[str, object]:
    # The meaning of `greedynms` differs between Darknet versions, so it is never written.
    return {"nms_kind": "diounms", "beta_nms": graph.nms_exponent} if graph.nms == "diou" else {}
