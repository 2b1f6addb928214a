"""Everything that differs between YOLOv4, YOLOX, YOLOv1 and a classifier. Other modules use `Head` only."""

from typing import Any

from yolojax.errors import UserError
from yolojax.graph import Graph
from yolojax.heads.anchor_based import AnchorHead
from yolojax.heads.anchor_free import AnchorFreeHead
from yolojax.heads.base import Head, LossSums
from yolojax.heads.classifier import ClassifierHead
from yolojax.heads.custom import CustomHead
from yolojax.heads.grid import GridHead
from yolojax.layers import AnchorFree, CustomOutput, Grid, Softmax, Yolo

__all__ = ["HEAD_CLASSES", "CustomHead", "Head", "LossSums", "build_head"]

HEAD_CLASSES: dict[type, type[Head[Any]]] = {
    Yolo: AnchorHead,
    AnchorFree: AnchorFreeHead,
    Grid: GridHead,
    Softmax: ClassifierHead,
}


def build_head(graph: Graph) -> Head[Any]:
    """Return the `Head` for the output layers of `graph`."""
    layer_types = [type(layer) for layer in graph.heads.values()]
    if len(set(layer_types)) == 1:
        layer = next(iter(graph.heads.values()))
        head_class = layer.code.value if isinstance(layer, CustomOutput) else HEAD_CLASSES[type(layer)]
        if head_class.is_convolutional or len(layer_types) == 1:
            return head_class(graph)
    raise UserError(
        "a network must end in convolutional heads of one type, one YOLOv1 grid or one softmax, "
        f"but its output layers are [{', '.join(layer_type.__name__ for layer_type in layer_types)}]"
    )
