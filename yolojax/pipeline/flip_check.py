"""Decides from the pixels whether a horizontal flip preserves a dataset's labels.

A nearest-neighbour classifier labels a sample of objects, and then their mirror images. If a class loses much
of its recall when mirrored, as left and right arrows do, flips would teach the wrong label.
"""

from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import chain

import cv2
import numpy as np

from yolojax.graph import Graph
from yolojax.pipeline.image_cache import DecodedImage, DecodedImageCache
from yolojax.runtime.threads import CPU_COUNT, prefetch_map
from yolojax.structs import Record

MAX_IMAGE_COUNT, MAX_OBJECT_COUNT = 512, 4096
MAX_OBJECTS_PER_CLASS, MAX_OBJECTS_PER_IMAGE_AND_CLASS = 128, 4
DECODED_SIDE, CELL_COUNT, CELL_SIDE, ORIENTATION_COUNT = 416, 6, 4, 6
POSITION_WEIGHT = 0.5  # separates classes that differ only in their side of the image
NEIGHBOR_COUNT = 7  # a vote of several is less sensitive to near-duplicate images
MIN_RECALL_DROP, MIN_Z_SCORE = 0.3, 3.0


def check_flip_preserves_labels(records: Sequence[Record]) -> bool:
    """Return False if some class is recognised significantly less often in mirrored images."""
    images = DecodedImageCache(records, Graph((), DECODED_SIDE, DECODED_SIDE), cache_bytes=0)

    def crop_objects(sample: tuple[int, list[int]]) -> list[tuple[int, int, np.ndarray, float]]:
        image_index, rows = sample
        image = images[image_index]
        return [(image_index, image.labels[row], *_crop_object(image, row)) for row in rows]

    objects = list(chain(*prefetch_map(crop_objects, _sample_objects(records), CPU_COUNT, CPU_COUNT)))
    if len(objects) <= NEIGHBOR_COUNT:
        return True
    image_indices, labels, crops, offsets = map(np.array, zip(*objects, strict=True))
    features = _compute_features(crops, offsets)
    is_correct, is_mirror_correct = (
        _classify(queries, features, labels, image_indices) == labels
        for queries in (features, _compute_features(crops[:, :, ::-1], -offsets))
    )
    # McNemar's test for each class.
    lost_counts = np.bincount(labels, is_correct & ~is_mirror_correct)
    gained_counts = np.bincount(labels, ~is_correct & is_mirror_correct)
    min_drops = np.maximum(
        MIN_RECALL_DROP * np.bincount(labels), MIN_Z_SCORE * np.sqrt(lost_counts + gained_counts)
    )
    return bool((lost_counts - gained_counts <= min_drops).all())


def _sample_objects(records: Sequence[Record]) -> Iterator[tuple[int, list[int]]]:
    """Yield image indices, each with the rows of its objects whose class still needs samples."""
    class_counts, image_count = Counter[int](), 0
    for image_index in np.random.default_rng(0).permutation(len(records)).tolist():
        record, rows = records[image_index], list[int]()
        for label in set(record.labels.tolist()):
            if class_counts[label] < MAX_OBJECTS_PER_CLASS:
                class_mask = (record.labels == label) & ~record.crowd
                class_rows = np.flatnonzero(class_mask)[:MAX_OBJECTS_PER_IMAGE_AND_CLASS].tolist()
                class_counts[label] += len(class_rows)
                rows += class_rows
        if rows:
            yield image_index, rows
            image_count += 1
            if image_count >= MAX_IMAGE_COUNT or class_counts.total() >= MAX_OBJECT_COUNT:
                return


def _crop_object(image: DecodedImage, row: int) -> tuple[np.ndarray, float]:
    """Return a square thumbnail of an object, and its center's offset from the image's, in image widths."""
    box, size = image.boxes[row], image.pixels.shape[1::-1]
    (x0, y0), (x1, y1) = np.floor(box[:2] * size).astype(int), np.ceil(box[2:] * size).astype(int)
    side = CELL_COUNT * CELL_SIDE
    crop = cv2.resize(image.pixels[y0:y1, x0:x1], (side, side), interpolation=cv2.INTER_AREA)
    return crop, (box[0] + box[2] - 1) / 2


def _compute_features(crops: np.ndarray, offsets: np.ndarray) -> np.ndarray:
    """Return [N, F]: edge strengths by cell and orientation of `crops` [N, side, side, 3], and `offsets`."""
    dy, dx = np.gradient(crops.astype(np.float32), axis=(1, 2))
    cell_shape = len(crops), CELL_COUNT, CELL_SIDE, CELL_COUNT, -1
    angles = np.linspace(0, np.pi, ORIENTATION_COUNT, endpoint=False, dtype=np.float32)
    strengths = [abs(dx * np.cos(a) + dy * np.sin(a)).reshape(cell_shape).sum((2, 4)) for a in angles]
    edges = np.stack(strengths, -1).reshape(len(crops), -1)
    edges -= edges.mean(-1, keepdims=True)
    edges /= np.linalg.norm(edges, axis=-1, keepdims=True) + 1e-6
    return np.column_stack([edges, POSITION_WEIGHT * offsets]).astype(np.float32)


def _classify(
    queries: np.ndarray, features: np.ndarray, labels: np.ndarray, image_indices: np.ndarray
) -> np.ndarray:
    """Return the majority label [N] of each query's nearest `features`, excluding those of its own image."""
    distances = (features**2).sum(-1) - 2 * queries @ features.T
    distances[image_indices[:, None] == image_indices] = np.inf
    votes = labels[distances.argpartition(NEIGHBOR_COUNT, -1)[:, :NEIGHBOR_COUNT]]
    return np.array([np.bincount(row).argmax() for row in votes])
