"""`metrics.score`: ignored objects, empty inputs, dense images and output formats."""

import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from tests.metrics.reference import run_pycocotools
from tests.metrics.samples import build_detections, build_record, sample_dataset
from yolojax.metrics import score
from yolojax.structs import Detections

BOX, OTHER_BOX, REGION = [10, 10, 50, 50], [300, 300, 340, 340], [200, 200, 500, 450]


def compute_approx_means(records, results, names=("cat", "dog")):
    scores = score(records, results, names)
    json.dumps(scores.as_json(), allow_nan=False)
    assert scores.table()
    return pytest.approx([scores.voc07_map, scores.voc_map, scores.coco_ap, scores.coco_ap50])


def build_box_grid(side):
    origins = 20 * np.indices((side, side)).reshape(2, -1).T
    return np.hstack([origins, origins + 16])


def test_empty_detections_ground_truth_or_dataset_give_zero():
    assert compute_approx_means([build_record([BOX])], [build_detections()]) == [0] * 4
    assert compute_approx_means([build_record()], [build_detections([BOX])]) == [0] * 4
    assert compute_approx_means([], []) == [0] * 4


def test_class_without_ground_truth_is_excluded_from_means():
    assert (
        compute_approx_means([build_record([BOX])], [build_detections([BOX, OTHER_BOX], labels=[0, 1])])
        == [1] * 4
    )


def test_detection_on_background_image_is_false_positive():
    assert (
        compute_approx_means(
            [build_record([BOX]), build_record()],
            [build_detections([BOX], 0.5), build_detections([BOX], 0.9)],
        )
        == [0.5] * 4
    )


def test_same_class_detections_inside_crowd_are_ignored():
    results = [build_detections([OTHER_BOX, OTHER_BOX, BOX], [0.9, 0.8, 0.7])]
    assert compute_approx_means([build_record([BOX, REGION], crowd=[False, True])], results) == [1] * 4
    assert (
        compute_approx_means([build_record([BOX, REGION], [0, 1], crowd=[False, True])], results)
        == [1 / 3] * 4
    )


def test_object_inside_crowd_is_matched():
    assert (
        compute_approx_means(
            [build_record([OTHER_BOX, OTHER_BOX], crowd=[True, False])], [build_detections([OTHER_BOX])]
        )
        == [1] * 4
    )


def test_difficult_object_affects_neither_recall_nor_precision():
    records = [build_record([BOX, REGION], difficult=[False, True])]
    assert compute_approx_means(records, [build_detections([BOX])]) == [1] * 4
    assert compute_approx_means(records, [build_detections([REGION, BOX], [0.9, 0.8])]) == [1] * 4
    # REGION is not a crowd.
    assert compute_approx_means(records, [build_detections([OTHER_BOX, BOX], [0.9, 0.8])]) == [0.5] * 4


def test_padding_and_unmatched_classes_are_excluded():
    padded = Detections(
        *build_detections([OTHER_BOX, OTHER_BOX, BOX], [0.9, 0.8, 0.7], [0, -1, 0]), np.array([0, 1, 1], bool)
    )
    assert compute_approx_means([build_record([BOX])], [padded]) == [1] * 4


@pytest.mark.parametrize("box", [[np.nan] * 4, [0, 0, np.inf, np.inf], [50, 50, 10, 10], [20, 20, 20, 20]])
def test_non_finite_or_degenerate_box_is_false_positive(box):
    assert (
        compute_approx_means([build_record([BOX])], [build_detections([box, BOX], [0.9, 0.8])]) == [0.5] * 4
    )


def test_coco_detection_limit_is_raised_for_400_objects():
    records, results = [build_record(build_box_grid(20))], [build_detections(build_box_grid(20))]
    assert compute_approx_means(records, results) == [1] * 4
    scores = score(records, results, ["cell"])
    assert scores.coco_max_detections == 400
    assert "raised to 400" in scores.table()
    assert compute_approx_means(records, [build_detections()]) == [0] * 4


def test_coco_detection_limit_is_unchanged_for_20_objects():
    records = [build_record(build_box_grid(12)[-20:])]
    results = [build_detections(build_box_grid(12), np.linspace(1, 0.1, 144))]
    assert score(records, results, ["cell"]).coco_ap == run_pycocotools(records, results, 1).stats[0]


@pytest.mark.skipif(sys.platform != "linux", reason="ru_maxrss is in kilobytes only on Linux")
def test_dense_image_memory_is_linear_in_box_count():
    code = """if True:
        from resource import RUSAGE_SELF, getrusage
        from tests.metrics.test_score import BOX, build_box_grid, build_detections, build_record, score

        initial_peak = getrusage(RUSAGE_SELF).ru_maxrss
        records = [build_record(build_box_grid(100))] + [build_record([BOX])] * 2000
        scores = score(records, [build_detections(record.boxes) for record in records], ["cell"])
        print(scores.voc_map, scores.coco_ap, (getrusage(RUSAGE_SELF).ru_maxrss - initial_peak) / 1024)
    """
    output = subprocess.check_output([sys.executable, "-c", code], cwd=Path(__file__).parents[2])
    voc_map, coco_ap, megabytes = map(float, output.split())
    assert voc_map == coco_ap == 1
    assert megabytes < 200  # the dense image's full IoU matrix would require 800 MB


def test_json_and_table_contain_metrics():
    scores = score(*sample_dataset(0), ["a", "b", "c", "a long name", "unseen"])
    document = json.loads(json.dumps(scores.as_json(), allow_nan=False))
    assert {"images", "voc07_map", "voc_map", "coco_ap", "coco_ap50", "per_class"} <= document.keys()
    assert document["images"] == 12
    assert document["per_class"]["unseen"]["voc_ap"] is None
    *rows, mean_row, _, _ = scores.table().splitlines()
    assert len(rows) == 5
    assert {len(row) for row in rows} == {len(mean_row)}
    assert mean_row.split()[-1] == f"{scores.coco_ap50:.4f}"


def test_invalid_arguments_raise_with_actual_values():
    with pytest.raises(ValueError, match="`records` and `detections` must have equal lengths, got 1 and 0"):
        score([build_record()], [], ["cat"])
    with pytest.raises(ValueError, match="label 1 is out of range"):
        score([build_record()], [build_detections([BOX], labels=1)], ["cat"])
    with pytest.raises(ValueError, match=r"boxes \[N, 4\], scores \[N\]"):
        score([build_record()], [build_detections([BOX])._replace(scores=np.ones(2))], ["cat"])


def test_import_loads_neither_jax_nor_hotcoco():
    code = "import sys, yolojax.metrics; print(sorted({'jax', 'hotcoco'} & sys.modules.keys()))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "[]"
