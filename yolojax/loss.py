"""The IoU family of box losses, and the full YOLOv4, YOLOX and YOLOv1 losses.

Box losses are unreduced and broadcast over leading axes. They take (center x, center y, width, height)
unless `box_format="xyxy"`. The full losses are per image, for `jax.vmap`. Negatives in cells that overlap a
crowd region have no loss.
"""

from collections.abc import Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import lax
from optax.losses import sigmoid_binary_cross_entropy, smooth_labels, softmax_cross_entropy

from yolojax import boxes
from yolojax.boxes import BoxFormat
from yolojax.config import V1_LOSS, V4_LOSS, YOLOX_LOSS, Loss
from yolojax.decode import anchor_boxes, anchor_free_boxes, grid_boxes, split_anchors, split_grid
from yolojax.errors import UserError
from yolojax.kernels import dispatch
from yolojax.layers import AnchorFree, Grid, Yolo, count_anchors
from yolojax.structs import Array, GroundTruth
from yolojax.targets import (
    AnchorTargets,
    assign_simota,
    encode_anchors,
    encode_grid,
    find_crowd_cells,
    sanitize_padding,
)

IGNORE_CLASS_PROBABILITY = 0.25  # Darknet ignores a negative only if a class probability exceeds this
GROUND_TRUTH_CHUNK_SIZE = 4


class Terms(NamedTuple):
    """The weighted loss terms of one image."""

    coord: Array
    obj: Array
    noobj: Array
    cls: Array

    @property
    def total(self) -> Array:
        return self.coord + self.obj + self.noobj + self.cls


def _as_jax_arrays(pred: Array, target: Array) -> tuple[Array, Array]:
    return boxes.as_float(pred, jnp), boxes.as_float(target, jnp)


def iou(pred: Array, target: Array, *, box_format: BoxFormat = "cxcywh") -> Array:
    """Return 1 − IoU [...] of `pred` and `target` [..., 4]. The gradient is 0 for disjoint boxes."""
    return 1 - boxes.iou(*_as_jax_arrays(pred, target), box_format=box_format)


def giou(pred: Array, target: Array, *, box_format: BoxFormat = "cxcywh") -> Array:
    """Return 1 − GIoU [...] of `pred` and `target` [..., 4] (Rezatofighi et al., arXiv:1902.09630)."""
    return 1 - boxes.giou(*_as_jax_arrays(pred, target), box_format=box_format)


def diou(pred: Array, target: Array, *, box_format: BoxFormat = "cxcywh") -> Array:
    """Return 1 − DIoU [...] of `pred` and `target` [..., 4] (Zheng et al., arXiv:1911.08287)."""
    return 1 - boxes.diou(*_as_jax_arrays(pred, target), box_format=box_format)


def ciou(
    pred: Array, target: Array, *, box_format: BoxFormat = "cxcywh", constant_alpha: bool = False
) -> Array:
    """Return 1 − CIoU [...] of `pred` and `target` [..., 4] (Zheng et al., arXiv:1911.08287).

    The gradient is the exact derivative by default. With `constant_alpha=True`, the aspect-ratio penalty's
    weight α is treated as a constant, as in the paper, torchvision and the trainer.
    """
    transform_alpha = lax.stop_gradient if constant_alpha else jnp.asarray
    pred, target = _as_jax_arrays(pred, target)
    return 1 - boxes.ciou(pred, target, box_format=box_format, transform_alpha=transform_alpha)


def yolov4(
    raw: Sequence[Array],
    truth: GroundTruth,
    heads: Sequence[Yolo],
    image_size: tuple[int, int],
    settings: Loss = V4_LOSS,
) -> Terms:
    """Return YOLOv4's loss terms for one image, summed over heads, cells, anchors and classes.

    Args:
        raw: each head's logits, [rows, columns, anchors * (5 + classes)].
        truth: the image's padded ground truth.
        heads: the head layers, in the order of `raw`.
        image_size: the network input's (width, height).
        settings: omitted fields take their values from `V4_LOSS`.
    """
    _check_output_count(raw, heads)
    settings = settings.with_defaults(V4_LOSS)
    objects = sanitize_padding(truth)
    per_head = [
        _compute_predictions_and_targets(logits, head, objects, image_size, settings)
        for logits, head in zip(raw, heads, strict=True)
    ]
    predictions, targets = jax.tree.map(lambda *arrays: jnp.concatenate(arrays), *per_head)
    predicted_boxes, objectness_logits, class_logits = predictions
    positive, detached_boxes = targets.positive, lax.stop_gradient(predicted_boxes)

    if heads[0].softmax:
        is_confident = jax.nn.softmax(class_logits).max(-1) > IGNORE_CLASS_PROBABILITY
        class_targets = smooth_labels(targets.classes, settings.label_smoothing)
        class_losses = softmax_cross_entropy(class_logits, class_targets)[:, None]
    else:
        is_confident = jax.nn.sigmoid(class_logits.max(-1)) > IGNORE_CLASS_PROBABILITY
        class_losses = _compute_class_loss(class_logits, targets.classes, settings)
    ignore_mask = is_confident & (_compute_max_iou(detached_boxes, objects) > settings.ignore_iou)
    ignore_mask |= _find_crowd_predictions(raw, truth, heads, image_size)
    objectness_targets = (
        lax.stop_gradient(boxes.iou(detached_boxes, targets.boxes)) if settings.iou_target else 1.0
    )
    box_losses = _compute_box_loss(predicted_boxes, targets.boxes, positive, settings)
    object_losses = sigmoid_binary_cross_entropy(objectness_logits, objectness_targets)
    background_losses = sigmoid_binary_cross_entropy(objectness_logits, 0.0)
    return Terms(
        coord=settings.coord * box_losses.sum(where=positive),
        obj=settings.obj * object_losses.sum(where=positive),
        noobj=settings.noobj * background_losses.sum(where=~positive & ~ignore_mask),
        cls=settings.cls * class_losses.sum(where=positive[:, None]),
    )


