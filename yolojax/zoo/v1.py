"""YOLOv1 and Fast YOLO. Layers are in Darknet's order, so its weight files load unmodified."""

from yolojax.graph import Graph
from yolojax.layers import (
    AvgPool,
    Dense,
    Dropout,
    Grid,
    Local,
    Softmax,
)
from yolojax.zoo.builder import Builder


def yolov1(
    classes: int = 20,
    size: int = 448,
    *,
    side: int = 7,
    boxes: int = 2,
    batch_norm: bool = False,
    local: bool = False,
) -> Graph:
    """Build YOLOv1: 24 convolutions and 2 dense layers (Redmon et al., arXiv:1506.02640).

    Darknet's later `yolov1.cfg` is `boxes=3, batch_norm=True, local=True`.
    """
    net = _build_v1_backbone(batch_norm)
    for stride in (1, 2, 1, 1):
        net.conv(1024, 3, stride)
    hidden_layer = Local(256, 3, padding=1, activation="leaky") if local else Dense(4096, activation="leaky")
    net.add(hidden_layer, Dropout(0.5))
    net.grid_head(Grid(classes, side, boxes))
    return Graph(tuple(net.layers), size, size)


def yolov1_classifier(classes: int = 1000, size: int = 224, *, batch_norm: bool = False) -> Graph:
    """Build YOLOv1's pretraining network: its first 20 convolutions, an average pool and a dense layer."""
    net = _build_v1_backbone(batch_norm)
    net.add(AvgPool(), Dense(classes), Softmax(classes))
    return Graph(tuple(net.layers), size, size)


def _build_v1_backbone(batch_norm: bool) -> Builder:
    net = Builder(batch_norm=batch_norm)
    net.conv(64, 7, stride=2)
    net.pool()
    net.conv(192, 3)
    net.pool()
    for filters, repeats in ((128, 1), (256, 4)):
        net.bottlenecks(filters, repeats)
        net.bottlenecks(2 * filters, 1)
        net.pool()
    net.bottlenecks(512, 2)
    return net


def fast_yolo(
    classes: int = 20, size: int = 448, *, side: int = 7, boxes: int = 2, batch_norm: bool = False
) -> Graph:
    """Build the YOLOv1 paper's Fast YOLO: 9 convolutions and 3 dense layers."""
    net = _build_fast_backbone(batch_norm)
    net.conv(1024, 3)
    net.conv(1024, 3)
    net.add(Dense(256), Dense(4096, activation="leaky"), Dropout(0.5))
    net.grid_head(Grid(classes, side, boxes))
    return Graph(tuple(net.layers), size, size)


def yolov1_tiny(classes: int = 20, size: int = 448, *, side: int = 7, boxes: int = 2) -> Graph:
    """Build Darknet's later version of Fast YOLO: 8 batch-normalised convolutions and one dense layer."""
    net = _build_fast_backbone(batch_norm=True)
    net.conv(256, 3)
    net.grid_head(Grid(classes, side, boxes))
    return Graph(tuple(net.layers), size, size)


def _build_fast_backbone(batch_norm: bool) -> Builder:
    net = Builder(batch_norm=batch_norm)
    for filters in (16, 32, 64, 128, 256, 512):
        net.conv(filters, 3)
        net.pool()
    net.conv(1024, 3)
    return net
