"""The compiled functions from preprocessed images to detections."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Literal

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from yolojax import network
from yolojax.graph import Graph, get_layer_name, scale_pixels, with_logits
from yolojax.heads import build_head
from yolojax.inference.weight_packing import PackedArrays
from yolojax.kernels import dispatch
from yolojax.models.batch_norm_folding import fold_batch_norm
from yolojax.models.model import Model
from yolojax.nms import nms
from yolojax.structs import Array, Detections, Variables

type Precision = Literal["float32", "float16", "bfloat16"]


def predict_candidates(
    graph: Graph, variables: Variables, images: Array, *, fast: bool = True
) -> tuple[Array, Array]:
    """Map `images` [B, H, W, C] in [0, 1] to boxes [B, N, 4] and scores [B, N, classes], before NMS."""
    return jax.vmap(build_head(graph).decode)(network.apply(with_logits(graph), variables, images, fast=fast))


def apply_nms(graph: Graph, capacity: int, thresholds: Array, boxes: Array, scores: Array) -> Detections:
    """Apply the NMS of `graph`. `thresholds` is (score, overlap, the factor by which DIoU stretches y)."""
    scale = jnp.tile(jnp.array([1, thresholds[2]]), 2) if graph.resize == "darknet" else 1
    detections = nms(
        boxes * scale,
        scores,
        min_score=thresholds[0],
        threshold=thresholds[1],
        max_detections=capacity,
        measure=graph.nms,
        exponent=graph.nms_exponent,
    )
    return detections._replace(boxes=detections.boxes / scale)


@partial(jax.tree_util.register_dataclass, data_fields=["weights"], meta_fields=["graph", "precision"])
@dataclass(frozen=True)
class InferenceNetwork:
    """A graph and its weights, optimised for the current backend. It is a pytree."""

    graph: Graph
    weights: PackedArrays
    precision: Precision = "float32"  # of the convolutions. Decoding and NMS are in float32

    @classmethod
    def build(cls, model: Model, precision: Precision = "float32") -> InferenceNetwork:
        graph, variables = fold_batch_norm(model.graph, model.variables)
        variables = build_head(with_logits(graph)).prepare_detection(variables)
        if precision == "float32":
            weights = PackedArrays.pack(network.prepare(graph, variables), dispatch.get_max_packed_size())
        else:
            weights = PackedArrays.pack(_cast_weights(graph, variables, jnp.dtype(precision)), max_size=0)
        return jax.device_put(cls(graph, weights, precision))

    def detect(
        self, pixels: np.ndarray, image_count: int, thresholds: np.ndarray, capacities: Sequence[int]
    ) -> list[Detections]:
        """Return host detections, in input pixels, for the first `image_count` of `pixels` [B, H, W, C].

        `thresholds` [B, 3] is as in `apply_nms`. NMS has a fixed output size, so an image that fills one of
        `capacities` is postprocessed again with the next.
        """
        batch, features = self._detect_batch(pixels, thresholds, capacities[0])
        host_arrays, results = list(map(np.asarray, batch)), []
        for index in range(image_count):
            detections = Detections(*(array[index] for array in host_arrays))
            for capacity in capacities[1:]:
                if detections.valid[-1]:
                    image_features = [feature_map[index] for feature_map in features]
                    detections = jax.device_get(
                        self._postprocess(image_features, thresholds[index], capacity)
                    )
            results.append(detections)
        return results

    # Accelerators would otherwise round the inputs of float32 matmuls, and differ from Darknet's boxes.
    @jax.jit
    @jax.default_matmul_precision("float32")
    def compute_head_inputs(self, pixels: Array) -> tuple[Array, ...]:
        return self._apply(self.graph, pixels, list(self.graph.heads))

    @partial(jax.jit, static_argnames="capacity")
    @jax.default_matmul_precision("float32")
    def _detect_batch(
        self, pixels: Array, thresholds: Array, capacity: int
    ) -> tuple[Detections, Sequence[Array]]:
        graph = with_logits(self.graph)
        features = self._apply(graph, pixels, build_head(graph).get_feature_layer_indices())
        postprocess = partial(self._postprocess, capacity=capacity)
        if dispatch.has_cheap_dynamic_loops():  # under `vmap`, every image runs the longest NMS loop
            return lax.map(lambda row: postprocess(*row), (features, thresholds)), features
        return jax.vmap(postprocess)(features, thresholds), features

    def _apply(self, graph: Graph, pixels: Array, layer_indices: Sequence[int]) -> tuple[Array, ...]:
        """Return the outputs of `layer_indices` in float32. The CPU's fast paths would sum in `precision`."""
        is_fast = self.precision == "float32" or jax.default_backend() != "cpu"
        outputs = network.apply(
            graph,
            self.weights.unpack(),
            scale_pixels(pixels),
            layers=layer_indices,
            dtype=self.precision,
            fast=is_fast,
        )
        return tuple(output.astype(np.float32) for output in outputs)

    @partial(jax.jit, static_argnames="capacity")
    def _postprocess(self, features: Sequence[Array], thresholds: Array, capacity: int) -> Detections:
        """Decode one image's `features` and apply NMS."""
        suppress = partial(apply_nms, self.graph, capacity, thresholds)
        head = build_head(with_logits(self.graph))
        return head.detect(self.weights.unpack(), features, thresholds[0], suppress)


def _cast_weights(graph: Graph, variables: Variables, dtype: np.dtype) -> Variables:
    """Cast all weights but the heads' own, which belong to decoding."""
    head_names = set(map(get_layer_name, graph.heads))
    return variables | {
        "params": {
            name: arrays
            if name in head_names
            else {key: np.asarray(array, dtype) for key, array in arrays.items()}
            for name, arrays in variables["params"].items()
        }
    }
