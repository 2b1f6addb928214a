"""YOLOv7-tiny, with layers in the order of Darknet's `yolov7-tiny.cfg`."""

from yolojax.graph import Graph
from yolojax.layers import Conv, Upsample, Yolo
from yolojax.zoo.builder import Builder
from yolojax.zoo.v4 import spp

ANCHORS = ((10, 13), (16, 30), (33, 23), (30, 61), (62, 45), (59, 119), (116, 90), (156, 198), (373, 326))


def yolov7_tiny(classes: int = 80, size: int = 416) -> Graph:
    """Build YOLOv7-tiny: ELAN blocks, SPP and PAN (Wang et al., arXiv:2207.02696)."""
    net = Builder()
    net.conv(32, 3, stride=2)
    stage_outputs = [_add_elan_block(net, net.conv(64, 3, stride=2), 32)]
    for filters in (64, 128, 256):
        stage_outputs.append(_add_elan_block(net, net.pool(), filters))
    _, c3, c4, c5 = stage_outputs

    bypass = net.conv(256, 1)
    net.route(c5)
    spp(net, net.conv(256, 1))
    net.route(bypass, net.conv(256, 1))
    p5 = net.conv(256, 1)
    p4 = _add_top_down_stage(net, c4, 128)
    n3 = _add_top_down_stage(net, c3, 64)
    n4 = _add_elan_block(net, net.route(net.conv(128, 3, stride=2), p4), 64)
    n5 = _add_elan_block(net, net.route(net.conv(256, 3, stride=2), p5), 128)
    for source, filters, mask in ((n3, 128, (0, 1, 2)), (n4, 256, (3, 4, 5)), (n5, 512, (6, 7, 8))):
        head = Yolo(classes, ANCHORS, mask, scale_xy=2.0, new_coords=True)
        net.route(source)
        net.conv(filters, 3)
        net.add(Conv(head.input_channels, activation="logistic"), head)
    return Graph(tuple(net.layers), size, size, nms="diou")


def _add_elan_block(net: Builder, source: int, filters: int) -> int:
    """Concatenate four branches of `filters` channels from the last layer, `source`, and merge them."""
    bypass = net.conv(filters, 1)
    net.route(source)
    net.route(bypass, net.conv(filters, 1), net.conv(filters, 3), net.conv(filters, 3))
    return net.conv(2 * filters, 1)


def _add_top_down_stage(net: Builder, fine_source: int, filters: int) -> int:
    net.conv(filters, 1)
    upsampled = net.add(Upsample())
    net.route(fine_source)
    return _add_elan_block(net, net.route(net.conv(filters, 1), upsampled), filters // 2)
