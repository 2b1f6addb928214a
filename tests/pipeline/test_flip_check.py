"""Whether a flip preserves the labels is decided from the pixels, without class names."""

import cv2
import numpy as np
import pytest

import yolojax
from tests.training.runs import SMALL_CONFIG
from yolojax.data import open_dataset
from yolojax.data.synthetic import write_synthetic_dataset
from yolojax.pipeline.flip_check import check_flip_preserves_labels
from yolojax.training import Callback

SIDE = 96
ARROW = np.array([[0, 4], [6, 4], [6, 0], [10, 5], [6, 10], [6, 6], [0, 6]]) / 10
SHAPES = {
    "right": ARROW,
    "left": ARROW * (-1, 1) + (1, 0),
    "down": ARROW[:, ::-1],
    "up": ARROW[:, ::-1] * (1, -1) + (0, 1),
}


def write_arrows(directory, directions, names=None, image_count=60, x_ranges=None):
    """Write a YOLO dataset with one arrow in each image, of random color, size and position, on noise."""
    rng = np.random.default_rng(0)
    for subdirectory in ("images", "labels"):
        (directory / subdirectory).mkdir(parents=True)
    for index in range(image_count):
        label, size = index % len(directions), rng.uniform(0.2, 0.4, 2)
        corner = rng.uniform(*(x_ranges[label] if x_ranges else (0, 0.6))), rng.uniform(0, 0.6)
        image = rng.integers(0, 90, (SIDE, SIDE, 3), np.uint8)
        points = np.rint((corner + size * SHAPES[directions[label]]) * SIDE).astype(np.int32)
        cv2.fillPoly(image, [points], rng.integers(100, 256, 3).tolist())
        cv2.imwrite(str(directory / f"images/{index}.png"), image)
        (directory / f"labels/{index}.txt").write_text(" ".join(map(str, [label, *corner + size / 2, *size])))
    (directory / "data.yaml").write_text(
        f"train: images\nnames: {list(names or 'abcd'[: len(directions)])}", "utf-8"
    )
    return directory


@pytest.mark.parametrize(
    ("directions", "expected"),
    [
        (("left", "right"), False),
        (("up", "down", "left", "right"), False),
        (("up", "down"), True),
        (("left",), True),
    ],
)
def test_flip_is_rejected_if_it_maps_one_class_to_another(directions, expected, tmp_path):
    assert check_flip_preserves_labels(open_dataset(write_arrows(tmp_path, directions))["train"]) == expected


def test_flip_is_rejected_if_classes_differ_only_in_their_side(tmp_path):
    dataset = open_dataset(write_arrows(tmp_path, ("up", "up"), x_ranges=[(0, 0.1), (0.5, 0.6)]))
    assert not check_flip_preserves_labels(dataset["train"])


@pytest.mark.parametrize("image_count", [1, 8, 100])
def test_symmetric_shapes_are_flipped(image_count, tmp_path):
    directory = write_synthetic_dataset(tmp_path, {"train": image_count, "val": 1})
    assert check_flip_preserves_labels(open_dataset(directory)["train"])


@pytest.mark.parametrize("name", ["bccd", "cones_yolo", "apples_coco"])
def test_natural_objects_are_flipped(shared, name):
    dataset = open_dataset(shared / "data" / name)
    assert check_flip_preserves_labels(dataset["train"])


@pytest.mark.parametrize(
    ("directions", "names", "overrides", "expected_flip"),
    [
        (("left", "right"), ("左转", "右转"), {}, 0),
        (("left", "right"), ("links", "rechts"), {"augment.check_flip": False}, 0.5),
        (("up", "down"), ("turn_left", "turn_right"), {}, 0.5),
    ],
)
def test_training_follows_the_images_and_not_the_names(directions, names, overrides, expected_flip, tmp_path):
    flips = []

    class FlipRecorder(Callback):
        def on_train_start(self, trainer):
            flips.append(trainer.loader.augment.flip)

    data = write_arrows(tmp_path / "data", directions, names)
    options = {"steps": 1, "overrides": overrides | {"validation.hold_out": 0}, "callbacks": [FlipRecorder()]}
    for _ in ("new", "resumed"):
        yolojax.train_model(SMALL_CONFIG, data, output_directory=tmp_path / "run", **options)
    assert flips == [expected_flip] * 2
