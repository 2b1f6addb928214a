"""Builders of records and detections for the metric tests."""

from pathlib import Path
from typing import NamedTuple

import numpy as np

from yolojax.structs import Record


class UnpaddedDetections(NamedTuple):
    boxes: np.ndarray
    scores: np.ndarray
    labels: np.ndarray


def build_record(boxes=(), labels=0, difficult=False, crowd=False, area=None):
    boxes = np.array(boxes, np.float32).reshape(-1, 4)
    columns = zip((labels, difficult, crowd), (np.int32, bool, bool), strict=True)
    return Record(Path("a.jpg"), 640, 480, boxes, *(np.full(len(boxes), *pair) for pair in columns), area)


def build_detections(boxes=(), scores=0.9, labels=0):
    boxes = np.array(boxes, np.float32).reshape(-1, 4)
    scores, labels = np.full(len(boxes), scores, np.float32), np.full(len(boxes), labels, np.int32)
    return UnpaddedDetections(boxes, scores, labels)


def sample_dataset(seed, image_count=12, class_count=4, crowd_fraction=0.0, difficult_fraction=0.0):
    """Return records with objects of all sizes, and noisy detections with duplicates and wrong labels."""
    rng = np.random.default_rng(seed)
    records, results = [], []
    for object_count in rng.integers(0, 9, image_count):
        box_count = object_count + 2  # the first two boxes are not annotated
        origins, sizes = rng.uniform(0, 200, (box_count, 2)), 2 ** rng.uniform(3, 8, (box_count, 2))
        boxes, labels = np.hstack([origins, origins + sizes]), rng.integers(class_count, size=box_count)
        difficult = rng.random(object_count) < difficult_fraction
        crowd = rng.random(object_count) < crowd_fraction
        records.append(build_record(boxes[2:], labels[2:], difficult, crowd))
        indices = rng.integers(box_count, size=rng.integers(20))
        noise = rng.normal(0, 0.08, (len(indices), 4)) * np.tile(sizes[indices], 2)
        is_correct = rng.random(len(indices)) < 0.8
        detected_labels = np.where(is_correct, labels[indices], rng.integers(class_count, size=len(indices)))
        scores = rng.random(len(indices)).round(2)
        results.append(build_detections(boxes[indices] + noise, scores, detected_labels))
    return records, results
