"""Prediction and evaluation, from Python and from the command line."""

import dataclasses
import json

import jax
import numpy as np
import pytest
from msgspec.structs import replace
from PIL import Image

import yolojax
from tests.predict.samples import CELLS, build_cell_model
from yolojax import network
from yolojax.cli import main
from yolojax.data import open_dataset
from yolojax.data.synthetic import write_synthetic_dataset
from yolojax.errors import UserError
from yolojax.graph import Graph
from yolojax.inference.detector import Detector
from yolojax.inference.evaluation import evaluate_records
from yolojax.layers import Conv, Yolo
from yolojax.models.model import Model


@pytest.fixture(scope="module")
def cell_model():
    return build_cell_model()


@pytest.fixture(scope="module")
def untrained_model():
    graph = Graph(
        (Conv(8, 3, 2, 1, activation="leaky"), Conv(16, 4, 4), Yolo(3, ((9, 9), (20, 20)), (0, 1))), 64, 64
    )
    return Model(graph, network.init(graph, jax.random.key(0)), ("disc", "box", "triangle"))


def test_400_objects_are_detected_and_clipped_to_the_image(cell_model):
    result = Detector(cell_model)(np.full((160, 320, 3), 255, np.uint8))
    assert len(result) == 400
    assert result.boxes[0].tolist() == [0, 0, 18, 9]
    assert result.draw().shape == (160, 320, 3)


def test_letterboxed_boxes_are_in_source_pixels(cell_model):
    image = np.zeros((160, 320), np.uint8)
    image[32:48, 160:176] = 255
    result = Detector(dataclasses.replace(cell_model, graph=replace(CELLS, letterbox=True)), score=0.9)(image)
    assert result.boxes.tolist() == [[158, 30, 178, 50]]


def test_exif_orientation_applies_to_single_and_list_inputs(cell_model, tmp_path):
    upright, exif = np.zeros((160, 160, 3), np.uint8), Image.Exif()
    upright[8:16, 40:48], exif[0x0112] = 255, 6
    Image.fromarray(np.rot90(upright)).save(tmp_path / "rotated.jpg", exif=exif)
    detector = Detector(cell_model)
    for result in (detector(tmp_path / "rotated.jpg"), *detector([str(tmp_path / "rotated.jpg"), upright])):
        assert result.boxes.tolist() == [[39, 7, 49, 17]]


def test_detections_are_independent_of_batch_size(untrained_model):
    images = list(np.random.default_rng(0).integers(0, 255, (33, 50, 70, 3), np.uint8))
    unbatched, batched = (Detector(untrained_model, score=0.001, batch_size=size)(images) for size in (1, 32))
    for result, other in zip(unbatched, batched, strict=True):
        assert len(result) > 100
        np.testing.assert_array_equal(result.labels, other.labels)
        np.testing.assert_allclose(result.boxes, other.boxes, atol=1e-3)


def test_single_image_is_not_padded_to_the_batch_size(cell_model):
    image = np.zeros((160, 160, 3), np.uint8)
    image[8:16, 40:48] = 255
    assert Detector(cell_model, batch_size=1 << 40)(image).boxes.tolist() == [[39, 7, 49, 17]]


@pytest.mark.parametrize("count", [0, 1, 4])
def test_single_batch_list_equals_stream(untrained_model, count):
    images = list(np.random.default_rng(0).integers(0, 255, (count, 50, 70, 3), np.uint8))
    detector = Detector(untrained_model, score=0.001, batch_size=32)
    listed, streamed = (
        [result.boxes.tolist() for result in call(images)] for call in (detector, detector.stream)
    )
    assert listed == streamed
    assert len(listed) == count


@pytest.mark.parametrize(
    "image", [np.zeros((8, 8, 3), np.float32), np.zeros((3, 8, 8), np.uint8), "nowhere.jpg"]
)
def test_invalid_image_is_rejected(cell_model, image):
    with pytest.raises(UserError, match="image"):
        Detector(cell_model)(image)


def test_evaluation_counts_each_image_once_and_matches_classes_by_name(
    untrained_model, tmp_path, monkeypatch
):
    monkeypatch.setattr("yolojax.inference.evaluation.MIN_BATCHES_PER_DEVICE", 1)  # a device for each image
    dataset = open_dataset(write_synthetic_dataset(tmp_path, {"train": 3}))
    detector = Detector(untrained_model, score=0.001)
    scores, records, actual = evaluate_records(detector, dataset["train"], dataset.classes)
    assert scores.images == 3 < jax.local_device_count()
    for record, result in zip(records, actual, strict=True):
        np.testing.assert_array_equal(result.boxes, detector(record.path).boxes)

    reordered = [dataclasses.replace(record, labels=2 - record.labels) for record in records]
    assert evaluate_records(detector, reordered, dataset.classes[::-1]).scores.per_class == scores.per_class
    assert scores.voc_map > 0


@pytest.mark.parametrize(
    ("weights", "data", "expected"),
    [
        ("yolov4_tiny/yolov4-tiny.weights", ["coco_val2017"], {"coco_ap": 0.2853, "coco_ap50": 0.4704}),
        (
            "yolo_fastest/ModelZoo/yolo-fastest-1.1_coco/yolo-fastest-1.1.weights",
            ["coco_val2017"],
            {"coco_ap": 0.1599, "coco_ap50": 0.3171},
        ),
        (
            "yolo_fastest/Yolo-Fastest/VOC/yolo-fastest.weights",
            [
                "voc2012_100/gts/pascalvoc_format",
                "--images",
                "voc2012_100/images",
                "--names",
                "yolo_fastest/data/voc.names",
            ],
            {"voc_map": 0.7716, "voc07_map": 0.7661},
        ),
    ],
)
def test_pretrained_metrics_match_opencv(shared, monkeypatch, capsys, weights, data, expected):
    monkeypatch.chdir(shared / "data")
    first_device = jax.local_devices()[:1]
    monkeypatch.setattr(jax, "local_devices", lambda: first_device)  # each device would compile the network
    rules = ["--score", "0.005", "--nms", "iou", "--nms-threshold", "0.45"]
    assert main(["eval", weights, "--data", *data, *rules, "--json"]) == 0
    scores = json.loads(capsys.readouterr().out)
    print(scores | {"per_class": None})
    assert {key: scores[key] for key in expected} == pytest.approx(expected, abs=0.01)


def test_pretrained_model_detects_the_sample_image(shared):
    detector = yolojax.load(shared / "data/yolov4_tiny/yolov4-tiny.weights")
    result = detector(shared / "data/yolo_fastest/data/dog.jpg")
    assert {"dog", "bicycle"} <= {result.names[label] for label in result.labels}
