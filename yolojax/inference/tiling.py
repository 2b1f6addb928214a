"""Overlapping tiles of a large image, and the merging of their detections."""

import itertools
import math
from collections.abc import Iterator, Sequence

import cv2
import numpy as np

from yolojax.boxes import pairwise_iou, xyxy_to_xywh
from yolojax.inference.results import Result

MIN_OVERLAP = 0.2  # of a tile's side
SEAM_MARGIN = 0.01  # of a tile's side: a box edge this close to a seam is taken to be cut by it
MIN_MATCH_IOU = 0.5
_OUTWARD = np.array([-1, -1, 1, 1])


def compute_tiles(image_size: Sequence[int], tile_size: int, input_size: Sequence[int]) -> np.ndarray:
    """Return integer corners [T, 4]: the entire image, then any tiles, evenly spaced.

    Sizes are (width, height). A tile has the aspect ratio of `input_size`, and a longer side of `tile_size`.
    """
    intervals = []
    for image_side, input_side in zip(image_size, input_size, strict=True):
        side = min(image_side, max(1, round(tile_size * input_side / max(input_size))))
        count = 1 + math.ceil((image_side - side) / (side * (1 - MIN_OVERLAP)))
        intervals.append(
            [(start, start + side) for start in np.linspace(0, image_side - side, count).round()]
        )
    tiles = [(x0, y0, x1, y1) for (y0, y1), (x0, x1) in itertools.product(*intervals[::-1])]
    return np.array([(0, 0, *image_size), *(tiles if len(tiles) > 1 else [])], int)


def merge_tiles(tiles: np.ndarray, results: Sequence[Result], nms_threshold: float) -> Result:
    """Merge the `results` of the `tiles` of `compute_tiles` into one, in the image's pixels.

    Detections of two tiles are one object if they agree within the region that both tiles contain. Each
    edge of that object's box comes from a tile in which no seam cuts it.
    """
    if len(tiles) == 1:
        return results[0]
    counts = list(map(len, results))
    tile_indices = np.repeat(np.arange(len(tiles)), counts)
    boxes = np.concatenate([result.boxes for result in results]) + tiles[tile_indices][:, [0, 1, 0, 1]]
    scores, labels = (np.concatenate([getattr(r, name) for r in results]) for name in ("scores", "labels"))
    margins = SEAM_MARGIN * np.tile(tiles[1, 2:] - tiles[1, :2], 2)
    own_tiles = tiles[tile_indices]
    is_cut = (abs(boxes - own_tiles) < margins) & (own_tiles != tiles[0])  # [N, 4]
    rows_by_tile = np.split(np.arange(len(boxes)), np.cumsum(counts)[:-1])

    is_redundant, matches = np.zeros(len(boxes), bool), []
    for first, second, region in _iterate_overlaps(tiles):
        matches.append(_match_in_region(boxes, labels, rows_by_tile[first], rows_by_tile[second], region))
        for own, other in ((first, second), (second, first)):
            if other:  # that tile has a better view of a box that it contains
                rows = rows_by_tile[own]
                is_contained = ((tiles[other] - boxes[rows]) * _OUTWARD >= -margins).all(1)
                is_extended = (tiles[other] - tiles[own]) * _OUTWARD > 0
                is_redundant[rows] |= is_contained & ((is_cut[rows] & is_extended).any(1) | (own == 0))
    pairs = np.concatenate(matches)
    pairs = pairs[~is_redundant[pairs].any(1)]
    groups = _group_pairs(pairs[np.argsort(-scores[pairs].prod(1), kind="stable")], tile_indices)
    boxes, scores, labels = _combine_groups(
        *(array[~is_redundant] for array in (groups, boxes, scores, labels, is_cut))
    )
    return _suppress_overlaps(
        Result(boxes.astype(np.float32), scores, labels, results[0].names), nms_threshold
    )


def _iterate_overlaps(tiles: np.ndarray) -> Iterator[tuple[int, int, np.ndarray]]:
    """Yield the indices of each pair of overlapping tiles, and the corners of their intersection."""
    for first, tile in enumerate(tiles):
        regions = np.clip(tiles[first + 1 :], tile[[0, 1, 0, 1]], tile[[2, 3, 2, 3]])
        for offset in np.flatnonzero((regions[:, 2:] > regions[:, :2]).all(1)).tolist():
            yield first, first + 1 + offset, regions[offset]


def _match_in_region(
    boxes: np.ndarray, labels: np.ndarray, first_rows: np.ndarray, second_rows: np.ndarray, region: np.ndarray
) -> np.ndarray:
    """Return the pairs [P, 2] of rows whose boxes match when they are clipped to `region`."""

    def clip_to_region(rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        clipped = boxes[rows].clip(region[[0, 1, 0, 1]], region[[2, 3, 2, 3]])
        is_visible = (clipped[:, 2:] > clipped[:, :2]).all(1)
        return rows[is_visible], clipped[is_visible]

    (first_rows, first_boxes), (second_rows, second_boxes) = map(clip_to_region, (first_rows, second_rows))
    is_match = pairwise_iou(first_boxes, second_boxes) > MIN_MATCH_IOU
    first, second = np.nonzero(is_match & (labels[first_rows, None] == labels[second_rows]))
    return np.column_stack([first_rows[first], second_rows[second]])


def _group_pairs(pairs: np.ndarray, tile_indices: np.ndarray) -> np.ndarray:
    """Return a group id for each detection. `pairs` join groups in order, unless those share a tile."""
    group_ids = list(range(len(tile_indices)))
    groups = [{tile_index: row} for row, tile_index in enumerate(tile_indices.tolist())]
    for first, second in pairs.tolist():
        target, source = groups[group_ids[first]], groups[group_ids[second]]
        if target.keys().isdisjoint(source):
            target |= source
            for row in source.values():
                group_ids[row] = group_ids[first]
    return np.array(group_ids, int)


def _combine_groups(
    group_ids: np.ndarray,
    boxes: np.ndarray,
    scores: np.ndarray,
    labels: np.ndarray,
    is_cut: np.ndarray,
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return each group's box, score and label."""
    _, first_rows, groups = np.unique(group_ids, return_index=True, return_inverse=True)
    merged_scores = np.zeros(len(first_rows), scores.dtype)
    np.maximum.at(merged_scores, groups, scores)
    outermost = np.full((len(first_rows), 4), -np.inf)
    np.maximum.at(outermost, groups, boxes * _OUTWARD)
    weights = ~is_cut * scores[:, None]
    weighted_sums, weight_sums = np.zeros((2, len(first_rows), 4))
    np.add.at(weighted_sums, groups, weights * boxes)
    np.add.at(weight_sums, groups, weights)
    merged_boxes = np.divide(weighted_sums, weight_sums, out=outermost * _OUTWARD, where=weight_sums > 0)
    return merged_boxes, merged_scores, labels[first_rows]


def _suppress_overlaps(result: Result, nms_threshold: float) -> Result:
    rectangles, scores, labels = xyxy_to_xywh(result.boxes), result.scores, result.labels
    return result[
        cv2.dnn.NMSBoxesBatched(rectangles.tolist(), scores.tolist(), labels.tolist(), 0, nms_threshold)
    ]
