"""Parsing a Darknet `.cfg` file into a `Graph`. Keys that affect only Darknet's training are ignored."""

import math
from pathlib import Path
from typing import cast, get_args

from msgspec.structs import replace

from yolojax.darknet.sections import Section, read_text, split_sections
from yolojax.errors import UserError
from yolojax.graph import MAX_IMAGE_SIDE, Graph, LayerError, compute_output_shapes, compute_variable_shapes
from yolojax.layers import (
    Activation,
    AvgPool,
    BatchNorm,
    Conv,
    Crop,
    Dense,
    Dropout,
    Grid,
    Layer,
    Local,
    LocalAvgPool,
    MaxPool,
    Multiply,
    Reorg,
    Route,
    Shortcut,
    Softmax,
    Upsample,
    Yolo,
)

MAX_LAYERS = 2000
MAX_WINDOW_SIZE = 255
MAX_ELEMENTS = 1 << 30  # of all kernels together, and of each layer's output: 4 GiB of float32

GREEDY_NMS_EXPONENT = 0.6  # Darknet's `greedynms` is DIoU-NMS with this exponent, regardless of `beta_nms`

_SECTION_ALIASES = {
    "network": "net",
    "conv": "convolutional",
    "conn": "connected",
    "max": "maxpool",
    "avg": "avgpool",
    "soft": "softmax",
}
# Section -> key that changes the outputs -> its neutral value, or None if every value has an effect.
_UNSUPPORTED_KEYS: dict[str, dict[str, int | None]] = {
    "convolutional": {
        "antialiasing": 0,
        "binary": 0,
        "bin_output": 0,
        "coordconv": 0,
        "flipped": 0,
        "xnor": 0,
        "share_index": None,
    },
    "maxpool": {"antialiasing": 0, "maxpool_depth": 0, "maxpool_zero_nonmax": 0},
    "shortcut": {"alpha": 1, "beta": 1},
    "detection": {"coords": 4},
    "region": {"coords": 4, "classfix": 0, "tree": None, "map": None},
    "reorg": {"reverse": 0},
    "reorg3d": {"reverse": 0},
    "softmax": {"groups": 1, "temperature": 1, "spatial": 0, "tree": None},
}
_MULTIPLY_ACTIVATIONS = ("linear", "leaky", "logistic", "relu", "relu6")  # Darknet skips swish and mish there
_UNSUPPORTED_COMMON_KEYS = {"dontload": 0, "dontloadscales": 0, "numload": 0}
_UNSUPPORTED_KEY_MESSAGE = (
    "changes the network's outputs and is not supported. Use a model without this option"
)


def read_cfg(path: Path) -> Graph:
    """Parse the `.cfg` file at `path`. Errors name the file and the line."""
    return parse_cfg(read_text(path, errors="replace"), str(path))  # comments may use any encoding


def parse_cfg(text: str, source: str = "cfg") -> Graph:
    """Parse the `text` of a `.cfg` file. `source` is the file name in error messages."""
    sections = split_sections(text, source)
    for section in sections:
        section.kind = _SECTION_ALIASES.get(section.kind, section.kind)
    if sections and sections[-1].kind == "cost":  # a classifier's training loss
        sections.pop()
    if len(sections) < 2 or sections[0].kind != "net":
        raise UserError(f"{source}: needs a [net] section followed by layers. Is this a Darknet .cfg?")
    net_section, *layer_sections = sections
    if len(layer_sections) > MAX_LAYERS:
        raise layer_sections[MAX_LAYERS].create_error(f"exceeds the limit of {MAX_LAYERS} layers")

    graph = Graph(
        tuple(_parse_layer(section, index) for index, section in enumerate(layer_sections)),
        width=net_section.get_int("width", high=MAX_IMAGE_SIDE),
        height=net_section.get_int("height", high=MAX_IMAGE_SIDE),
        channels=net_section.get_int("channels"),
        letterbox=net_section.get_bool("letter_box"),
    )
    if graph.channels not in (1, 3):
        raise net_section.create_error(
            "is not supported. Images have 1 channel (grayscale) or 3 (RGB)", "channels"
        )
    try:
        graph = _infer_softmax_classes(graph)
        _check_size_limits(graph, layer_sections)
        graph = scale_region_anchors(graph, exponent=1)
    except LayerError as error:
        raise UserError(f"{source} line {layer_sections[error.index].line_number}: {error}") from None
    _check_heads(graph, layer_sections)
    return _apply_nms_options(graph, layer_sections[max(graph.heads)]) if graph.heads else graph


