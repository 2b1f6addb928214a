"""Mosaic augmentation on one core, compared with Ultralytics, with and without a cache."""

import argparse
import contextlib
import io
import itertools
import os
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING

import cv2
import numpy as np

from benchmarks.timing import Recorder, Row, create_repeated_call, run_interleaved_benchmarks
from yolojax.boxes import xyxy_to_cxcywh
from yolojax.config import Augment
from yolojax.data import open_dataset
from yolojax.graph import Graph
from yolojax.images import read_image
from yolojax.pipeline.image_cache import DecodedImageCache
from yolojax.runtime.threads import CPU_COUNT

if TYPE_CHECKING:
    from yolojax.pipeline.loader import Loader

IMAGE_COUNT, BATCH_SIZE = 600, 8  # far more than the last 64, which both keep decoded even with no cache
LOADER_REPEAT_COUNT = 3


def generate_rows(args: argparse.Namespace) -> Iterator[Row]:
    side = max(args.size or (416,))
    for width in (640, 2000):
        with tempfile.TemporaryDirectory() as directory:
            write_images(args.data, Path(directory), width)
            for cached in (True, False):
                options = Path(directory), side, cached
                batch_timings = run_interleaved_benchmarks(
                    {
                        "yolojax": create_repeated_call(_build_yolojax, *options),
                        "Ultralytics": create_repeated_call(_build_ultralytics, *options),
                    }
                )
                timings = {
                    name: timing._replace(seconds=timing.seconds / BATCH_SIZE)
                    for name, timing in batch_timings.items()
                }
                workload = f"Mosaic at {side}, {width:,}-pixel images, {'' if cached else 'not '}cached"
                yield Row(workload, timings.pop("yolojax"), timings)


def write_images(data: str, directory: Path, width: int) -> None:
    (directory / "images").mkdir()
    (directory / "labels").mkdir()
    for index, record in enumerate(
        itertools.islice(itertools.cycle(open_dataset(data)["train"]), IMAGE_COUNT)
    ):
        image = cv2.resize(read_image(record), (width, width * 3 // 4), interpolation=cv2.INTER_CUBIC)
        cv2.imwrite(str(directory / f"images/{index}.jpg"), image)
        boxes = xyxy_to_cxcywh(record.boxes) / np.tile([record.width, record.height], 2)
        np.savetxt(directory / f"labels/{index}.txt", np.insert(boxes, 0, 0, axis=1), fmt="%.6g")


def _restrict_to_one_core() -> None:
    os.sched_setaffinity(0, {min(os.sched_getaffinity(0))})
    cv2.setNumThreads(0)


def _create_loader(directory: Path, graph: Graph, batch_size: int, *, cached: bool) -> Loader:
    from yolojax.pipeline.loader import Loader, compute_box_capacity

    records, augment = open_dataset(directory)["train"], Augment(mosaic=1.0, growth=1.0)
    image_cache = DecodedImageCache(records, graph, cached << 31)
    if cached:
        list(map(image_cache.__getitem__, range(IMAGE_COUNT)))
    capacity = compute_box_capacity(records, augment)
    return Loader(
        image_cache, augment, [(graph.width, graph.height)], batch_size, 0, range(batch_size), capacity
    )


def _build_yolojax(directory: Path, side: int, cached: bool) -> Callable:
    _restrict_to_one_core()
    graph = Graph((), side, side, letterbox=True)  # so that both cache an image at the same size
    loader, steps = _create_loader(directory, graph, BATCH_SIZE, cached=cached), itertools.count()
    return lambda: loader.load_batch(next(steps))


def _build_ultralytics(directory: Path, side: int, cached: bool) -> Callable:
    os.environ["YOLO_CONFIG_DIR"] = str(directory)
    with contextlib.redirect_stdout(io.StringIO()), contextlib.redirect_stderr(io.StringIO()):
        from ultralytics.data.dataset import YOLODataset

        data = {"names": {0: "object"}, "channels": 3}
        dataset = YOLODataset(
            img_path=str(directory / "images"), imgsz=side, cache=cached, batch_size=BATCH_SIZE, data=data
        )
    _restrict_to_one_core()
    order = itertools.cycle(np.random.default_rng(0).permutation(IMAGE_COUNT).tolist())
    return lambda: dataset.collate_fn([dataset[next(order)] for _ in range(BATCH_SIZE)])


def time_loader(directory: Path, graph: Graph, batch_size: int, record_measurement: Recorder) -> None:
    """Time a batch of cached mosaics, from as many threads as a run on an accelerator has."""
    from yolojax.pipeline.loader import MAX_LOADER_THREADS

    loader, thread_count = (
        _create_loader(directory, graph, batch_size, cached=True),
        min(CPU_COUNT, MAX_LOADER_THREADS),
    )
    for _ in range(1 + LOADER_REPEAT_COUNT):
        start_time = time.perf_counter()
        with loader.open_batch_stream(0, thread_count) as batches:
            batch_count = len(list(itertools.islice(batches, 4 * thread_count)))
            seconds = time.perf_counter() - start_time
        record_measurement(seconds / batch_count)
