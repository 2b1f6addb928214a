"""A grid of augmented training samples, drawn with their boxes."""

from collections.abc import Sequence

import numpy as np

from yolojax.config import Augment
from yolojax.graph import Graph
from yolojax.pipeline.augment import render_samples
from yolojax.pipeline.flip_check import check_flip_preserves_labels
from yolojax.pipeline.image_cache import DecodedImageCache
from yolojax.structs import CROWD_LABEL, Record
from yolojax.visualization.draw import draw_boxes

ROW_COUNT, COLUMN_COUNT, SAMPLE_SIZE = 2, 4, 416


def render_sample_grid(records: Sequence[Record], names: Sequence[str]) -> np.ndarray:
    """Return a grid of mosaics of `records` with the default augmentation, as uint8 RGB [H, W, 3]."""
    graph, rng = Graph((), SAMPLE_SIZE, SAMPLE_SIZE), np.random.default_rng(0)
    images = DecodedImageCache(records, graph, cache_bytes=0)
    canvases = np.empty((ROW_COUNT * COLUMN_COUNT, SAMPLE_SIZE, SAMPLE_SIZE, 3), np.uint8)
    samples = [[images[index] for index in rng.integers(len(images), size=4).tolist()] for _ in canvases]
    augment = Augment() if check_flip_preserves_labels(records) else Augment(flip=0.0)
    annotations = render_samples(canvases, samples, augment, rng.spawn(len(samples)), graph.pad_value)
    tiles = [
        draw_boxes(canvas, boxes[labels != CROWD_LABEL], labels[labels != CROWD_LABEL], names)
        for canvas, (boxes, labels) in zip(canvases, annotations, strict=True)
    ]
    padded_tiles = np.pad(tiles, ((0, 0), (2, 2), (2, 2), (0, 0)), constant_values=255)
    return np.vstack([np.hstack(list(row)) for row in np.split(padded_tiles, ROW_COUNT)])