def scale_region_anchors(graph: Graph, exponent: int) -> Graph:
    """Convert the anchors of `[region]` heads from cells to pixels, or back if `exponent` is -1."""
    layers, shapes = list(graph.layers), compute_output_shapes(graph)
    for index, head in graph.heads.items():
        if isinstance(head, Yolo) and head.softmax:
            x_scale = (graph.width / shapes[index].width) ** exponent
            y_scale = (graph.height / shapes[index].height) ** exponent
            anchors = tuple((head.anchors[i][0] * x_scale, head.anchors[i][1] * y_scale) for i in head.mask)
            layers[index] = replace(head, anchors=anchors, mask=tuple(range(len(anchors))))
    return replace(graph, layers=tuple(layers))


def _parse_layer(section: Section, index: int) -> Layer:
    for key, neutral_value in (_UNSUPPORTED_KEYS.get(section.kind, {}) | _UNSUPPORTED_COMMON_KEYS).items():
        if key in section.options and (
            neutral_value is None or section.get_float(key, neutral_value) != neutral_value
        ):
            raise section.create_error(_UNSUPPORTED_KEY_MESSAGE, key)

    match section.kind:
        case "convolutional":
            return _parse_conv(section)
        case "local":
            return _parse_local(section)
        case "connected":
            batch_norm = section.get_bool("batch_normalize")
            return Dense(section.get_int("output", 1), batch_norm, _parse_activation(section, "logistic"))
        case "batchnorm":
            return BatchNorm()
        case "maxpool" | "local_avgpool":
            size = _parse_window_option(section, "size", default=_parse_window_option(section, "stride"))
            padding = section.get_int("padding", size - 1, low=0, high=2 * (size - 1))
            return (MaxPool if section.kind == "maxpool" else LocalAvgPool)(
                size, _parse_stride(section), padding
            )
        case "avgpool":
            return AvgPool()
        case "route":
            groups = section.get_int("groups", 1)
            group = section.get_int("group_id", 0, low=0, high=groups - 1)
            return Route(_parse_sources(section, "layers", index), groups, group)
        case "shortcut":
            section.get_choice("weights_type", "none", ["none"])
            return Shortcut(_parse_sources(section, "from", index), _parse_activation(section, "linear"))
        case "sam" | "scale_channels":
            activation = section.get_choice("activation", "linear", _MULTIPLY_ACTIVATIONS)
            return Multiply((_parse_sources(section, "from", index)[0],), cast(Activation, activation))
        case "reorg" | "reorg3d":
            return Reorg(_parse_window_option(section, "stride"), is_3d=section.kind == "reorg3d")
        case "upsample":
            return Upsample(_parse_window_option(section, "stride", 2), section.get_float("scale", 1.0))
        case "dropout":
            return Dropout(section.get_float("probability", 0.2, high=1))
        case "crop":
            height, width = section.get_int("crop_height"), section.get_int("crop_width")
            return Crop(height, width, rescale=not section.get_bool("noadjust"))
        case "yolo":
            return _parse_yolo(section)
        case "region":
            if not section.get_bool("softmax"):
                raise section.create_error("is supported only with softmax=1", "softmax")
            head = _parse_yolo(section)
            return Yolo(head.classes, head.anchors, head.mask, softmax=True)
        case "detection":
            counts = section.get_int("classes", 1), section.get_int("side", 7), section.get_int("num", 1)
            return Grid(*counts, sqrt=section.get_bool("sqrt"), softmax=section.get_bool("softmax"))
        case "softmax":
            return Softmax(classes=0)
        case _:
            raise section.create_error(
                "is not a supported layer. The v1 to v4, v7 and Yolo-Fastest families are supported"
            )


def _parse_activation(section: Section, default: Activation) -> Activation:
    return cast(Activation, section.get_choice("activation", default, get_args(Activation)))


def _parse_window_option(section: Section, key: str, default: int = 1, *, low: int = 1) -> int:
    """Return a window size, stride or padding, from `low` to `MAX_WINDOW_SIZE`."""
    return section.get_int(key, default, low=low, high=MAX_WINDOW_SIZE)


def _parse_stride(section: Section) -> int:
    stride = _parse_window_option(section, "stride")
    stride_x, stride_y = (_parse_window_option(section, key, stride) for key in ("stride_x", "stride_y"))
    if stride_x != stride_y:
        raise section.create_error(_UNSUPPORTED_KEY_MESSAGE, "stride_x" if stride_x != stride else "stride_y")
    return stride_x


def _parse_sources(section: Section, key: str, index: int) -> tuple[int, ...]:
    """Return absolute layer indices. Negative values of `key` are relative to `index`."""
    return tuple(value % index for value in section.get_ints(key, low=-index, high=index - 1))


