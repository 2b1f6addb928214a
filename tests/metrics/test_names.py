"""Matching of a model's class names to a dataset's."""

import json

import pytest

from yolojax.errors import UserError
from yolojax.metrics import match_classes
from yolojax.metrics.names import canonicalize_class_name


@pytest.mark.parametrize(
    ("model_names", "data_names", "expected"),
    [
        (["cat", "dog"], ["dog", "cat"], [1, 0]),
        (["Traffic Light", "bus", "hot-dog"], ["hot_dog", "trafficlight"], [1, -1, 0]),
        (["tvmonitor", "couch"], ["Sofa", "TV"], [1, 0]),
        (["couch", "sofa", "CAT", "cat"], ["sofa", "couch", "cat", "CAT"], [1, 0, 3, 2]),
        (["猫", "cafe\u0301"], ["café", "猫"], [1, 0]),
        (["0", "1"], ["1", "0"], [1, 0]),  # equal sets of numeric names match by name
    ],
)
def test_classes_match_by_normalized_name(model_names, data_names, expected, caplog):
    assert match_classes(model_names, data_names).tolist() == expected
    assert not caplog.text


def test_canonical_name_ignores_case_separators_and_voc_aliases():
    names = ["Potted Plant", "potted_plant", "TV/Monitor", "Aeroplane", "dog"]
    assert list(map(canonicalize_class_name, names)) == [
        "pottedplant",
        "pottedplant",
        "tv",
        "airplane",
        "dog",
    ]


def test_darknet_names_match_coco_and_voc_names(shared, caplog):
    def read_names(name):
        return next((shared / "data").rglob(name)).read_text().strip().splitlines()

    annotations = json.loads((shared / "data/eval_cocoapi/instances_val2014_100.json").read_text())
    coco = [category["name"] for category in annotations["categories"]]
    assert match_classes(read_names("yolov4_tiny/coco.names"), coco).tolist() == list(range(80))
    assert set(match_classes(coco, read_names("yolo_fastest/data/voc.names"))) == set(range(-1, 20))
    assert not caplog.text


def test_unmatched_dataset_classes_are_logged(caplog):
    assert match_classes(["cat", "bus"], ["raccoon", "cat", "fox"]).tolist() == [1, -1]
    assert "no class for raccoon, fox" in caplog.text


@pytest.mark.parametrize("placeholder_names", [["0", "1"], ["class_0", "class_1"], ["Class 0", "Class 1"]])
def test_placeholder_names_match_by_index(placeholder_names, caplog):
    assert match_classes(placeholder_names, ["cat", "dog"]).tolist() == [0, 1]
    assert match_classes(["cat", "dog"], placeholder_names).tolist() == [0, 1]
    assert caplog.text.count("by index") == 2


@pytest.mark.parametrize("model_names", [["cat", "dog"], ["0", "1", "2"]])
def test_disjoint_class_names_are_rejected(model_names):
    with pytest.raises(UserError, match=rf"model's classes \({model_names[0]}, .* dataset's \(RBC, WBC\)"):
        match_classes(model_names, ["RBC", "WBC"])
