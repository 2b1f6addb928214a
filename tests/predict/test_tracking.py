"""Ids and counts of objects that cross, are hidden, and are detected imperfectly."""

import numpy as np
import pytest

from benchmarks.tracking import FRAME_RATE, compute_idf1, generate_scene
from tests.predict.samples import read_video, write_frames
from yolojax.inference.results import Result
from yolojax.inference.tracking import track_results
from yolojax.media.sources import parse_single_source

NAMES = ("disc", "box", "triangle")


def simulate_detections(objects, rng, **fields):
    """Add noise to the visible `objects`, and miss some, mislabel some, and add false positives."""
    rows = [(box, label) for _, label, box in objects if rng.random() > 0.05]
    rows = [(box + rng.normal(0, 0.7, 4), label if rng.random() > 0.03 else 0) for box, label in rows]
    rows += [(np.tile(rng.uniform(0, 300, 2), 2) + np.array([0, 0, 20, 20]), 1)] * (rng.random() < 0.05)
    boxes, labels = np.reshape([box for box, _ in rows], (-1, 4)), np.array([label for _, label in rows], int)
    scores = np.sort(rng.uniform(0.2, 1, len(rows)))[::-1]
    return Result(boxes.astype(np.float32), scores, labels, NAMES, **fields)


@pytest.mark.parametrize(("seed", "frame_step"), [(0, 1), (1, 1), (2, 1), (3, 3)])
def test_crossing_and_hidden_objects_keep_their_ids(seed, frame_step):
    rng, scene = np.random.default_rng(seed), generate_scene(seed)
    frame_indices, source = range(0, len(scene.objects), frame_step), parse_single_source(0)
    detections = (
        simulate_detections(scene.objects[i], rng, origin=source, frame_index=i, timestamp=i / FRAME_RATE)
        for i in frame_indices
    )
    results = list(track_results(detections, 0.25))
    assert results[-1].track_counts == {name: scene.labels.count(label) for label, name in enumerate(NAMES)}
    assert compute_idf1(scene.objects[::frame_step], results) > 0.9
    assert all((result.scores > 0.25).all() for result in results)


def test_idf1_counts_only_the_longest_id_of_an_object():
    box = np.float32([0, 0, 9, 9])
    results = [
        Result(box[None], np.ones(1), np.zeros(1, int), NAMES, track_ids=np.array([i])) for i in (1, 1, 1, 2)
    ]
    assert compute_idf1([[(0, 0, box)]] * 4, results) == 0.75


def test_command_writes_draws_and_counts_ids_for_each_video(run_predict, cell_weights_path):
    images = np.zeros((6, 160, 160, 3), np.uint8)
    for index, image in enumerate(images):
        image[40:48, 8 * index : 8 * index + 8] = image[120:128, 80:88] = 255
    for name in ("a.mp4", "b.mp4"):
        write_frames(name, images, np.arange(6) / 30)
    _, records, stderr = run_predict("a.mp4", "b.mp4", "--track", "--out", "out", model=cell_weights_path)
    for video_records in (records[:6], records[6:]):
        pairs = {(row["track_id"], row["box"][1]) for record in video_records for row in record["detections"]}
        assert sorted(track_id for track_id, _ in pairs) == [1, 2]
    assert "Distinct objects in a.mp4: 2 × light\nDistinct objects in b.mp4: 2 × light" in stderr
    run_predict("a.mp4", "--out", "untracked", model=cell_weights_path)
    tracked, untracked = (read_video(f"{name}/a.mp4")[0][0].astype(int) for name in ("out", "untracked"))
    assert tracked.sum() > 1.1 * untracked.sum()  # the captions are longer
