"""The anchor-free head of YOLOX."""

from collections.abc import Sequence

import numpy as np

from yolojax import loss
from yolojax.config import Loss
from yolojax.decode import MAX_LOG_SIZE, decode_anchor_free
from yolojax.heads.base import LossSums
from yolojax.heads.objectness import ObjectnessHead
from yolojax.heads.onnx_boxes import OnnxBuilder
from yolojax.layers import AnchorFree
from yolojax.structs import Array, GroundTruth


class AnchorFreeHead(ObjectnessHead[AnchorFree]):
    def compute_loss(self, outputs: Sequence[Array], ground_truth: GroundTruth, settings: Loss) -> LossSums:
        terms, positive_count = loss.yolox(outputs, ground_truth, self.layers, self.image_size, settings)
        return LossSums(terms._asdict(), positive_count)

    def decode_layer(
        self, logits: Array, layer: AnchorFree, image_size: tuple[float, float]
    ) -> tuple[Array, Array]:
        return decode_anchor_free(logits, layer, image_size)

    def add_onnx_box_fields(
        self, op: OnnxBuilder, layer: AnchorFree, logits: str, sigmoids: str, grid_shape: tuple[int, int, int]
    ) -> tuple[str, str]:
        strides = np.divide(self.image_size, grid_shape[1::-1])
        sizes_in_cells = op("Exp", op("Min", op.slice(logits, 2, 2, 4), MAX_LOG_SIZE))
        return op.slice(logits, 2, 0, 2), op("Mul", sizes_in_cells, strides[None, None])
