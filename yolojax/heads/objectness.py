"""The base of convolutional heads whose score is σ(objectness) · σ(class)."""

import math
from abc import abstractmethod
from collections.abc import Sequence
from typing import cast

import jax.numpy as jnp
import numpy as np

from yolojax.graph import compute_output_shapes
from yolojax.heads import objectness_filter
from yolojax.heads.base import Head, LayerParams, Suppress
from yolojax.heads.onnx_boxes import OnnxBuilder, OnnxCandidates, add_onnx_candidates
from yolojax.layers import AnchorFree, Yolo, count_anchors
from yolojax.structs import Array, Detections, Variables

OBJECTNESS_PRIOR_LOGIT = -4.6  # about 1% of predictions are positive


class ObjectnessHead[Layer: Yolo | AnchorFree](Head[Layer]):
    """Each anchor of each cell has 4 box coordinates, an objectness logit and the class logits."""

    is_convolutional = True

    @abstractmethod
    def decode_layer(
        self, logits: Array, layer: Layer, image_size: tuple[float, float]
    ) -> tuple[Array, Array]:
        """Decode one output layer's `logits` [rows, columns, channels], whose grid covers `image_size`."""

    @abstractmethod
    def add_onnx_box_fields(
        self, op: OnnxBuilder, layer: Layer, logits: str, sigmoids: str, grid_shape: tuple[int, int, int]
    ) -> tuple[str, str]:
        """From `logits` and their `sigmoids` [batch, N, 5 + classes], add center offsets and pixel sizes."""

    def decode(self, outputs: Sequence[Array]) -> tuple[Array, Array]:
        decoded = [
            self.decode_layer(*pair, self.image_size) for pair in zip(outputs, self.layers, strict=True)
        ]
        boxes, scores = zip(*decoded, strict=True)
        return jnp.concatenate(boxes), jnp.concatenate(scores)

    def compute_prior_bias(self, layer: Layer) -> np.ndarray:
        class_logit = -math.log(max(layer.classes - 1, 0.01))  # all classes are equally likely
        return np.tile(
            [0, 0, 0, 0, OBJECTNESS_PRIOR_LOGIT, *[class_logit] * layer.classes], count_anchors(layer)
        )

    def transfer_predictor(
        self, layer: Layer, pretrained: LayerParams, initial: LayerParams, class_indices: np.ndarray
    ) -> LayerParams:
        """Reuse the box and objectness weights, and those of each class that the pretrained model has."""
        field_indices = np.concatenate([range(5), np.where(class_indices < 0, -1, class_indices + 5)])
        params = dict(initial)
        for name in ("kernel", "bias"):
            source, target = (
                array.reshape(*array.shape[:-1], count_anchors(layer), -1)
                for array in (pretrained[name], initial[name])
            )
            merged = np.where(field_indices < 0, target, source[..., field_indices])
            params[name] = merged.reshape(initial[name].shape)
        return params

    def prepare_detection(self, variables: Variables) -> Variables:
        if objectness_filter.supports_graph(self.graph):
            return objectness_filter.merge_linear_layers(self.graph, variables)
        return super().prepare_detection(variables)

    def get_feature_layer_indices(self) -> list[int]:
        if objectness_filter.supports_graph(self.graph):
            return objectness_filter.get_feature_layer_indices(self.graph)
        return super().get_feature_layer_indices()

    def detect(
        self, variables: Variables, features: Sequence[Array], min_score: Array, suppress: Suppress
    ) -> Detections:
        if objectness_filter.supports_graph(self.graph):
            return objectness_filter.detect(
                self.graph, self.decode_layer, variables, features, min_score, suppress
            )
        return super().detect(variables, features, min_score, suppress)

    def add_onnx_decoding(self, op: OnnxBuilder, index: int, logits: str) -> OnnxCandidates:
        layer = cast(Layer, self.graph.layers[index])
        rows, columns, _ = compute_output_shapes(self.graph)[index]
        grid_shape, field_count = (rows, columns, count_anchors(layer)), 5 + layer.classes
        logits = op.reshape(op("Transpose", logits, perm=[0, 2, 3, 1]), math.prod(grid_shape), field_count)
        sigmoids = op("Sigmoid", logits)
        offsets, sizes = self.add_onnx_box_fields(op, layer, logits, sigmoids, grid_shape)
        if getattr(layer, "softmax", False):
            probabilities = op("Softmax", op.slice(logits, 2, 5, field_count), axis=2)
        else:
            probabilities = op.slice(sigmoids, 2, 5, field_count)
        scores = op("Mul", probabilities, op.slice(sigmoids, 2, 4, 5))
        return add_onnx_candidates(op, offsets, sizes, scores, grid_shape, self.image_size)
