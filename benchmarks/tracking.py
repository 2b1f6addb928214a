"""Counts and IDF1 on generated videos of crossing and briefly hidden shapes.

python -m benchmarks.tracking runs/demo
"""

import argparse
import tempfile
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import closing
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np
from scipy.optimize import linear_sum_assignment

import yolojax
from yolojax.boxes import pairwise_iou
from yolojax.data.synthetic import CLASSES, UNIT_POLYGONS
from yolojax.inference.results import Result
from yolojax.media.video_writer import VideoWriter

WIDTH, HEIGHT, FRAME_RATE, FRAME_COUNT = 480, 320, 30, 300
PILLAR = (300, 350)  # the x range in which objects are hidden
MIN_VISIBLE_FRACTION = 0.5  # of an object that is in the ground truth

type Objects = list[tuple[int, int, np.ndarray]]  # each one's id, label and corners


class Scene(NamedTuple):
    labels: list[int]  # by id
    boxes: np.ndarray  # [frames, ids, 4], also where hidden
    objects: list[Objects]  # each frame's ground truth: the visible parts


def generate_scene(seed: int) -> Scene:
    """Return 12 objects in pairs, whose members enter from opposite sides and cross."""
    rng, object_count = np.random.default_rng(seed), 12
    labels, sides = rng.integers(3, size=object_count).tolist(), rng.uniform(30, 44, (object_count, 1))
    directions, pair_indices = np.resize([1, -1], object_count), np.arange(object_count) // 2
    velocities = np.column_stack([directions * rng.uniform(2.5, 4, 12), rng.uniform(-0.25, 0.25, 12)])
    crossings = np.column_stack([rng.uniform(120, 220, 6), rng.permutation(6) * 40 + 60])[pair_indices]
    frame_offsets = np.arange(FRAME_COUNT)[:, None] - (70 + 30 * pair_indices)
    centers = crossings + rng.uniform(-8, 8, (object_count, 2)) + frame_offsets[..., None] * velocities
    boxes = np.concatenate([centers - sides / 2, centers + sides / 2], -1)
    return Scene(labels, boxes, [list(_find_visible_objects(frame, labels)) for frame in boxes])


def _find_visible_objects(boxes: np.ndarray, labels: Sequence[int]) -> Iterator[tuple[int, int, np.ndarray]]:
    ious = pairwise_iou(boxes, boxes)
    for index, box in enumerate(boxes):
        left, right = (0, PILLAR[0]) if box[0] + box[2] < sum(PILLAR) else (PILLAR[1], WIDTH)
        visible = box.clip([left, 0] * 2, [right, HEIGHT] * 2)
        is_covered = (ious[index, index + 1 :] > 1 / 3).any()  # later objects are in front
        if visible[2] - visible[0] > MIN_VISIBLE_FRACTION * (box[2] - box[0]) and not is_covered:
            yield index, labels[index], visible


def write_scene(path: Path, scene: Scene, seed: int) -> None:
    rng = np.random.default_rng(seed)
    background = cv2.resize(rng.integers(30, 150, (6, 9, 3), np.uint8), (WIDTH, HEIGHT))
    colors = [rng.permutation([255, *rng.integers(40, 256, 2)]).tolist() for _ in scene.labels]
    with closing(VideoWriter(path, background)) as writer:
        for frame_index, boxes in enumerate(scene.boxes):
            image = background.copy()
            for box, label, color in zip(boxes, scene.labels, colors, strict=True):
                polygon = box[:2] + UNIT_POLYGONS[label] * (box[2:] - box[:2] - 1)
                cv2.fillPoly(image, [polygon.round().astype(np.int32)], color, cv2.LINE_AA)
            image[:, slice(*PILLAR)] = background[:, slice(*PILLAR)]
            writer.write(image, frame_index / FRAME_RATE)


def compute_idf1(objects: Sequence[Objects], results: Sequence[Result]) -> float:
    """Return the F1 of boxes at IoU 0.5 under the best one-to-one mapping of ids (arXiv:1609.01775)."""
    match_counts = np.zeros((1000, 1000))  # by true id and track id
    for truth, result in zip(objects, results, strict=True):
        ious = pairwise_iou(np.reshape([box for *_, box in truth], (-1, 4)), result.boxes)
        for row, column in np.argwhere(ious >= 0.5):
            match_counts[truth[row][0], result.track_ids[column]] += 1
    correct_count = match_counts[linear_sum_assignment(match_counts, maximize=True)].sum()
    return 2 * correct_count / (sum(map(len, objects)) + sum(map(len, results)))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", help="a model of demo:shapes")
    parser.add_argument("--seeds", type=int, nargs="+", default=range(200, 210))
    args = parser.parse_args()
    detector = yolojax.load(args.model, image_size=(WIDTH, HEIGHT))
    for seed in args.seeds:
        scene = generate_scene(seed)
        with tempfile.TemporaryDirectory() as directory:
            write_scene(path := Path(directory, "scene.mp4"), scene, seed)
            results = list(detector.stream(path, track=True))
        expected = Counter(CLASSES[label] for label in scene.labels)
        counts = [f"{name} {results[-1].track_counts.get(name, 0)} of {expected[name]}" for name in CLASSES]
        print(f"Seed {seed}: IDF1 {compute_idf1(scene.objects, results):.3f}, {', '.join(counts)}")


if __name__ == "__main__":
    main()
