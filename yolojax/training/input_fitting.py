"""Adapts a network's input size and its head to the training data."""

import math
from collections.abc import Sequence

import numpy as np
from msgspec.structs import replace

from yolojax.config import Train
from yolojax.graph import Graph, compute_output_shapes, with_image_size
from yolojax.heads import build_head
from yolojax.pipeline.resize import compute_training_size
from yolojax.structs import Record

SIZE_MULTIPLE = 32
MAX_ASPECT_RATIO = 4
# The number of cells of the finest feature map that small objects should span. With fewer, boxes are
# imprecise and neighbouring objects share a cell; more only costs time.
MIN_OBJECT_CELLS, MAX_OBJECT_CELLS = 1.5, 6.0
MIN_INPUT_SCALE, MAX_INPUT_SCALE = 0.7, 2.5  # above this, detection uses tiles instead of a larger input
MAX_TILED_SCALE = 8  # limits the size of decoded training images
MAX_SAMPLED_RECORDS = 10_000


def fit_graph_to_data(
    graph: Graph, settings: Train, records: Sequence[Record], *, is_pretrained: bool
) -> tuple[Graph, tuple[int, int]]:
    """Return the adapted graph and the crop size, the (width, height) of a training sample.

    Small objects get a larger input, or tiles. Training uses crops, so the cost of a step is unchanged.
    `is_pretrained` says whether the head's predictors have pretrained weights.
    """
    records = records[:: 1 + len(records) // MAX_SAMPLED_RECORDS]
    if settings.image_size:
        graph = replace(graph, width=settings.image_size, height=settings.image_size)
    crop_size = graph.width, graph.height
    if (
        settings.fit_input
        and not (settings.image_size or graph.tile_size)
        and build_head(graph).is_convolutional
    ):
        aspect_ratio = np.median([record.width / record.height for record in records])
        aspect_ratio = np.clip(aspect_ratio, 1 / MAX_ASPECT_RATIO, MAX_ASPECT_RATIO)
        height = _round_side(math.sqrt(math.prod(crop_size) / aspect_ratio))
        width = _round_side(math.prod(crop_size) / height)
        scale = _compute_input_scale(with_image_size(graph, (width, height)), records)
        if scale > MAX_INPUT_SCALE:
            tile_size = round(max(width, height) * _compute_native_scale(width * height, records) / scale)
            graph = replace(with_image_size(graph, (width, height)), tile_size=tile_size)
        else:
            graph = with_image_size(graph, (_round_side(scale * width), _round_side(scale * height)))
        crop_size = min((width, height), (graph.width, graph.height))
    box_sizes, _ = _collect_boxes(graph, records)
    return build_head(graph).fit_to_boxes(box_sizes, settings, is_pretrained=is_pretrained), crop_size


def compute_multiscale_sizes(crop_size: tuple[int, int], widths: Sequence[int]) -> list[tuple[int, int]]:
    """Return (width, height) for each of `widths`, at the aspect ratio of `crop_size`."""
    return [(width, _round_side(width * crop_size[1] / crop_size[0])) for width in widths]


def _round_side(side: float) -> int:
    return max(1, round(side / SIZE_MULTIPLE)) * SIZE_MULTIPLE


def _collect_boxes(graph: Graph, records: Sequence[Record]) -> tuple[np.ndarray, np.ndarray]:
    """Return the (width, height) in input pixels [N, 2] and the label [N] of each non-crowd box."""
    sizes = []
    for record in records:
        width, height = compute_training_size(record.width, record.height, graph)
        scale = width / record.width, height / record.height
        boxes = record.boxes[~record.crowd]
        sizes.append((boxes[:, 2:] - boxes[:, :2]) * scale)
    return np.concatenate(sizes), np.concatenate([record.labels[~record.crowd] for record in records])


def _compute_native_scale(input_area: int, records: Sequence[Record]) -> float:
    """Return the factor by which an input of `input_area` pixels shrinks the median image."""
    return math.sqrt(np.median([record.width * record.height for record in records]) / input_area)


def _compute_input_scale(graph: Graph, records: Sequence[Record]) -> float:
    """Return above 1 for small classes, up to the images' resolution, or below 1 if all objects are large."""
    sizes, labels = _collect_boxes(graph, records)
    if not len(labels):
        return 1.0
    sides = np.sqrt(sizes.prod(-1))
    class_median_sides = [np.median(sides[labels == label]) for label in np.unique(labels)]
    shapes = compute_output_shapes(graph)
    stride = graph.width / max(shapes[index].width for index in graph.heads)
    required_scale = MIN_OBJECT_CELLS * stride / np.quantile(class_median_sides, 0.25, method="lower")
    sufficient_scale = MAX_OBJECT_CELLS * stride / min(*class_median_sides, np.quantile(sides, 0.1))
    native_scale = _compute_native_scale(graph.width * graph.height, records)
    return max(
        min(required_scale, native_scale, MAX_TILED_SCALE), min(1.0, sufficient_scale), MIN_INPUT_SCALE
    )
