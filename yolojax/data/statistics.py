"""Dataset statistics: counts by split and class, and the distribution of box sizes."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from yolojax.data.dataset import Dataset
from yolojax.structs import Record

SIZE_THRESHOLDS = (32, 96)  # sqrt(area) in pixels between COCO's small, medium and large ranges


@dataclass(frozen=True)
class SplitStatistics:
    """The counts of one split."""

    images: int
    boxes: int
    background_images: int
    max_boxes: int  # in one image
    per_class: dict[str, int]  # class name -> box count


@dataclass(frozen=True)
class BoxSizeStatistics:
    """Box sizes in pixels, after resizing each image's longer side to `image_size`."""

    image_size: int
    width: list[float]  # the 5th, 50th and 95th percentiles
    height: list[float]
    small: float  # the fraction of boxes in each of COCO's size ranges
    medium: float
    large: float


def compute_split_statistics(records: Sequence[Record], classes: Sequence[str]) -> SplitStatistics:
    labels = np.concatenate([record.labels for record in records])
    per_class = dict.fromkeys(classes, 0)
    for name, box_count in zip(classes, np.bincount(labels, minlength=len(classes)), strict=True):
        per_class[name] += int(box_count)  # `classes` may repeat a name
    return SplitStatistics(
        images=len(records),
        boxes=len(labels),
        background_images=sum(not len(record.labels) for record in records),
        max_boxes=max(len(record.labels) for record in records),
        per_class=per_class,
    )


def compute_box_sizes(dataset: Dataset, image_size: int) -> np.ndarray:
    """Return (width, height) [N, 2] of all boxes, after resizing each image's longer side to `image_size`."""
    sizes = [
        (record.boxes[:, 2:] - record.boxes[:, :2]) * (image_size / max(record.width, record.height))
        for records in dataset.values()
        for record in records
    ]
    return np.concatenate(sizes) if sizes else np.empty((0, 2))


def compute_box_size_statistics(sizes: np.ndarray, image_size: int) -> BoxSizeStatistics:
    """Summarise the non-empty `sizes` [N, 2] that `compute_box_sizes` returned for `image_size`."""
    widths, heights = np.percentile(sizes.astype(float), (5, 50, 95), axis=0).round(1).T.tolist()
    range_indices = np.digitize(np.sqrt(sizes.prod(axis=1)), SIZE_THRESHOLDS)
    fractions = np.bincount(range_indices, minlength=3) / len(sizes)
    return BoxSizeStatistics(image_size, widths, heights, *fractions.tolist())
