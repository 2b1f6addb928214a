"""Decoding of one image's raw head output into boxes and scores. Use `jax.vmap` for a batch.

`image_size` is the network input's (width, height). Decoded boxes are corners in input pixels.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from yolojax.boxes import as_float, cxcywh_to_xyxy
from yolojax.layers import AnchorFree, Grid, Yolo
from yolojax.structs import Array

MAX_LOG_SIZE = 12.0  # 160,000 times the anchor size exceeds any image, and the area is finite in float32


class Predictions(NamedTuple):
    """A head's output, split into fields. For YOLOv1, the `anchors` axis indexes a cell's boxes."""

    coordinates: Array  # [rows, columns, anchors, 4]
    objectness: Array  # [rows, columns, anchors]
    classes: Array  # [rows, columns, anchors, classes]; [rows, columns, 1, classes] for YOLOv1


def split_anchors(raw: Array, head: Yolo | AnchorFree) -> Predictions:
    """Split `raw` [rows, columns, anchors * (5 + classes)] into fields. `AnchorFree` has 1 anchor."""
    raw = as_float(raw, jnp)
    if raw.ndim != 3 or raw.shape[-1] != head.input_channels:
        raise ValueError(
            f"`raw` must be one image's output of shape [rows, columns, {head.input_channels}], "
            f"got {raw.shape}"
        )
    per_anchor = raw.reshape(*raw.shape[:2], -1, 5 + head.classes)
    return Predictions(per_anchor[..., :4], per_anchor[..., 4], per_anchor[..., 5:])


def split_grid(raw: Array, head: Grid) -> Predictions:
    """Split YOLOv1's output `raw`, which concatenates class scores, confidences and coordinates."""
    raw = as_float(raw, jnp)
    side, row_count = head.side, head.side**2 if head.per_cell else 1
    if raw.size != row_count * head.input_channels:
        expected_shape = [side, side, head.input_channels] if head.per_cell else [head.input_channels]
        raise ValueError(f"`raw` must be one image's output of shape {expected_shape}, got {raw.shape}")
    split_indices = np.cumsum(head.block_widths[:2]) * side**2 // row_count
    class_scores, objectness, coordinates = jnp.split(raw.reshape(row_count, -1), split_indices, 1)
    class_scores = class_scores.reshape(side, side, 1, -1)
    return Predictions(
        coordinates.reshape(side, side, -1, 4),
        objectness.reshape(side, side, -1),
        jax.nn.softmax(class_scores) if head.softmax else class_scores,
    )


def anchor_boxes(coordinates: Array, head: Yolo, image_size: tuple[float, float]) -> Array:
    """Decode `coordinates` [rows, columns, anchors, 4] from (tx, ty, tw, th) to corners."""
    coordinates = as_float(coordinates, jnp)
    offsets = head.scale_xy * (jax.nn.sigmoid(coordinates[..., :2]) - 0.5) + 0.5
    if head.new_coords:
        size_factors = (2 * jax.nn.sigmoid(coordinates[..., 2:])) ** 2
    else:
        size_factors = jnp.exp(jnp.minimum(coordinates[..., 2:], MAX_LOG_SIZE))
    anchors = np.array([head.anchors[index] for index in head.mask], coordinates.dtype)
    return _compute_corners(offsets, size_factors * anchors, image_size)


def anchor_free_boxes(coordinates: Array, image_size: tuple[float, float]) -> Array:
    """Decode YOLOX's `coordinates` [rows, columns, 1, 4] from (x, y, log w, log h), in cells, to corners."""
    coordinates = as_float(coordinates, jnp)
    strides = np.divide(image_size, coordinates.shape[1::-1]).astype(coordinates.dtype)
    sizes = jnp.exp(jnp.minimum(coordinates[..., 2:], MAX_LOG_SIZE)) * strides
    return _compute_corners(coordinates[..., :2], sizes, image_size)


def grid_boxes(coordinates: Array, head: Grid, image_size: tuple[int, int]) -> Array:
    """Decode YOLOv1's `coordinates` [side, side, boxes, 4] from (x, y, √w, √h) to corners."""
    coordinates = as_float(coordinates, jnp)
    normalized_sizes = coordinates[..., 2:] ** 2 if head.sqrt else coordinates[..., 2:]
    sizes = normalized_sizes * np.array(image_size, coordinates.dtype)
    return _compute_corners(coordinates[..., :2], sizes, image_size)


def _compute_corners(offsets: Array, sizes: Array, image_size: tuple[float, float]) -> Array:
    """Return corners from center `offsets`, in cells from each cell's origin, and `sizes` in pixels."""
    row_count, column_count = offsets.shape[:2]
    cell_origins = np.stack(np.meshgrid(range(column_count), range(row_count)), -1)[:, :, None]
    strides = np.divide(image_size, (column_count, row_count)).astype(offsets.dtype)
    centers = (cell_origins.astype(offsets.dtype) + offsets) * strides
    return cxcywh_to_xyxy(jnp.concatenate([centers, sizes], -1))


def decode_anchors(raw: Array, head: Yolo, image_size: tuple[float, float]) -> tuple[Array, Array]:
    """Decode an anchor head's logits into boxes [N, 4] and scores [N, classes]: σ(objectness) · σ(class)."""
    predictions = split_anchors(raw, head)
    scores = _compute_scores(predictions, softmax=head.softmax)
    return anchor_boxes(predictions.coordinates, head, image_size).reshape(-1, 4), scores


def decode_anchor_free(raw: Array, head: AnchorFree, image_size: tuple[float, float]) -> tuple[Array, Array]:
    """Decode YOLOX's logits into boxes [N, 4] and scores [N, classes]: σ(objectness) · σ(class)."""
    predictions = split_anchors(raw, head)
    scores = _compute_scores(predictions)
    return anchor_free_boxes(predictions.coordinates, image_size).reshape(-1, 4), scores


def _compute_scores(predictions: Predictions, *, softmax: bool = False) -> Array:
    probabilities = jax.nn.softmax(predictions.classes) if softmax else jax.nn.sigmoid(predictions.classes)
    scores = jax.nn.sigmoid(predictions.objectness)[..., None] * probabilities
    return scores.reshape(-1, scores.shape[-1])


def decode_grid(raw: Array, head: Grid, image_size: tuple[int, int]) -> tuple[Array, Array]:
    """Decode YOLOv1's output into boxes [N, 4] and scores [N, classes]: confidence · class probability."""
    coordinates, objectness, class_scores = split_grid(raw, head)
    # Both outputs are unbounded. Clipping the confidence prevents a positive product of two negatives.
    scores = jnp.clip(jnp.maximum(objectness, 0)[..., None] * class_scores, 0, 1)
    return grid_boxes(coordinates, head, image_size).reshape(-1, 4), scores.reshape(-1, head.classes)
