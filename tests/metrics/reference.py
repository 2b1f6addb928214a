"""Reference evaluators: the VOC devkit's algorithm, and pycocotools."""

import numpy as np
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

from tests.toolbox.reference import compute_reference_iou


def compute_devkit_ap(records, results, label, threshold=0.5):
    """Return the (11-point, all-point) AP of class `label`, or NaN if it has no ground truth."""
    ground_truth_count = sum(((record.labels == label) & ~record.difficult).sum() for record in records)
    if not ground_truth_count:
        return np.nan, np.nan
    detections = [
        (score, image_index, box)
        for image_index, result in enumerate(results)
        for box, score, detected_label in zip(*result, strict=True)
        if detected_label == label
    ]
    matched, false_positives, points = set(), 0, []
    for _, image_index, box in sorted(detections, key=lambda detection: -detection[0]):
        record = records[image_index]
        indices = np.flatnonzero(record.labels == label)
        ious = {index: compute_reference_iou(box, record.boxes[index]) for index in indices}
        best_index = max(ious, key=ious.get, default=None)
        is_match = best_index is not None and ious[best_index] >= threshold
        if is_match and record.difficult[best_index]:
            continue
        if is_match and (image_index, best_index) not in matched:
            matched.add((image_index, best_index))
        else:
            false_positives += 1
        points.append((len(matched), len(matched) / (len(matched) + false_positives)))

    def interpolate_precision(min_true_positives):
        return max((precision for count, precision in points if count >= min_true_positives), default=0)

    return (
        np.mean([interpolate_precision(tenths * ground_truth_count / 10) for tenths in range(11)]),
        np.mean([interpolate_precision(index + 1) for index in range(ground_truth_count)]),
    )


def run_pycocotools(records, results, class_count, max_detections=100):
    def build_annotation(image_index, box, label):
        x0, y0, x1, y1 = box.tolist()
        return {"image_id": image_index, "category_id": int(label), "bbox": [x0, y0, x1 - x0, y1 - y0]}

    annotations = [
        build_annotation(image_index, box, label) | {"iscrowd": int(crowd)}
        for image_index, record in enumerate(records)
        for box, label, crowd in zip(record.boxes, record.labels, record.crowd, strict=True)
    ]
    dataset = COCO()
    dataset.dataset = {
        "info": {},
        "images": [{"id": image_index} for image_index in range(len(records))],
        "categories": [{"id": label} for label in range(class_count)],
        "annotations": [
            annotation | {"id": annotation_id, "area": annotation["bbox"][2] * annotation["bbox"][3]}
            for annotation_id, annotation in enumerate(annotations, 1)
        ],
    }
    dataset.createIndex()
    detections = [
        build_annotation(image_index, box, label) | {"score": float(score)}
        for image_index, result in enumerate(results)
        for box, score, label in zip(*result, strict=True)
    ]
    evaluator = COCOeval(dataset, dataset.loadRes(detections), "bbox")
    evaluator.params.maxDets = [1, 100, max_detections]
    evaluator.evaluate()
    evaluator.accumulate()
    evaluator.summarize()
    return evaluator
