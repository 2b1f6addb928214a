"""The anchor-based head of YOLOv3 and YOLOv4."""

import itertools
import math
from collections.abc import Sequence

import numpy as np
from msgspec.structs import replace

from yolojax import loss
from yolojax.config import Loss, Train
from yolojax.decode import MAX_LOG_SIZE, decode_anchors
from yolojax.graph import Graph, compute_output_shapes
from yolojax.heads.base import LossSums
from yolojax.heads.objectness import ObjectnessHead
from yolojax.heads.onnx_boxes import OnnxBuilder
from yolojax.layers import Yolo
from yolojax.models.anchors import compute_anchor_coverage, fit_anchors
from yolojax.structs import Array, GroundTruth

MIN_ANCHOR_COVERAGE = 0.8  # of the training boxes, for pretrained anchors to be kept


class AnchorHead(ObjectnessHead[Yolo]):
    def compute_loss(self, outputs: Sequence[Array], ground_truth: GroundTruth, settings: Loss) -> LossSums:
        return LossSums(loss.yolov4(outputs, ground_truth, self.layers, self.image_size, settings)._asdict())

    def decode_layer(
        self, logits: Array, layer: Yolo, image_size: tuple[float, float]
    ) -> tuple[Array, Array]:
        return decode_anchors(logits, layer, image_size)

    def fit_to_boxes(self, box_sizes: np.ndarray, settings: Train, *, is_pretrained: bool) -> Graph:
        """Fit the anchors. Those in no mask are dropped, so that every object has a positive anchor."""
        if not settings.fit_anchors:
            return self.graph
        used_anchors = {
            index: [layer.anchors[anchor_index] for anchor_index in layer.mask]
            for index, layer in zip(self.graph.heads, self.layers, strict=True)
        }
        unique_anchors = set(itertools.chain(*used_anchors.values()))
        anchors = tuple(sorted(unique_anchors, key=lambda anchor: (math.prod(anchor), anchor)))
        masks = {index: tuple(map(anchors.index, used)) for index, used in used_anchors.items()}
        # Pretrained box weights are specific to their anchors, and worth more than slightly better coverage.
        keeps_anchors = is_pretrained and compute_anchor_coverage(box_sizes, anchors) >= MIN_ANCHOR_COVERAGE
        if len(box_sizes) and not keeps_anchors:
            anchors = fit_anchors(box_sizes, sum(map(len, masks.values())))
            shapes, anchor_indices = compute_output_shapes(self.graph), itertools.count()
            finest_first = sorted(masks, key=lambda index: -shapes[index].width)
            masks = {i: tuple(itertools.islice(anchor_indices, len(masks[i]))) for i in finest_first}
        layers = (
            replace(layer, anchors=anchors, mask=masks[index]) if index in masks else layer
            for index, layer in enumerate(self.graph.layers)
        )
        return replace(self.graph, layers=tuple(layers))

    def add_onnx_box_fields(
        self, op: OnnxBuilder, layer: Yolo, logits: str, sigmoids: str, grid_shape: tuple[int, int, int]
    ) -> tuple[str, str]:
        offsets = op("Mul", op.slice(sigmoids, 2, 0, 2), float(layer.scale_xy))
        offsets = op("Sub", offsets, (layer.scale_xy - 1) / 2)
        if layer.new_coords:
            doubled = op("Mul", op.slice(sigmoids, 2, 2, 4), 2.0)
            factors = op("Mul", doubled, doubled)
        else:
            factors = op("Exp", op("Min", op.slice(logits, 2, 2, 4), MAX_LOG_SIZE))
        anchors = np.tile(np.array(layer.anchors, float)[list(layer.mask)], (1, math.prod(grid_shape[:2]), 1))
        return offsets, op("Mul", factors, anchors)
