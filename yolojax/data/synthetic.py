"""`demo:shapes`: a synthetic YOLO dataset of discs, boxes and triangles with distractor lines."""

import tempfile
from pathlib import Path

import cv2
import filelock
import numpy as np

from yolojax.boxes import area, clip, xyxy_to_cxcywh
from yolojax.runtime.cache import get_cache_directory

DEMO_NAME = "demo:shapes"
DEMO_IMAGE_COUNTS = {"train": 1000, "val": 60, "test": 200}
CLASSES = ("disc", "box", "triangle")
IMAGE_SIZE = 160

_ANGLES = np.linspace(0, 2 * np.pi, 40, endpoint=False)
UNIT_POLYGONS = (  # vertices [V, 2] for each class, spanning the unit square
    (np.stack([np.cos(_ANGLES), np.sin(_ANGLES)], -1) + 1) / 2,
    np.array([[0, 0], [1, 0], [1, 1], [0, 1]]),
    np.array([[0.5, 0], [1, 1], [0, 1]]),
)


def prepare_demo_dataset() -> Path:
    """Return the directory of `demo:shapes` in the cache, generating the dataset on first use."""
    directory = get_cache_directory("generated") / "shapes"
    directory.parent.mkdir(parents=True, exist_ok=True)
    with (
        filelock.FileLock(directory.with_suffix(".lock")),
        tempfile.TemporaryDirectory(dir=directory.parent) as temporary_directory,
    ):
        if not directory.is_dir():
            write_synthetic_dataset(Path(temporary_directory) / "shapes", DEMO_IMAGE_COUNTS).rename(directory)
    return directory


def write_synthetic_dataset(directory: Path, image_counts: dict[str, int]) -> Path:
    """Write `image_counts[split]` deterministic images per split into `directory`, and return it."""
    rng = np.random.default_rng(0)
    for split, image_count in image_counts.items():
        image_directory, label_directory = directory / split / "images", directory / split / "labels"
        image_directory.mkdir(parents=True)
        label_directory.mkdir()
        for index in range(image_count):
            image, objects = _generate_sample(rng)
            cv2.imencode(".jpg", image)[1].tofile(image_directory / f"{index:04}.jpg")
            rows = [[label, *xyxy_to_cxcywh(box) / IMAGE_SIZE] for label, box in objects]
            np.savetxt(label_directory / f"{index:04}.txt", rows, fmt="%.6g")
    split_lines = "".join(f"{split}: {split}/images\n" for split in image_counts)
    (directory / "data.yaml").write_text(f"{split_lines}names: [{', '.join(CLASSES)}]\n")
    return directory


def _generate_sample(rng: np.random.Generator) -> tuple[np.ndarray, list[tuple[int, np.ndarray]]]:
    """Return a uint8 image [IMAGE_SIZE, IMAGE_SIZE, 3] and the (label, xyxy box) of each object."""
    background = rng.integers(30, 150, (5, 5, 3), np.uint8)
    image = cv2.resize(background, (IMAGE_SIZE, IMAGE_SIZE), interpolation=cv2.INTER_CUBIC)
    objects: list[tuple[int, np.ndarray]] = []
    _draw_random_lines(image, 14, rng)
    for _ in range(rng.integers(2, 8)):
        size = rng.uniform(20, 56) * rng.uniform(0.8, 1.25, 2)
        corner = rng.uniform(0, IMAGE_SIZE - size)
        box = np.concatenate([corner, corner + size]).round()
        overlap_fractions = (
            area(clip(other_box - np.tile(box[:2], 2), *size)) / min(area(box), area(other_box))
            for _, other_box in objects
        )
        if max(overlap_fractions, default=0) < 0.25:
            label = int(rng.integers(len(CLASSES)))
            polygon = box[:2] + UNIT_POLYGONS[label] * (box[2:] - box[:2] - 1)
            color = rng.permutation([255, *rng.integers(40, 256, 2)]).tolist()
            cv2.fillPoly(image, [polygon.round().astype(np.int32)], color, cv2.LINE_AA)
            objects.append((label, box))
    _draw_random_lines(image, 4, rng)
    return (image + rng.normal(0, 6, image.shape)).clip(0, 255).astype(np.uint8), objects


def _draw_random_lines(image: np.ndarray, line_count: int, rng: np.random.Generator) -> None:
    for _ in range(line_count):
        points = rng.integers(0, IMAGE_SIZE, 2) + rng.integers(-20, 21, (3, 2)).cumsum(0)
        color, thickness = rng.integers(0, 256, 3).tolist(), int(rng.integers(1, 3))
        cv2.polylines(image, [points.astype(np.int32)], False, color, thickness, cv2.LINE_AA)
