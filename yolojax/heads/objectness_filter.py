"""Objectness pre-filtering: compute class scores only in cells whose objectness exceeds the threshold.

No score exceeds its objectness, so the detections are unchanged. If more cells pass than the filter's
capacity, all cells are decoded.
"""

from collections.abc import Callable, Sequence
from functools import reduce
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from yolojax.graph import Graph, get_layer_name
from yolojax.heads.base import LayerParams, Suppress
from yolojax.kernels import dispatch
from yolojax.layers import Conv, Output
from yolojax.structs import Array, Detections, Variables

# An output layer's capacity is max(MIN_CAPACITY, cells // CELLS_PER_CAPACITY). At the default threshold
# that is enough for 97% to 99% of COCO and VOC images.
MIN_CAPACITY, CELLS_PER_CAPACITY = 32, 16

type LayerDecoder = Callable[[Array, Any, tuple[float, float]], tuple[Array, Array]]


def supports_graph(graph: Graph) -> bool:
    """Return whether filtering is faster here, and each output layer follows a linear 1 × 1 convolution."""
    return dispatch.should_filter_by_objectness(graph.classes) and all(
        _find_linear_layers(graph, index) for index in graph.heads
    )


def merge_linear_layers(graph: Graph, variables: Variables) -> Variables:
    """Compose each output layer's linear convolutions into one kernel and bias, stored under its name."""
    params = dict(variables["params"])
    for index in graph.heads:
        layers = (params[get_layer_name(linear_index)] for linear_index in _find_linear_layers(graph, index))
        params[get_layer_name(index)] = reduce(_compose_layers, layers)
    return variables | {"params": params}


def get_feature_layer_indices(graph: Graph) -> list[int]:
    """Return the indices of the layers that precede the merged convolutions."""
    return [_find_linear_layers(graph, index).start - 1 for index in graph.heads]


def detect(
    graph: Graph,
    decode_layer: LayerDecoder,
    variables: Variables,
    features: Sequence[Array],
    min_score: Array,
    suppress: Suppress,
) -> Detections:
    """Implement `Head.detect`, for the `variables` of `merge_linear_layers`."""
    image_size, params = (graph.width, graph.height), variables["params"]
    predictors = [
        _Predictor(layer, decode_layer, image_size, feature_map, **params[get_layer_name(index)])
        for (index, layer), feature_map in zip(graph.heads.items(), features, strict=True)
    ]
    cell_indices, within_capacity = zip(*(p.filter_cells(min_score) for p in predictors), strict=True)

    def suppress_all(*decoded: tuple[Array, Array]) -> Detections:
        return suppress(*map(jnp.concatenate, zip(*decoded, strict=True)))

    return lax.cond(
        jnp.stack(within_capacity).all(),
        lambda: suppress_all(*map(_Predictor.decode_cells, predictors, cell_indices, strict=True)),
        lambda: suppress_all(*map(_Predictor.decode, predictors)),
    )


def _compose_layers(first: LayerParams, second: LayerParams) -> LayerParams:
    matrix = second["kernel"][0, 0]
    return {"kernel": first["kernel"] @ matrix, "bias": first["bias"] @ matrix + second["bias"]}


def _find_linear_layers(graph: Graph, head_index: int) -> range:
    """Return the indices of the consecutive linear 1 × 1 convolutions before `head_index`."""
    start = head_index
    while start > 1 and isinstance(layer := graph.layers[start - 1], Conv) and layer == Conv(layer.filters):
        start -= 1
    return range(start, head_index)


class _Predictor(NamedTuple):
    """An output layer with its merged convolution and that convolution's input."""

    layer: Output
    decode_layer: LayerDecoder
    image_size: tuple[int, int]
    features: Array  # [rows, columns, channels]
    kernel: Array  # [1, 1, channels, anchors * (5 + classes)]
    bias: Array  # [anchors * (5 + classes)]

    def compute_logits(self, features: Array, channels: slice = slice(None)) -> Array:
        return dispatch.conv(features[None], self.kernel[..., channels], 1, 0)[0] + self.bias[channels]

    def filter_cells(self, min_score: Array) -> tuple[Array, Array]:
        """Return flat cell indices [capacity], passing ones first, and whether all of those are included."""
        objectness = self.compute_logits(self.features, slice(4, None, 5 + self.layer.classes))
        pass_mask = (jax.nn.sigmoid(objectness) > min_score).any(-1).ravel()
        capacity = min(len(pass_mask), max(MIN_CAPACITY, len(pass_mask) // CELLS_PER_CAPACITY))
        return lax.top_k(pass_mask.astype(np.float32), capacity)[1], pass_mask.sum() <= capacity

    def decode(self) -> tuple[Array, Array]:
        return self.decode_layer(self.compute_logits(self.features), self.layer, self.image_size)

    def decode_cells(self, cell_indices: Array) -> tuple[Array, Array]:
        """Decode each cell as a 1 × 1 grid, then offset its boxes by the cell's origin."""
        row_count, column_count, _ = self.features.shape
        cell_size = self.image_size[0] / column_count, self.image_size[1] / row_count
        rows, columns = jnp.divmod(cell_indices, column_count)
        logits = self.compute_logits(self.features[rows, columns][:, None])
        boxes, scores = jax.vmap(lambda cell: self.decode_layer(cell, self.layer, cell_size))(logits[:, None])
        origins = jnp.stack([columns * cell_size[0], rows * cell_size[1]] * 2, -1)
        return (boxes + origins[:, None]).reshape(-1, 4), scores.reshape(-1, self.layer.classes)
