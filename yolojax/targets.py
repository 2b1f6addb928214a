"""Assignment of one image's ground truth to a head's cells and anchors. Use `jax.vmap` for a batch.

Conflicts are resolved with scatter-max and scatter-min, which are deterministic on every backend, unlike a
scatter-set with duplicate indices. `image_size` is the network input's (width, height).
"""

from collections.abc import Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from yolojax.boxes import area, as_float, iou, xyxy_to_cxcywh
from yolojax.layers import Grid, Yolo
from yolojax.models.anchors import shape_iou
from yolojax.structs import CROWD_LABEL, Array, GroundTruth

SIMOTA_CENTER_RADIUS = 1.5  # in cells, which limits a box's candidates to 3 × 3 cells of each grid
SIMOTA_IOU_COUNT = 10  # the best IoUs of a box, whose sum is its number of positives
SIMOTA_IOU_COST_WEIGHT = 3.0
MIN_LOG_PROBABILITY = -100.0


class AnchorTargets(NamedTuple):
    positive: Array  # [rows, columns, anchors] bool
    boxes: Array  # [rows, columns, anchors, 4] corners; unspecified where not `positive`
    classes: Array  # [rows, columns, anchors, classes] multi-hot


class GridTargets(NamedTuple):
    occupied: Array  # [side, side] bool
    boxes: Array  # [side, side, 4] corners; unspecified where not `occupied`
    coordinates: Array  # [side, side, 4] `boxes` in the network's output encoding
    classes: Array  # [side, side, classes] one-hot


class CellTargets(NamedTuple):
    """Targets of the N cells of all grids, in row-major order. Only those of positive cells are specified."""

    positive: Array  # [N] bool
    boxes: Array  # [N, 4] corners
    labels: Array  # [N] int


def sanitize_padding(truth: GroundTruth) -> GroundTruth:
    """Mark crowd and zero-area rows of `truth` invalid, and replace every invalid row's box with a unit box.

    Masking only the loss would propagate NaN from the padding into the gradients.
    """
    boxes = as_float(truth.boxes, jnp)
    labels, valid = jnp.asarray(truth.labels), jnp.asarray(truth.valid, bool)
    if boxes.ndim != 2 or boxes.shape[1] != 4 or not labels.shape == valid.shape == boxes.shape[:1]:
        raise ValueError(
            "`truth` must have one image's boxes [M, 4], labels [M] and valid [M], "
            f"got {boxes.shape}, {labels.shape} and {valid.shape}"
        )
    if not len(boxes):  # gathering by assigned index requires at least one row
        return sanitize_padding(
            GroundTruth(jnp.zeros((1, 4), boxes.dtype), np.zeros(1, int), np.zeros(1, bool))
        )
    valid &= (area(boxes) > 0) & (labels != CROWD_LABEL)
    return GroundTruth(jnp.where(valid[:, None], boxes, np.array([0, 0, 1, 1], boxes.dtype)), labels, valid)


def find_crowd_cells(truth: GroundTruth, grid_size: tuple[int, int], image_size: tuple[int, int]) -> Array:
    """Return a mask [rows, columns] of the cells that overlap a valid row whose label is `CROWD_LABEL`."""
    boxes = as_float(truth.boxes, jnp)
    is_crowd = jnp.asarray(truth.valid, bool) & (jnp.asarray(truth.labels) == CROWD_LABEL)
    overlaps = []  # [M, columns] and [M, rows]
    for axis, count in enumerate(grid_size):
        edges = np.linspace(0, image_size[axis], count + 1, dtype=boxes.dtype)[None]
        start, stop = boxes[:, axis, None], boxes[:, axis + 2, None]
        overlaps.append(
            (is_crowd[:, None] & (start < edges[:, 1:]) & (stop > edges[:, :-1])).astype(np.float32)
        )
    return overlaps[1].T @ overlaps[0] > 0


