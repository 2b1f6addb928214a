"""Host-side matching of detections to ground truth, comparing only the pairs that can reach the threshold."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from yolojax.boxes import area, iou
from yolojax.metrics.tables import DetectionTable, GroundTruthTable, compute_group_ids
from yolojax.metrics.voc import Ranking, rank_detections

PAIR_CHUNK_SIZE = 1 << 15  # bounds memory, and keeps a chunk in the CPU cache


class Matches(NamedTuple):
    """A dataset's detections, matched to its ground truth under the VOC protocol."""

    image_count: int
    class_count: int
    iou_threshold: float
    ground_truth: GroundTruthTable
    detections: DetectionTable
    matched_ground_truth_indices: np.ndarray  # [D]; G for an unmatched detection
    ranking: Ranking

    @property
    def ground_truth_counts(self) -> np.ndarray:
        """The number of objects per class [classes], excluding difficult objects and crowds."""
        labels = self.ground_truth.labels[self.ground_truth.is_required]
        return np.bincount(labels, minlength=self.class_count)


def match_detections(
    ground_truth: GroundTruthTable,
    detections: DetectionTable,
    image_count: int,
    class_count: int,
    iou_threshold: float,
) -> Matches:
    """Match and rank `detections`.

    A crowd region is never matched. If it covers `iou_threshold` of a detection of its class, that detection
    is not a false positive.
    """
    group_ids = compute_group_ids(detections, class_count)
    target_group_ids = np.where(ground_truth.crowd, -1, compute_group_ids(ground_truth, class_count))
    matched_indices = match_by_max_iou(
        detections.boxes, group_ids, ground_truth.boxes, target_group_ids, iou_threshold
    )
    ignore_mask = np.zeros(len(group_ids), bool)
    for detection_indices, _ in _iterate_crowd_pairs(ground_truth, detections, class_count, iou_threshold):
        ignore_mask[detection_indices] = True
    ranking = rank_detections(
        detections.scores, detections.labels, matched_indices, ignore_mask, ground_truth.difficult
    )
    return Matches(
        image_count, class_count, iou_threshold, ground_truth, detections, matched_indices, ranking
    )


def match_by_max_iou(
    boxes: np.ndarray,
    group_ids: np.ndarray,
    target_boxes: np.ndarray,
    target_group_ids: np.ndarray,
    iou_threshold: float,
) -> np.ndarray:
    """Return, for each of `boxes` [D, 4], the index of the first target in its group with the highest IoU.

    The index is `len(target_boxes)` where that IoU is below `iou_threshold`.
    """
    max_ious, matched_indices = np.zeros(len(boxes)), np.full(len(boxes), len(target_boxes))
    chunks = _iterate_overlapping_pairs(boxes, group_ids, target_boxes, target_group_ids, iou_threshold)
    for box_indices, target_indices, ious in chunks:
        np.maximum.at(max_ious, box_indices, ious)
        is_maximum = ious == max_ious[box_indices]
        np.minimum.at(matched_indices, box_indices[is_maximum], target_indices[is_maximum])
    return matched_indices


def find_connected_components(
    ground_truth: GroundTruthTable, detections: DetectionTable, class_count: int, iou_threshold: float
) -> np.ndarray:
    """Return component ids [G + D], ground truth first, in the graph whose edges are the possible matches."""
    from scipy.sparse import coo_array, csgraph

    group_ids, target_group_ids = (
        compute_group_ids(table, class_count) for table in (detections, ground_truth)
    )
    overlapping_pairs = _iterate_overlapping_pairs(
        detections.boxes, group_ids, ground_truth.boxes, target_group_ids, iou_threshold
    )
    crowd_pairs = _iterate_crowd_pairs(ground_truth, detections, class_count, iou_threshold)
    detection_indices, target_indices = np.hstack([*(chunk[:2] for chunk in overlapping_pairs), *crowd_pairs])
    edges = len(target_group_ids) + detection_indices, target_indices
    node_count = len(target_group_ids) + len(group_ids)
    graph = coo_array((np.ones(len(detection_indices), bool), edges), (node_count, node_count))
    return csgraph.connected_components(graph, directed=False)[1]


def _iterate_overlapping_pairs(
    boxes: np.ndarray,
    group_ids: np.ndarray,
    target_boxes: np.ndarray,
    target_group_ids: np.ndarray,
    iou_threshold: float,
) -> Iterator[tuple[np.ndarray, np.ndarray, np.ndarray]]:
    """Yield chunks of (box indices, target indices, IoUs) for same-group pairs that reach `iou_threshold`."""
    # Complex numbers sort lexicographically: by group id (real part), then by left edge (imaginary part).
    keys = target_group_ids + 1j * target_boxes[:, 0]
    order = np.argsort(keys)
    # A matching target's left edge is at most `width / iou_threshold` to the left of the box's right edge.
    right_edges, max_offsets = boxes[:, 2], 1.001 * abs(boxes[:, 2] - boxes[:, 0]) / iou_threshold
    lower_bounds, upper_bounds = group_ids + 1j * (right_edges - max_offsets), group_ids + 1j * right_edges
    for box_indices, key_indices in _iterate_range_matches(keys[order], lower_bounds, upper_bounds):
        target_indices = order[key_indices]
        ious = iou(boxes[box_indices], target_boxes[target_indices])
        is_match = ious >= iou_threshold
        yield box_indices[is_match], target_indices[is_match], ious[is_match]


def _iterate_crowd_pairs(
    ground_truth: GroundTruthTable, detections: DetectionTable, class_count: int, min_coverage: float
) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Yield chunks of same-group (detection, crowd) indices where the crowd covers the box.

    `min_coverage` is the minimum fraction of the box's area inside the crowd region.
    """
    group_ids, target_group_ids = (
        compute_group_ids(table, class_count) for table in (detections, ground_truth)
    )
    crowd_indices = np.flatnonzero(ground_truth.crowd)
    crowd_indices = crowd_indices[np.argsort(target_group_ids[crowd_indices])]
    keys = target_group_ids[crowd_indices]
    for detection_indices, key_indices in _iterate_range_matches(keys, group_ids, group_ids):
        target_indices = crowd_indices[key_indices]
        boxes, regions = detections.boxes[detection_indices], ground_truth.boxes[target_indices]
        intersections = area(np.clip(boxes, regions[:, [0, 1, 0, 1]], regions[:, [2, 3, 2, 3]]))
        is_covered = (intersections > 0) & (intersections >= min_coverage * area(boxes))
        yield detection_indices[is_covered], target_indices[is_covered]


def _iterate_range_matches(
    sorted_keys: np.ndarray, lower_bounds: np.ndarray, upper_bounds: np.ndarray
) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Yield all (i, j) with `lower_bounds[i] <= sorted_keys[j] <= upper_bounds[i]`. No i spans two chunks."""
    starts = np.searchsorted(sorted_keys, lower_bounds)
    counts = np.searchsorted(sorted_keys, upper_bounds, side="right") - starts
    query_indices = np.flatnonzero(counts)
    chunk_ids = np.cumsum(counts[query_indices]) // PAIR_CHUNK_SIZE
    for chunk in np.split(query_indices, np.flatnonzero(np.diff(chunk_ids)) + 1):
        chunk_counts = counts[chunk]
        offsets = starts[chunk] - (np.cumsum(chunk_counts) - chunk_counts)
        yield np.repeat(chunk, chunk_counts), np.arange(chunk_counts.sum()) + np.repeat(offsets, chunk_counts)
