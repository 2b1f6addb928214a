"""Comparisons with other evaluators' published results on their sample data, and with pycocotools."""

import json

import numpy as np
import pytest

from tests.metrics.reference import run_pycocotools
from tests.metrics.samples import build_detections, build_record, sample_dataset
from yolojax.boxes import xywh_to_xyxy
from yolojax.metrics import score

COCO_FIELDS = ("coco_ap", "coco_ap50", "coco_ap75", "coco_ap_small", "coco_ap_medium", "coco_ap_large")


def read_text_files(ground_truth_directory, detection_directory, to_corners):
    """Return (records, detections, names) from lines of `name [score] box`, with inclusive pixel bounds."""
    ground_truth_files, detection_files = (
        [[line.split() for line in path.read_text().splitlines() if line.strip()] for path in sorted(paths)]
        for paths in (ground_truth_directory.glob("*.txt"), detection_directory.glob("*.txt"))
    )
    names = sorted({row[0] for rows in ground_truth_files + detection_files for row in rows})

    def build_columns(rows):
        boxes = to_corners(np.array([row[-4:] for row in rows], float).reshape(-1, 4)) - [1, 1, 0, 0]
        return {"boxes": boxes, "labels": [names.index(row[0]) for row in rows]}

    records = [build_record(**build_columns(rows)) for rows in ground_truth_files]
    results = [
        build_detections(**build_columns(rows), scores=[float(row[1]) for row in rows])
        for rows in detection_files
    ]
    return records, results, names


def test_voc_metrics_match_padilla_sample(shared):
    directory = shared / "data/eval_padilla"
    arguments = read_text_files(directory / "groundtruths", directory / "detections", xywh_to_xyxy)
    scores = score(*arguments, voc_threshold=0.3)
    assert (scores.voc_map, scores.voc07_map) == pytest.approx((0.2457, 0.2684), abs=5e-5)


def test_voc_map_matches_cartucho_sample(shared):
    directory = shared / "data/eval_cartucho/input"
    scores = score(*read_text_files(directory / "ground-truth", directory / "detection-results", np.asarray))
    assert scores.voc_map == pytest.approx(0.3105, abs=5e-5)
    assert sum(row.voc_ap is None for row in scores.per_class.values()) == 8


def test_coco_metrics_match_cocoapi_sample(shared):
    directory = shared / "data/eval_cocoapi"
    dataset = json.loads((directory / "instances_val2014_100.json").read_text())
    detections = json.loads((directory / "results/instances_val2014_fakebbox100_results.json").read_text())
    category_ids = [category["id"] for category in dataset["categories"]]

    def build_columns(rows, image_id, **keys):
        rows = [row for row in rows if row["image_id"] == image_id]
        boxes = xywh_to_xyxy(np.reshape([row["bbox"] for row in rows], (-1, 4)))
        extra_columns = {name: np.array([row[key] for row in rows]) for name, key in keys.items()}
        return {
            "boxes": boxes,
            "labels": [category_ids.index(row["category_id"]) for row in rows],
            **extra_columns,
        }

    image_ids = sorted(entry["id"] for entry in dataset["images"])
    records = [
        build_record(**build_columns(dataset["annotations"], image_id, crowd="iscrowd", area="area"))
        for image_id in image_ids
    ]
    results = [
        build_detections(**build_columns(detections, image_id, scores="score")) for image_id in image_ids
    ]
    scores = score(records, results, list(map(str, category_ids))).as_json()
    expected = [0.505, 0.697, 0.573, 0.586, 0.519, 0.501]
    assert [scores[name] for name in COCO_FIELDS] == pytest.approx(expected, abs=5e-4)


@pytest.mark.parametrize("seed", range(8))
def test_coco_metrics_match_pycocotools_on_random_datasets(seed):
    records, results = sample_dataset(seed, crowd_fraction=0.1)
    scores = score(records, results, list("abcde"))
    evaluator = run_pycocotools(records, results, 5)
    expected = [None if value < 0 else value for value in evaluator.stats[:6]]
    assert [getattr(scores, name) for name in COCO_FIELDS] == pytest.approx(expected, abs=1e-9)
    per_class = [None if ap < 0 else ap for ap in evaluator.eval["precision"][..., 0, -1].mean((0, 1))]
    assert [row.coco_ap for row in scores.per_class.values()] == pytest.approx(per_class, abs=1e-9)


@pytest.mark.parametrize("seed", range(3))
def test_coco_metrics_match_pycocotools_with_raised_detection_limit(seed):
    def concatenate_fields(items, names):
        return (np.concatenate([getattr(item, name) for item in items]) for name in names)

    records, results = sample_dataset(seed, image_count=120, class_count=2, crowd_fraction=0.005)
    halves = slice(60), slice(60, None)
    records = [
        build_record(*concatenate_fields(records[half], ("boxes", "labels", "difficult", "crowd")))
        for half in halves
    ]
    results = [
        build_detections(*concatenate_fields(results[half], ("boxes", "scores", "labels"))) for half in halves
    ]
    scores = score(records, results, ["a", "b"])
    assert scores.coco_max_detections > 100
    evaluator = run_pycocotools(records, results, 2, max_detections=10_000)
    expected = [evaluator.eval["precision"][..., 0, -1].mean(), *evaluator.stats[1:6]]
    assert [getattr(scores, name) for name in COCO_FIELDS] == pytest.approx(expected, abs=1e-9)
