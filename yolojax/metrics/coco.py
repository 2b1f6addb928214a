"""COCO average precision, computed with hotcoco."""

from typing import Any, NamedTuple

import numpy as np

from yolojax.boxes import xyxy_to_xywh
from yolojax.metrics.matching import find_connected_components
from yolojax.metrics.tables import DetectionTable, GroundTruthTable, compute_group_ids

STANDARD_MAX_DETECTIONS = 100  # COCO's limit per class and image
COMPONENTS_PER_PARTITION = 16
MIN_MATCH_IOU = 0.499  # COCO's lowest IoU threshold, minus a margin for rounding


class CocoMetrics(NamedTuple):
    """Per-class AP. Each field is [classes], and NaN where a class has no ground truth in the size range."""

    ap: np.ndarray
    ap50: np.ndarray
    ap75: np.ndarray
    ap_small: np.ndarray
    ap_medium: np.ndarray
    ap_large: np.ndarray


def compute_detection_limit(
    ground_truth: GroundTruthTable, detections: DetectionTable, class_count: int
) -> int:
    """Return COCO's limit of 100 detections per class and image, if no image has more objects of a class.

    Otherwise a perfect detector could not reach AP 1, so return a limit that excludes no detection.
    """
    object_count = _count_largest_group(compute_group_ids(ground_truth, class_count)[~ground_truth.crowd])
    if object_count <= STANDARD_MAX_DETECTIONS:
        return STANDARD_MAX_DETECTIONS
    return max(object_count, _count_largest_group(compute_group_ids(detections, class_count)))


def _count_largest_group(group_ids: np.ndarray) -> int:
    return int(np.unique_counts(group_ids).counts.max(initial=0))


def compute_coco_metrics(
    ground_truth: GroundTruthTable,
    detections: DetectionTable,
    image_count: int,
    class_count: int,
    max_detections: int,
) -> CocoMetrics:
    """Return per-class COCO AP, from the top `max_detections` detections per class and image."""
    import hotcoco

    if not len(ground_truth.labels):
        return CocoMetrics(*np.full((len(CocoMetrics._fields), class_count), np.nan))
    if max_detections > STANDARD_MAX_DETECTIONS:
        ground_truth, detections, image_count = _partition_images(ground_truth, detections, class_count)
    dataset = hotcoco.COCO.from_arrays(
        [{"id": image_index, "width": 0, "height": 0} for image_index in range(image_count)],
        [{"id": label, "name": str(label)} for label in range(class_count)],
        ground_truth.image_indices,
        ground_truth.labels,
        xyxy_to_xywh(ground_truth.boxes),
        # COCO has no `difficult` flag, but ignores an object whose area is outside the size range.
        area=np.where(ground_truth.difficult, -1, ground_truth.area),
        iscrowd=ground_truth.crowd,
    )
    rows = np.column_stack(
        [detections.image_indices, xyxy_to_xywh(detections.boxes), detections.scores, detections.labels]
    )
    rows[:, 3:5] = rows[:, 3:5].clip(0)
    evaluator = hotcoco.COCOeval(dataset, dataset.load_res(rows), "bbox")
    evaluator.params.max_dets = [max_detections]
    evaluator.evaluate()
    evaluator.accumulate()
    curves: Any = evaluator.eval
    precision = curves["precision"][..., 0].mean(1)  # [IoU 0.5 to 0.95, classes, size ranges]
    precision[precision < 0] = np.nan
    ap, *ap_by_size = precision.mean(0).T
    return CocoMetrics(ap, precision[0, :, 0], precision[5, :, 0], *ap_by_size)


def _partition_images(
    ground_truth: GroundTruthTable, detections: DetectionTable, class_count: int
) -> tuple[GroundTruthTable, DetectionTable, int]:
    """Return both tables with partition indices as their image indices, and the partition count.

    hotcoco stores the IoU of every pair in an image, so its memory is quadratic once the detection limit is
    raised. Boxes in different partitions cannot match, so AP is unchanged.
    """
    component_ids = find_connected_components(ground_truth, detections, class_count, MIN_MATCH_IOU)
    image_indices = np.append(ground_truth.image_indices, detections.image_indices)
    keys = image_indices * len(component_ids) + component_ids // COMPONENTS_PER_PARTITION
    unique_keys, partition_indices = np.unique(keys, return_inverse=True)
    ground_truth_partitions, detection_partitions = np.split(partition_indices, [len(ground_truth.labels)])
    # COCO breaks score ties by image index, so make the scores distinct before the indices change.
    scores = 1 / (1 + np.argsort(np.argsort(-detections.scores, kind="stable")))
    return (
        ground_truth._replace(image_indices=ground_truth_partitions),
        detections._replace(image_indices=detection_partitions, scores=scores),
        len(unique_keys),
    )