def _compute_predictions_and_targets(
    logits: Array, head: Yolo, ground_truth: GroundTruth, image_size: tuple[int, int], settings: Loss
) -> tuple[tuple[Array, Array, Array], AnchorTargets]:
    """Return one head's (boxes, objectness logits, class logits) and targets, one row per cell and anchor."""
    coordinates, objectness_logits, class_logits = split_anchors(logits, head)
    row_count, column_count, _ = objectness_logits.shape
    grid_size = column_count, row_count
    targets = encode_anchors(ground_truth, head, grid_size, image_size, anchor_iou=settings.anchor_iou)
    predictions = anchor_boxes(coordinates, head, image_size), objectness_logits, class_logits
    return jax.tree.map(lambda array: array.reshape(-1, *array.shape[3:]), (predictions, targets))


def _compute_max_iou(predicted_boxes: Array, ground_truth: GroundTruth) -> Array:
    """Return the maximum IoU [N] of each of `predicted_boxes` [N, 4] with a valid ground-truth box.

    On a CPU this loops over chunks of the M ground-truth rows, which avoids materializing [N, M] and skips
    trailing padding.
    """
    target_boxes, _, valid = lax.stop_gradient(ground_truth)
    if not dispatch.has_cheap_dynamic_loops():
        return (valid[:, None] * boxes.iou(predicted_boxes, target_boxes[:, None])).max(0)
    chunk_size = min(GROUND_TRUTH_CHUNK_SIZE, len(valid))
    used_row_count = (valid * (1 + jnp.arange(len(valid)))).max()

    def update_max_iou(chunk_index: Array, max_iou: Array) -> Array:
        start = chunk_index * chunk_size
        chunk = (lax.dynamic_slice_in_dim(array, start, chunk_size) for array in (target_boxes, valid))
        for box, is_valid in zip(*chunk, strict=True):
            max_iou = jnp.maximum(max_iou, is_valid * boxes.iou(predicted_boxes, box))
        return max_iou

    zeros = jnp.zeros(len(predicted_boxes), jnp.result_type(predicted_boxes, target_boxes))
    return lax.fori_loop(0, -(-used_row_count // chunk_size), update_max_iou, zeros)


def _compute_box_loss(pred: Array, target: Array, positive: Array, settings: Loss) -> Array:
    """Return the loss [...] of corners [..., 4]. It is unspecified where not `positive`."""
    if settings.box == "custom" and settings.box_function:
        # The other rows may be degenerate, which would give a user's function NaN gradients.
        pred, target = (jnp.where(positive[..., None], boxes.xyxy_to_cxcywh(x), 1) for x in (pred, target))
        losses = settings.box_function.value(pred.reshape(-1, 4), target.reshape(-1, 4))
        if jnp.shape(losses) != (positive.size,):
            raise UserError(
                f"the box loss {settings.box_function} must map two arrays [N, 4] to unreduced losses [N], "
                f"got shape {jnp.shape(losses)} for N = {positive.size}"
            )
        return losses.reshape(positive.shape)
    if settings.box == "ciou":
        return ciou(pred, target, box_format="xyxy", constant_alpha=settings.constant_alpha)
    if settings.box == "iou_squared":
        return 1 - boxes.iou(pred, target) ** 2
    return {"iou": iou, "giou": giou, "diou": diou}[settings.box](pred, target, box_format="xyxy")


def _compute_class_loss(logits: Array, targets: Array, settings: Loss) -> Array:
    smoothing = settings.label_smoothing
    return sigmoid_binary_cross_entropy(logits, targets * (1 - smoothing) + smoothing / 2)


def _find_crowd_predictions(
    raw: Sequence[Array], truth: GroundTruth, heads: Sequence[Yolo | AnchorFree], image_size: tuple[int, int]
) -> Array:
    """Return a mask [N], over all heads, cells and anchors, of the cells that overlap a crowd region."""
    masks = (
        find_crowd_cells(truth, logits.shape[1::-1], image_size).repeat(count_anchors(head))
        for logits, head in zip(raw, heads, strict=True)
    )
    return jnp.concatenate(list(masks))


def _check_output_count(raw: Sequence[Array], heads: Sequence[Yolo | AnchorFree]) -> None:
    if len(raw) != len(heads):
        raise ValueError(f"`raw` must have one array per head, got {len(raw)} outputs for {len(heads)} heads")


def yolox(
    raw: Sequence[Array],
    truth: GroundTruth,
    heads: Sequence[AnchorFree],
    image_size: tuple[int, int],
    settings: Loss = YOLOX_LOSS,
) -> tuple[Terms, Array]:
    """Return YOLOX's summed loss terms for one image, and its positive count (Ge et al., arXiv:2107.08430).

    A batch's loss is the sum of its terms, divided by the sum of its positive counts or by 1.

    Args:
        raw: each head's logits, [rows, columns, 5 + classes].
        truth: the image's padded ground truth.
        heads: the head layers, in the order of `raw`.
        image_size: the network input's (width, height).
        settings: omitted fields take their values from `YOLOX_LOSS`.
    """
    _check_output_count(raw, heads)
    settings = settings.with_defaults(YOLOX_LOSS)
    fields = map(split_anchors, raw, heads, strict=True)
    per_head = [(anchor_free_boxes(coordinates, image_size), *logits) for coordinates, *logits in fields]
    predicted_boxes, objectness_logits, class_logits = jax.tree.map(
        lambda *arrays: jnp.concatenate([array.reshape(-1, *array.shape[3:]) for array in arrays]), *per_head
    )
    grid_sizes = [logits.shape[1::-1] for logits in raw]
    positive, target_boxes, labels = assign_simota(
        truth, predicted_boxes, objectness_logits, class_logits, grid_sizes, image_size
    )
    class_targets = jax.nn.one_hot(labels, class_logits.shape[-1], dtype=class_logits.dtype)
    if settings.iou_target:
        class_targets *= lax.stop_gradient(boxes.iou(predicted_boxes, target_boxes))[:, None]
    ignore_mask = _find_crowd_predictions(raw, truth, heads, image_size)
    objectness_losses = sigmoid_binary_cross_entropy(objectness_logits, positive)
    class_losses = _compute_class_loss(class_logits, class_targets, settings)
    terms = Terms(
        coord=settings.coord
        * _compute_box_loss(predicted_boxes, target_boxes, positive, settings).sum(where=positive),
        obj=settings.obj * objectness_losses.sum(where=positive),
        noobj=settings.noobj * objectness_losses.sum(where=~positive & ~ignore_mask),
        cls=settings.cls * class_losses.sum(where=positive[:, None]),
    )
    return terms, positive.sum()


def yolov1(
    raw: Array, truth: GroundTruth, head: Grid, image_size: tuple[int, int], settings: Loss = V1_LOSS
) -> Terms:
    """Return YOLOv1's sum-squared loss terms for one image (equation 3 of Redmon et al., arXiv:1506.02640).

    Args:
        raw: the network's output, [side² * (5 * boxes + classes)].
        truth: the image's padded ground truth.
        head: the head layer.
        image_size: the network input's (width, height).
        settings: omitted fields take their values from `V1_LOSS`.
    """
    settings = settings.with_defaults(V1_LOSS)
    coordinates, confidence, class_scores = split_grid(raw, head)
    occupied, target_boxes, target_coordinates, class_targets = encode_grid(truth, head, image_size)
    coordinate_errors = ((coordinates - target_coordinates[:, :, None]) ** 2).sum(-1)  # [side, side, boxes]

    predicted_boxes = grid_boxes(coordinates, head, image_size)
    ious = lax.stop_gradient(boxes.iou(predicted_boxes, target_boxes[:, :, None]))
    # As in Darknet, the nearest box is responsible if all of the cell's boxes have IoU 0.
    offsets = boxes.xyxy_to_cxcywh(predicted_boxes) - boxes.xyxy_to_cxcywh(target_boxes)[:, :, None]
    squared_distances = ((offsets / jnp.array(2 * tuple(image_size))) ** 2).sum(-1)
    responsible_indices = jnp.where(ious.max(-1) > 0, ious.argmax(-1), squared_distances.argmin(-1))
    responsible = jax.nn.one_hot(responsible_indices, head.boxes, dtype=bool) & occupied[..., None]

    ignore_mask = find_crowd_cells(truth, (head.side, head.side), image_size)[..., None]
    if settings.box == "custom":
        coordinate_errors = _compute_box_loss(
            predicted_boxes, target_boxes[:, :, None], responsible, settings
        )
    confidence_targets = ious if settings.iou_target else 1
    return Terms(
        coord=settings.coord * coordinate_errors.sum(where=responsible),
        obj=settings.obj * ((confidence - confidence_targets) ** 2).sum(where=responsible),
        noobj=settings.noobj * (confidence**2).sum(where=~responsible & ~ignore_mask),
        cls=settings.cls * ((class_scores[:, :, 0] - class_targets) ** 2).sum(where=occupied[..., None]),
    )
