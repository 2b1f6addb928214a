"""A detector's metrics on labelled images, for `evaluate_model` and for validation during training."""

import dataclasses
import functools
import itertools
import math
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import jax
import numpy as np

from yolojax.graph import Graph
from yolojax.images import read_image
from yolojax.inference.detector import NMS_CAPACITIES, Detector
from yolojax.inference.results import Result
from yolojax.metrics import Scores, match_classes, score
from yolojax.pipeline.resize import ResizeTransform, preprocess_image
from yolojax.runtime.console import create_progress_bar
from yolojax.runtime.distributed import gather_from_processes
from yolojax.structs import Record

EVALUATION_SCORE_THRESHOLD = 0.001  # average precision needs the low-scoring detections too
MIN_BATCHES_PER_DEVICE = 8

type InputLoader = Callable[[Record, Graph], tuple[np.ndarray, ResizeTransform]]


class Evaluation(NamedTuple):
    scores: Scores
    records: Sequence[Record]
    detections: Sequence[Result]  # with the dataset's class indices, or -1 for a class that it lacks


def compute_max_detections(records: Sequence[Record]) -> int:
    """Return the per-image detection limit: 3 times the largest box count in `records`, and at least 300."""
    return max(NMS_CAPACITIES[0], 3 * max(len(record.labels) for record in records))


def load_input(record: Record, graph: Graph) -> tuple[np.ndarray, ResizeTransform]:
    return preprocess_image(read_image(record), graph)


def evaluate_records(
    detector: Detector,
    records: Sequence[Record],
    class_names: Sequence[str],
    *,
    input_loader: InputLoader = load_input,
    distributed: bool = False,
) -> Evaluation:
    """Evaluate on `records`, whose labels index `class_names`. Classes are matched by name.

    With `distributed`, every process must call this. Each detects in a shard, and gets the full result.
    """
    dataset_labels, names = match_classes(detector.model.names, class_names), tuple(class_names)
    if distributed and jax.process_count() > 1:
        local_records = records[jax.process_index() :: jax.process_count()]
        results = _gather_results(
            detect_records(detector, local_records, input_loader), len(records), detector
        )
    else:
        results = detect_records(detector, records, input_loader)
    results = [dataclasses.replace(r, labels=dataset_labels[r.labels], names=names) for r in results]
    return Evaluation(score(records, results, names), records, results)


def select_devices(image_count: int, batch_size: int) -> list[jax.Device]:
    """Return the local devices that are worth a compilation each, for `image_count` images."""
    return jax.local_devices()[: max(1, image_count // (MIN_BATCHES_PER_DEVICE * batch_size))]


def detect_records(
    detector: Detector,
    records: Sequence[Record],
    input_loader: InputLoader,
    devices: Sequence[jax.Device] = (),
) -> list[Result]:
    """Return a result for each record, in order, using the local devices."""
    devices, graph = devices or select_devices(len(records), detector.batch_size), detector.model.graph
    replicas = [detector, *(detector.copy_to_device(device) for device in devices[1:])]

    def detect_batch(replica: Detector, batch: Sequence[Record]) -> list[Result]:
        if graph.tile_size:
            return [dataclasses.replace(replica(read_image(record)), pixels=None) for record in batch]
        return replica.detect_preprocessed([input_loader(record, graph) for record in batch])

    # The extra threads decode the next images while a device is busy.
    thread_count = len(devices) * (2 if detector.batch_size == 1 else 4)
    thread_count = len(devices) if graph.tile_size else thread_count  # tiles have threads of their own
    batches = itertools.batched(records, 1 if graph.tile_size else detector.batch_size, strict=False)
    batch_results = _get_thread_pool(thread_count).map(
        detect_batch, itertools.cycle(replicas), batches, buffersize=2 * thread_count
    )
    results = itertools.chain.from_iterable(batch_results)
    return list(
        create_progress_bar(
            results, total=len(records), desc="Evaluating", unit="image", leave=False, delay=1
        )
    )


@functools.cache
def _get_thread_pool(thread_count: int) -> ThreadPoolExecutor:
    """Reuse the threads, since each new one would leave XLA's temporary buffers in another malloc arena."""
    return ThreadPoolExecutor(thread_count)


def _gather_results(local_results: Sequence[Result], image_count: int, detector: Detector) -> list[Result]:
    """Return all processes' results in record order. Process `r` has those of images r, r + count, …"""
    capacity = detector.max_detections or NMS_CAPACITIES[-1]
    shard = np.full((math.ceil(image_count / jax.process_count()), capacity, 6), -1, np.float32)
    for rows, result in zip(shard, local_results, strict=False):
        rows[: len(result)] = np.column_stack([result.boxes, result.scores, result.labels])
    padded_tables = gather_from_processes(shard).swapaxes(0, 1).reshape(-1, capacity, 6)[:image_count]
    tables = (rows[rows[:, 5] >= 0] for rows in padded_tables)
    return [Result(t[:, :4], t[:, 4], t[:, 5].astype(np.int32), detector.model.names) for t in tables]
