"""Small heads on a non-square image, and seeded samplers of boxes, ground truth and head outputs."""

import numpy as np

from yolojax.boxes import cxcywh_to_xyxy
from yolojax.config import Loss
from yolojax.layers import AnchorFree, Grid, Yolo
from yolojax.structs import GroundTruth

IMAGE_SIZE = (96, 64)
CLASS_COUNT = 3
ANCHORS = ((8, 12), (20, 14), (30, 40), (70, 44))
ANCHOR_HEADS = (
    Yolo(CLASS_COUNT, ANCHORS, (0, 1), scale_xy=1.2),
    Yolo(CLASS_COUNT, ANCHORS, (2, 3), scale_xy=1.05),
)
ANCHOR_FREE_HEADS = (AnchorFree(CLASS_COUNT),) * 2
GRID_SIZES = ((6, 4), (3, 2))  # (columns, rows)
GRID_HEAD = Grid(CLASS_COUNT, side=3, boxes=2)

DARKNET_LOSS = Loss(
    coord=0.07,
    obj=1,
    noobj=1,
    cls=1,
    iou_target=False,
    box="ciou",
    constant_alpha=True,
    anchor_iou=0.213,
    ignore_iou=0.7,
    label_smoothing=0,
)


def build_ground_truth(objects, image_size=IMAGE_SIZE, row_count=6, fill_value=0.0):
    """Convert normalized (x, y, w, h, label) `objects`, padded to `row_count` rows with `fill_value`."""
    objects = np.reshape(objects, (-1, 5))
    boxes, labels = np.full((row_count, 4), fill_value), np.zeros(row_count, int)
    boxes[: len(objects)] = cxcywh_to_xyxy(objects[:, :4]) * (2 * image_size)
    labels[: len(objects)] = objects[:, 4]
    return GroundTruth(boxes, labels, np.arange(row_count) < len(objects))


def sample_objects(rng, count):
    centers, sizes = rng.uniform(0.01, 0.99, (count, 2)), rng.uniform(0.05, 0.7, (count, 2))
    return np.column_stack([centers, sizes, rng.integers(CLASS_COUNT, size=count)])


def sample_anchor_logits(rng):
    return [rng.normal(size=(rows, columns, 2 * (5 + CLASS_COUNT))) for columns, rows in GRID_SIZES]


def sample_anchor_free_logits(rng):
    """Box fields are near 0.5, which gives overlapping boxes of about 1.6 cells."""
    scales = np.array([0.3] * 4 + [1.5] * (1 + CLASS_COUNT))
    return [rng.normal(0.5, scales, (rows, columns, 5 + CLASS_COUNT)) for columns, rows in GRID_SIZES]


def sample_grid_output(rng):
    return rng.normal(0.4, 0.4, GRID_HEAD.side**2 * (5 * GRID_HEAD.boxes + CLASS_COUNT))


def sample_boxes(rng, *shape):
    """Sample corner boxes [*shape, 4] without coincident edges, where IoU is not differentiable."""
    centers, sizes = rng.uniform(-2, 2, (*shape, 2)), rng.uniform(0.5, 5, (*shape, 2))
    return np.concatenate([centers - sizes / 2, centers + sizes / 2], -1)