def encode_anchors(
    truth: GroundTruth,
    head: Yolo,
    grid_size: tuple[int, int],
    image_size: tuple[int, int],
    *,
    anchor_iou: float = 0.213,
) -> AnchorTargets:
    """Return the targets of an anchor head whose `grid_size` is (columns, rows).

    In the cell that contains its center, a ground-truth box is assigned to the anchor with the highest shape
    IoU over all heads, and to every anchor whose shape IoU exceeds `anchor_iou`. An anchor with several
    assignments gets all their classes, as in Darknet, and the first box with the highest shape IoU.
    """
    truth = sanitize_padding(truth)
    centers, sizes = jnp.split(xyxy_to_cxcywh(truth.boxes), 2, -1)
    shape_ious = shape_iou(sizes, np.array(head.anchors, sizes.dtype))  # [M, anchors of all heads]
    is_best_anchor = jax.nn.one_hot(shape_ious.argmax(-1), len(head.anchors), dtype=bool)
    is_assigned = ((shape_ious > anchor_iou) | is_best_anchor) & truth.valid[:, None]
    priorities = jnp.where(is_assigned, shape_ious, -1)[:, np.array(head.mask)]  # [M, anchors]
    cell_indices = _compute_cell_indices(centers, grid_size, image_size)
    assigned_indices, positive = _select_assigned_indices(priorities, cell_indices, grid_size)

    one_hot_labels = jax.nn.one_hot(truth.labels, head.classes, dtype=sizes.dtype)
    class_targets = (
        jnp.zeros((*assigned_indices.shape, head.classes), sizes.dtype)
        .at[cell_indices]
        .max((priorities >= 0)[..., None] * one_hot_labels[:, None])
    )
    return AnchorTargets(positive, truth.boxes[assigned_indices], class_targets)


def encode_grid(truth: GroundTruth, head: Grid, image_size: tuple[int, int]) -> GridTargets:
    """Return the targets of YOLOv1's head. Each cell is assigned the first box whose center it contains."""
    truth = sanitize_padding(truth)
    cxcywh = xyxy_to_cxcywh(truth.boxes)
    grid_size, dtype = (head.side, head.side), cxcywh.dtype
    priorities = jnp.where(truth.valid, 0, -1)
    cell_indices = _compute_cell_indices(cxcywh[:, :2], grid_size, image_size)
    assigned_indices, occupied = _select_assigned_indices(priorities, cell_indices, grid_size)

    centers, sizes = jnp.split(cxcywh[assigned_indices] / np.tile(image_size, 2).astype(dtype), 2, -1)
    cell_origins = np.stack(np.meshgrid(range(head.side), range(head.side)), -1).astype(dtype)
    offsets = head.side * centers - cell_origins
    coordinates = jnp.concatenate([offsets, jnp.sqrt(sizes) if head.sqrt else sizes], -1)
    one_hot_labels = jax.nn.one_hot(truth.labels[assigned_indices], head.classes, dtype=dtype)
    class_targets = one_hot_labels * occupied[..., None]
    return GridTargets(occupied, truth.boxes[assigned_indices], coordinates, class_targets)


def assign_simota(
    truth: GroundTruth,
    boxes: Array,
    objectness: Array,
    classes: Array,
    grid_sizes: Sequence[tuple[int, int]],
    image_size: tuple[int, int],
) -> CellTargets:
    """Return YOLOX's dynamic assignment, SimOTA (Ge et al., arXiv:2107.08430). It has no gradient.

    A ground-truth box's candidates are the cells whose center is within 1.5 cells of its own on both axes.
    It selects the k with the lowest cost, where k is the floor of the sum of their 10 highest IoUs, and at
    least 1. A cell that several boxes select is assigned the one with the lowest cost, then the first.

    Args:
        boxes: the predicted corners [N, 4] of the N cells of all grids, in row-major order.
        objectness: the predicted logits [N].
        classes: the predicted logits [N, classes].
        grid_sizes: each grid's (columns, rows).
    """
    truth = sanitize_padding(truth)
    boxes, objectness, classes = (lax.stop_gradient(as_float(x, jnp)) for x in (boxes, objectness, classes))
    cell_count = sum(columns * rows for columns, rows in grid_sizes)
    if (boxes.shape, objectness.shape, classes.shape[:-1]) != ((cell_count, 4), (cell_count,), (cell_count,)):
        raise ValueError(
            f"`grid_sizes` has {cell_count} cells, but `boxes`, `objectness` and `classes` have shapes "
            f"{boxes.shape}, {objectness.shape} and {classes.shape}"
        )
    target_boxes = lax.stop_gradient(truth.boxes)
    cells, is_candidate = _find_center_cells(xyxy_to_cxcywh(target_boxes)[:, :2], grid_sizes, image_size)
    is_candidate &= truth.valid[:, None]
    ious = jnp.where(is_candidate, iou(boxes[cells], target_boxes[:, None]), 0)  # [M, 9 * grids]
    costs = _compute_class_costs(objectness, classes, cells, truth.labels)
    costs = jnp.where(is_candidate, costs - SIMOTA_IOU_COST_WEIGHT * jnp.log(ious + 1e-8), jnp.inf)

    max_count = min(SIMOTA_IOU_COUNT, cells.shape[1])
    positive_counts = jnp.maximum(jnp.floor(lax.top_k(ious, max_count)[0].sum(-1, keepdims=True)), 1)
    negated_costs, ranking = lax.top_k(-costs, max_count)
    priorities = jnp.where(np.arange(max_count)[None] < positive_counts, negated_costs, -jnp.inf)
    selected_cells = jnp.take_along_axis(cells, ranking, -1)
    indices, max_priorities = _scatter_argmax(priorities, selected_cells, (cell_count,))
    return CellTargets(max_priorities > -jnp.inf, truth.boxes[indices], truth.labels[indices])


