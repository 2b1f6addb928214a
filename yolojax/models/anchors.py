"""Anchor coverage of a dataset's box sizes, and anchor fitting by k-means."""

from collections.abc import Sequence

import numpy as np

from yolojax.boxes import get_namespace, pairwise_iou
from yolojax.structs import Array


def shape_iou(sizes: Array, anchors: Array) -> Array:
    """Return the IoU [N, A] of (width, height) `sizes` [N, 2] and `anchors` [A, 2], aligned at a corner."""
    xp = get_namespace(sizes, anchors)
    return pairwise_iou(
        *(xp.concatenate([0 * wh, wh], -1) for wh in (xp.asarray(sizes), xp.asarray(anchors)))
    )


def compute_anchor_coverage(sizes: np.ndarray, anchors: Sequence[tuple[float, float]]) -> float:
    """Return the fraction of box `sizes` [N, 2] whose best anchor has a shape IoU above 0.5."""
    return float(np.mean(shape_iou(sizes, anchors).max(-1) > 0.5)) if len(sizes) else 1.0


def fit_anchors(sizes: np.ndarray, count: int) -> tuple[tuple[float, float], ...]:
    """Return `count` anchors for box `sizes` [N, 2] by k-means on shape IoU, rounded and sorted by area."""
    rng = np.random.default_rng(0)
    # Scale jitter models augmentation, and keeps the anchors distinct when all boxes have one size.
    sizes = np.maximum(rng.choice(sizes, 10_000) * np.exp(rng.uniform(-0.3, 0.3, (10_000, 1))), 1)
    area_bins = np.array_split(sizes[sizes.prod(-1).argsort()], count)
    anchors = np.array([np.median(bin_sizes, axis=0) for bin_sizes in area_bins])
    for _ in range(30):
        assignments = shape_iou(sizes, anchors).argmax(-1)
        for index in np.unique(assignments):
            anchors[index] = np.exp(np.log(sizes[assignments == index]).mean(0))
    return tuple((width, height) for width, height in anchors[anchors.prod(-1).argsort()].round().tolist())
