"""YOLOv4 and YOLOv4-tiny. Layers are in Darknet's order, so its weight files load unmodified."""

from collections.abc import Sequence

from yolojax.graph import Graph
from yolojax.layers import Output, Route, Shortcut, Upsample, Yolo
from yolojax.zoo.builder import Builder

V4_ANCHORS = ((12, 16), (19, 36), (40, 28), (36, 75), (76, 55), (72, 146), (142, 110), (192, 243), (459, 401))
TINY_ANCHORS = ((10, 14), (23, 27), (37, 58), (81, 82), (135, 169), (344, 319))


def yolov4(classes: int = 80, size: int = 608) -> Graph:
    """Build YOLOv4: CSPDarknet53 with Mish, then SPP and PAN (Bochkovskiy et al., arXiv:2004.10934)."""
    net = Builder("mish")
    net.conv(32, 3)
    csp_stage(net, 64, 1, width=64, squeeze=32)
    csp_stage(net, 128, 2)
    c3, c4 = csp_stage(net, 256, 8), csp_stage(net, 512, 8)
    c5 = csp_stage(net, 1024, 4)
    net.activation = "leaky"
    add_pan(net, (c3, c4, c5), build_anchor_heads(classes, 3), width=128)
    return Graph(tuple(net.layers), size, size, nms="diou")


def build_anchor_heads(classes: int, count: int) -> list[Yolo]:
    """Return the `count` coarsest of YOLOv4's three output layers, from fine to coarse."""
    masks_and_scales = (((0, 1, 2), 1.2), ((3, 4, 5), 1.1), ((6, 7, 8), 1.05))
    return [Yolo(classes, V4_ANCHORS, mask, scale) for mask, scale in masks_and_scales[-count:]]


def add_pan(net: Builder, sources: Sequence[int], heads: Sequence[Output], width: int) -> None:
    """Add SPP, the path aggregation network, and one of `heads` for each of `sources`.

    Both are ordered from fine to coarse, and the last source is the last layer. The finest level has `width`
    filters, and each coarser one twice as many.
    """
    widths = [width << level for level in range(len(sources))]
    spp(net, _add_neck_block(net, widths[-1], repeats=1))
    laterals = [_add_neck_block(net, widths[-1], repeats=1)]
    for source, filters in zip(sources[-2::-1], widths[-2::-1], strict=True):
        laterals.insert(0, _add_top_down_stage(net, source, filters))
    previous = laterals[0]
    for level, (lateral, filters, head) in enumerate(zip(laterals, widths, heads, strict=True)):
        if level:
            previous = _add_bottom_up_stage(net, previous, lateral, filters)
        net.anchor_head(2 * filters, head)


def csp_stage(net: Builder, filters: int, blocks: int, *, width: int = 0, squeeze: int = 0) -> int:
    """Add a stride-2 convolution, then `blocks` residual blocks concatenated with a bypass branch.

    `width` is each branch's channel count (default `filters // 2`), and `squeeze` is the channel count
    inside a residual block (default `width`).
    """
    width = width or filters // 2
    downsampled = net.conv(filters, 3, stride=2)
    bypass = net.conv(width, 1)
    net.route(downsampled)
    residual = net.conv(width, 1)
    for _ in range(blocks):
        net.conv(squeeze or width, 1)
        net.conv(width, 3)
        residual = net.add(Shortcut((residual,)))
    net.route(net.conv(width, 1), bypass)
    return net.conv(filters, 1)


def spp(net: Builder, source: int) -> int:
    """Add spatial pyramid pooling: concatenate `source` with its max pools of sizes 5, 9 and 13."""
    pools = [net.pool(5, stride=1)]
    for size in (9, 13):
        net.route(source)
        pools.append(net.pool(size, stride=1))
    return net.route(*reversed(pools), source)


def _add_neck_block(net: Builder, filters: int, repeats: int) -> int:
    net.bottlenecks(filters, repeats)
    return net.conv(filters, 1)


def _add_top_down_stage(net: Builder, fine_source: int, filters: int) -> int:
    net.conv(filters, 1)
    upsampled = net.add(Upsample())
    net.route(fine_source)
    net.route(net.conv(filters, 1), upsampled)
    return _add_neck_block(net, filters, repeats=2)


def _add_bottom_up_stage(net: Builder, fine_source: int, coarse_source: int, filters: int) -> int:
    net.route(fine_source)
    net.route(net.conv(filters, 3, stride=2), coarse_source)
    return _add_neck_block(net, filters, repeats=2)


def yolov4_tiny(
    classes: int = 80,
    size: int = 416,
    *,
    width: int = 32,
    anchors: Sequence[tuple[float, float]] = TINY_ANCHORS,
    fine_mask: tuple[int, ...] = (1, 2, 3),
) -> Graph:
    """Build YOLOv4-tiny. `width` is the first layer's filter count, and scales all other layers.

    The default `fine_mask` is the released model's, which leaves the smallest anchor unused.
    """
    net = Builder()
    net.conv(width, 3, stride=2)
    net.conv(2 * width, 3, stride=2)
    _, _, c4 = (tiny_block(net, scale * width) for scale in (2, 4, 8))
    net.conv(16 * width, 3)
    p5 = net.conv(8 * width, 1)
    net.anchor_head(16 * width, Yolo(classes, tuple(anchors), (3, 4, 5), scale_xy=1.05))
    net.route(p5)
    net.conv(4 * width, 1)
    net.route(net.add(Upsample()), c4)
    net.anchor_head(8 * width, Yolo(classes, tuple(anchors), fine_mask, scale_xy=1.05))
    return Graph(tuple(net.layers), size, size, nms="diou")


def tiny_block(net: Builder, filters: int) -> int:
    """Add a CSP block and a max pool. Return the index of the layer that merges the inner branches."""
    block_input = net.conv(filters, 3)
    net.add(Route((block_input,), groups=2, group=1))
    inner_conv = net.conv(filters // 2, 3)
    net.route(net.conv(filters // 2, 3), inner_conv)
    merged = net.conv(filters, 1)
    net.route(block_input, merged)
    net.pool()
    return merged
