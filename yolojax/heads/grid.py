"""The grid head of YOLOv1."""

import math
from collections.abc import Sequence

import numpy as np
from msgspec.structs import replace

from yolojax import loss
from yolojax.config import Loss, Train
from yolojax.decode import decode_grid
from yolojax.graph import Graph, compute_output_shapes, find_predictor_index
from yolojax.heads.base import Head, LayerParams, LossSums
from yolojax.heads.onnx_boxes import OnnxBuilder, OnnxCandidates, add_onnx_candidates
from yolojax.layers import Grid
from yolojax.structs import Array, GroundTruth

PRIOR_BOX_SIDE = 0.2  # as a fraction of the image


class GridHead(Head[Grid]):
    """One vector of three blocks: all cells' class scores, then confidences, then box coordinates."""

    def compute_loss(self, outputs: Sequence[Array], ground_truth: GroundTruth, settings: Loss) -> LossSums:
        terms = loss.yolov1(outputs[0], ground_truth, self.layers[0], self.image_size, settings)
        return LossSums(terms._asdict())

    def decode(self, outputs: Sequence[Array]) -> tuple[Array, Array]:
        return decode_grid(outputs[0], self.layers[0], self.image_size)

    def compute_prior_bias(self, layer: Grid) -> np.ndarray:
        cell_count = 1 if layer.per_cell else layer.side**2
        side = PRIOR_BOX_SIDE ** (0.5 if layer.sqrt else 1)
        classes = np.full(cell_count * layer.classes, 1 / layer.classes)
        confidences = np.zeros(cell_count * layer.boxes)
        coordinates = np.tile([0.5, 0.5, side, side], cell_count * layer.boxes)
        return np.concatenate([classes, confidences, coordinates])

    def initialize_predictor(self, layer: Grid, params: LayerParams, seed: int) -> LayerParams:
        params = super().initialize_predictor(layer, params, seed)
        (index,) = self.graph.heads
        input_shape = compute_output_shapes(self.graph)[find_predictor_index(self.graph, index) - 1]
        if not layer.per_cell and input_shape[:2] == (layer.side, layer.side):
            params["kernel"] = _build_pointwise_kernel(layer, input_shape.channels, seed)
        return params

    def fit_to_boxes(self, box_sizes: np.ndarray, settings: Train, *, is_pretrained: bool) -> Graph:
        """Give a convolutional predictor's grid the side that follows from the input size."""
        (layer,), body = self.layers, self.graph.layers[:-1]
        if not layer.per_cell:
            return self.graph
        side = compute_output_shapes(replace(self.graph, layers=body))[-1].height
        return replace(self.graph, layers=(*body, replace(layer, side=side)))

    def add_onnx_decoding(self, op: OnnxBuilder, index: int, logits: str) -> OnnxCandidates:
        (layer,) = self.layers
        cell_count, row_count = layer.side**2, layer.side**2 if layer.per_cell else 1
        rows = op.reshape(op("Transpose", logits, perm=[0, 2, 3, 1]), row_count, -1)
        class_end, confidence_end, end = (cell_count // row_count * np.cumsum(layer.block_widths)).tolist()
        classes = op.reshape(op.slice(rows, 2, 0, class_end), cell_count, 1, layer.classes)
        classes = op("Softmax", classes, axis=3) if layer.softmax else classes
        confidences = op.reshape(op.slice(rows, 2, class_end, confidence_end), cell_count, layer.boxes, 1)
        scores = op("Clip", op("Mul", op("Relu", confidences), classes), 0.0, 1.0)
        scores = op.reshape(scores, -1, layer.classes)
        coordinates = op.reshape(op.slice(rows, 2, confidence_end, end), -1, 4)
        offsets, fractions = op.slice(coordinates, 2, 0, 2), op.slice(coordinates, 2, 2, 4)
        fractions = op("Mul", fractions, fractions) if layer.sqrt else fractions
        sizes = op("Mul", fractions, np.array([[self.image_size]], float))
        grid_shape = layer.side, layer.side, layer.boxes
        return add_onnx_candidates(op, offsets, sizes, scores, grid_shape, self.image_size)


def _build_pointwise_kernel(layer: Grid, channels: int, seed: int) -> np.ndarray:
    """Return a dense kernel [channels * cells, outputs] that equals a random 1 × 1 convolution.

    Features that the previous layers learn in one cell then apply to every cell.
    """
    cell_count, rng = layer.side**2, np.random.default_rng(seed)
    blocks = []
    for width in layer.block_widths:
        weights = rng.normal(0, 0.25 / math.sqrt(channels), (channels, width))
        blocks.append(
            np.einsum("cf,ij->cijf", weights, np.eye(cell_count)).reshape(channels * cell_count, -1)
        )
    return np.hstack(blocks).astype(np.float32)