def _parse_conv(section: Section) -> Conv:
    size = _parse_window_option(section, "size")
    return Conv(
        section.get_int("filters", 1),
        size,
        _parse_stride(section),
        padding=size // 2 if section.get_bool("pad") else _parse_window_option(section, "padding", 0, low=0),
        groups=section.get_int("groups", 1),
        batch_norm=section.get_bool("batch_normalize") or section.get_bool("cbn"),
        activation=_parse_activation(section, "logistic"),
        dilation=_parse_window_option(section, "dilation") if size > 1 else 1,
    )


def _parse_local(section: Section) -> Local:
    size, padding = _parse_window_option(section, "size"), section.get_int("pad", 0, low=0)
    # Darknet treats `pad` as a boolean for the output shape, but as a pixel count when it extracts patches.
    if padding and size != 2 * padding + 1:
        raise section.create_error(f"must be 0 or (size - 1) / 2 in [local], and size is {size}", "pad")
    stride = _parse_window_option(section, "stride")
    return Local(section.get_int("filters", 1), size, stride, padding, _parse_activation(section, "logistic"))


def _parse_yolo(section: Section) -> Yolo:
    anchor_sides = section.get_floats("anchors", low=1e-6)
    if len(anchor_sides) % 2:
        raise section.create_error(
            f"has {len(anchor_sides)} values, but needs pairs of width and height", "anchors"
        )
    anchors = tuple(zip(anchor_sides[::2], anchor_sides[1::2], strict=True))
    if "mask" in section.options:
        mask = section.get_ints("mask", low=0, high=len(anchors) - 1)
    else:
        mask = tuple(range(section.get_int("num", 1, high=len(anchors))))
    scale_xy = section.get_float("scale_x_y", 1.0, low=1e-6)
    return Yolo(section.get_int("classes", 20), anchors, mask, scale_xy, section.get_bool("new_coords"))


def _apply_nms_options(graph: Graph, last_head: Section) -> Graph:
    match last_head.get_choice("nms_kind", "default", ["default", "greedynms", "diounms"]):
        case "greedynms":
            return replace(graph, nms="diou", nms_exponent=GREEDY_NMS_EXPONENT)
        case "diounms":
            return replace(graph, nms="diou", nms_exponent=last_head.get_float("beta_nms", 0.6, low=1e-6))
        case _:
            return graph


def _infer_softmax_classes(graph: Graph) -> Graph:
    """Set the class count of a final `[softmax]`, which the cfg omits, to the size of its input."""
    *body, last_layer = graph.layers
    if not body or not isinstance(last_layer, Softmax):
        return graph
    classes = math.prod(compute_output_shapes(replace(graph, layers=tuple(body)))[-1])
    return replace(graph, layers=(*body, Softmax(classes)))


def _check_size_limits(graph: Graph, sections: list[Section]) -> None:
    variable_shapes, weight_count = compute_variable_shapes(graph), 0
    for index, output_shape in enumerate(compute_output_shapes(graph)):
        if index in variable_shapes:
            weight_count += math.prod(variable_shapes[index]["params"].get("kernel", ()))
        counts = {"cumulative weight count": weight_count, "output size": math.prod(output_shape)}
        for quantity, count in counts.items():
            if count > MAX_ELEMENTS:
                raise sections[index].create_error(
                    f"{quantity} of {count:,} exceeds the limit of {MAX_ELEMENTS:,}"
                )


def _check_heads(graph: Graph, sections: list[Section]) -> None:
    heads = graph.heads
    for index, head in heads.items():
        section, previous_layer = sections[index], graph.layers[index - 1]
        if len(heads) > 1 and not (isinstance(head, Yolo) and not head.softmax):
            raise section.create_error("must be the network's only head")
        if head.classes != graph.classes:
            raise section.create_error(f"differs from the first head's {graph.classes} classes", "classes")
        has_logistic_input = isinstance(previous_layer, Conv) and previous_layer.activation == "logistic"
        if isinstance(head, Yolo) and head.new_coords and not has_logistic_input:
            raise section.create_error("needs activation=logistic in the preceding convolution", "new_coords")

    # Darknet applies a sigmoid to these layers' outputs and yolojax keeps logits, so a consumer would differ.
    logit_indices = {
        *heads,
        *(index - 1 for index, head in heads.items() if getattr(head, "new_coords", False)),
    }
    for index, layer in enumerate(graph.layers):
        input_indices = set(getattr(layer, "sources", ())) | (
            set() if isinstance(layer, Route) else {index - 1}
        )
        if input_indices & (set(heads) if index in heads else logit_indices):
            raise sections[index].create_error("reads a head's output. Add a [route] to an earlier layer")
