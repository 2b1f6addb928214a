"""Measure the near-duplicate search beside the other checks that precede training.

    python benchmarks/near_duplicates.py DATA [--images 12000 120000]

The checks are timed on DATA. The search is timed on random crops of its images, of which 1% get a flipped,
resized and brightened copy.
"""

import argparse
import dataclasses
import time
from collections.abc import Callable, Sequence

import cv2
import numpy as np

from yolojax.data import inspect_images, open_dataset
from yolojax.data.near_duplicates import compute_thumbnail, find_similar_pairs, group_connected
from yolojax.images import read_image


def measure_seconds[T](function: Callable[[], T]) -> tuple[float, T]:
    start_time = time.perf_counter()
    result = function()
    return time.perf_counter() - start_time, result


def create_thumbnails(images: Sequence[np.ndarray], image_count: int) -> list[bytes]:
    """Return `image_count` thumbnails. The last 1% are copies of the first."""
    rng, copy_count = np.random.default_rng(0), image_count // 100
    thumbnails, copies = [], []
    for index in range(image_count - copy_count):
        image = images[index % len(images)]
        top, left, bottom, right = (rng.uniform(0, 0.3, 4) * np.tile(image.shape[:2], 2)).astype(int)
        crop = image[top : -bottom - 1, left : -right - 1]
        thumbnails.append(compute_thumbnail(crop))
        if index < copy_count:
            copies.append(
                compute_thumbnail(cv2.convertScaleAbs(cv2.resize(crop[:, ::-1], (40, 40)), alpha=1.15))
            )
    return thumbnails + copies


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("data")
    parser.add_argument("--images", type=int, nargs="+", default=[12_000, 120_000])
    args = parser.parse_args()

    open_seconds, dataset = measure_seconds(lambda: open_dataset(args.data, strict=False))
    records = [record for members in dataset.values() for record in members]
    merged = dataclasses.replace(dataset, splits={"train": records})  # one split needs no search
    check_seconds = (open_seconds + measure_seconds(lambda: inspect_images(merged))[0]) / len(records)
    images = [read_image(record, reduce=8) for record in records]
    thumbnail_seconds = measure_seconds(lambda: list(map(compute_thumbnail, images)))[0] / len(images)
    print(f"Checks: {check_seconds * 1e6:.0f} µs, with a thumbnail in {thumbnail_seconds * 1e6:.0f} µs")
    for image_count in args.images:
        thumbnails, copy_count = create_thumbnails(images, image_count), image_count // 100
        seconds, pairs = measure_seconds(lambda thumbnails=thumbnails: find_similar_pairs(thumbnails))
        groups = group_connected(image_count, pairs.first, pairs.second)
        overhead = (seconds / image_count + thumbnail_seconds) / (check_seconds - thumbnail_seconds)
        recall = np.mean(groups[:copy_count] == groups[-copy_count:])
        print(f"{image_count:,} images: {seconds:.2f} s, {overhead:.0%} added, recall {recall:.1%}")


if __name__ == "__main__":
    main()