def _find_center_cells(
    centers: Array, grid_sizes: Sequence[tuple[int, int]], image_size: tuple[int, int]
) -> tuple[Array, Array]:
    """Return the flat indices [M, 9 * grids] of the cells around `centers` [M, 2], and which are in range."""
    offsets = np.stack(np.meshgrid(range(-1, 2), range(-1, 2)), -1).reshape(1, 9, 2).astype(centers.dtype)
    indices, masks, first_index = [], [], 0
    for columns, rows in grid_sizes:
        limits = np.array([[[columns, rows]]], centers.dtype)
        positions = centers[:, None] * limits / np.array([[image_size]], centers.dtype)
        cells = jnp.floor(positions) + offsets  # [M, 9, (column, row)]
        is_near = abs(cells + 0.5 - positions) < SIMOTA_CENTER_RADIUS
        masks.append((is_near & (cells >= 0) & (cells < limits)).all(-1))
        cells = jnp.clip(cells, 0, limits - 1).astype(jnp.int32)
        indices.append(first_index + cells[..., 1] * columns + cells[..., 0])
        first_index += columns * rows
    return jnp.concatenate(indices, 1), jnp.concatenate(masks, 1)


def _compute_class_costs(objectness: Array, classes: Array, cells: Array, labels: Array) -> Array:
    """Return the BCE [M, K] of √(σ(objectness) · σ(class)) at `cells` [M, K], against one-hot `labels` [M].

    It is each cell's cost with all-zero targets, corrected for one class, so no [M, K, classes] is built.
    """

    def compute_log_complement(probabilities: Array) -> Array:
        return jnp.maximum(jnp.log1p(-probabilities), MIN_LOG_PROBABILITY)

    probabilities = jnp.sqrt(jax.nn.sigmoid(objectness)[:, None] * jax.nn.sigmoid(classes))
    background_costs = -compute_log_complement(probabilities).sum(-1)
    label_probabilities = probabilities[cells, labels[:, None]]
    log_probabilities = jnp.maximum(jnp.log(label_probabilities), MIN_LOG_PROBABILITY)
    return background_costs[cells] + compute_log_complement(label_probabilities) - log_probabilities


def _compute_cell_indices(
    centers: Array, grid_size: tuple[int, int], image_size: tuple[int, int]
) -> tuple[Array, Array]:
    """Return the row indices [M] and column indices [M] of the cells that contain `centers` [M, 2]."""
    column_indices, row_indices = (
        jnp.clip(jnp.floor(centers[:, axis] * count / image_size[axis]), 0, count - 1).astype(jnp.int32)
        for axis, count in enumerate(grid_size)
    )
    return row_indices, column_indices


def _select_assigned_indices(
    priorities: Array, cell_indices: tuple[Array, Array], grid_size: tuple[int, int]
) -> tuple[Array, Array]:
    """Return each cell's first ground-truth index with the maximum of `priorities` [M, ...], and a mask.

    Both have shape [rows, columns, ...]. The mask is true where that maximum is non-negative.
    """
    shape = (*grid_size[::-1], *priorities.shape[1:])
    indices, max_priorities = _scatter_argmax(priorities.astype(float), cell_indices, shape)
    return indices, max_priorities >= 0


def _scatter_argmax(priorities: Array, destinations: Array, shape: tuple[int, ...]) -> tuple[Array, Array]:
    """Scatter `priorities` [M, ...] into `shape`. Return the first row index with each maximum, and that."""
    last_index = len(priorities) - 1
    max_priorities = jnp.full(shape, -jnp.inf, priorities.dtype).at[destinations].max(priorities)
    is_maximum = priorities == max_priorities[destinations]
    indices = jnp.where(is_maximum, np.indices(priorities.shape, np.int32)[0], last_index)
    return jnp.full(shape, last_index, jnp.int32).at[destinations].min(indices), max_priorities
