"""Detectors on any backbone."""

from collections.abc import Sequence
from typing import Any, Literal

from msgspec.structs import replace

from yolojax.errors import UserError
from yolojax.graph import Graph, compute_output_shapes
from yolojax.layers import AnchorFree, Conv, CustomOutput, Grid, Output
from yolojax.user_code import UserCode
from yolojax.zoo.backbones import Backbone
from yolojax.zoo.builder import Builder
from yolojax.zoo.v4 import add_pan, build_anchor_heads


def build_detector(
    backbone: Backbone | Any,
    head: Literal["v1", "v4", "yolox"] | type = "v4",
    *,
    classes: int = 80,
    size: int = 416,
    width: int = 64,
    neck: bool = True,
) -> Graph:
    """Build a detector on `backbone`.

    Args:
        backbone: A `Backbone`, such as `resnet18()`. Or a Linen or NNX module that maps images
            [B, H, W, 3] in [0, 1] to one or more feature maps, channels last.
        head: A name, or a subclass of `heads.CustomHead`. "v1" reads the coarsest feature map. The others
            read up to three, through YOLOv4's SPP and PAN.
        width: The neck's filter count on the finest feature map. It doubles on each coarser one.
        neck: If false, each feature map goes directly to a predictor.
    """
    if not isinstance(backbone, Backbone):
        from yolojax.zoo.flax_backbone import wrap_module  # imports JAX

        backbone = wrap_module(backbone, size)
    net, sources = Builder(), backbone.feature_indices[-3:]
    net.add(*backbone.layers)
    graph = backbone.build_graph(size)
    if head == "v1":
        if neck:
            net.conv(4 * width, 3)
            net.conv(4 * width, 3)
        grid = Grid(classes, side=compute_output_shapes(graph)[sources[-1]].height, per_cell=True)
        net.add(Conv(grid.input_channels), grid)
        return replace(graph, layers=tuple(net.layers))
    outputs = _build_output_layers(head, classes, len(sources))
    if neck:
        add_pan(net, sources, outputs, width)
    else:
        for source, output in zip(sources, outputs, strict=True):
            net.route(source)
            net.add(Conv(output.input_channels), output)
    return replace(graph, layers=tuple(net.layers))


def _build_output_layers(head: str | type, classes: int, count: int) -> Sequence[Output]:
    if head == "v4":
        return build_anchor_heads(classes, count)
    if head == "yolox":
        return [AnchorFree(classes)] * count
    if hasattr(head, "count_channels") and isinstance(head, type):
        return [CustomOutput(classes, UserCode(head))] * count
    raise UserError(f"`head` must be 'v1', 'v4', 'yolox' or a subclass of CustomHead, got {head!r}")
