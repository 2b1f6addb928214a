"""Checks that read every image: corrupt files, and copies in different splits."""

import dataclasses
import hashlib
import os
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import batched

from yolojax.data.dataset import Dataset
from yolojax.data.near_duplicates import MIN_DECODED_SIDE, compute_thumbnail
from yolojax.data.validation.leaks import find_leaks
from yolojax.data.validation.problems import IMAGE_SKIPPED, Problem, report_problems
from yolojax.data.validation.verified_cache import VerifiedImage, VerifiedImages, add_verified_images
from yolojax.images import ImageError, decode_image, read_encoded_image, read_header, select_reduction
from yolojax.runtime.console import create_progress_bar
from yolojax.runtime.threads import CPU_COUNT, prefetch_map
from yolojax.structs import Record

MAX_THREADS = 16
RECORD_CHUNK_SIZE = 32


def inspect_images(dataset: Dataset) -> Dataset:
    """Decode each image that is not cached, and return `dataset` with unreadable ones in `problems`."""
    if dataset.is_inspected:
        return dataset
    splits, problems = {}, list(dataset.problems)
    verified_images: VerifiedImages = {}
    for split, records in dataset.items():
        results = list(map_records(partial(_inspect_image, verified_images), records, f"Checking {split}"))
        readable_records = tuple(result for result in results if isinstance(result, Record))
        image_problems = [result for result in results if isinstance(result, Problem)]
        if not readable_records:
            message = f"no {split} image can be read. If they are elsewhere, set `images` to their directory."
            problems.append(Problem(dataset.root, None, f"{message} The first is {image_problems[0]}"))
            splits[split] = records  # for the label statistics
            continue
        splits[split] = readable_records
        problems.extend(image_problems)
    add_verified_images(dataset.root, verified_images)
    problems.extend(find_leaks(splits))
    return dataclasses.replace(dataset, splits=splits, problems=tuple(problems), is_inspected=True)


def validate_images(dataset: Dataset) -> Dataset:
    """Return `inspect_images(dataset)`, raising any fatal problem and logging new non-fatal ones."""
    inspected = inspect_images(dataset)
    report_problems(
        problem
        for index, problem in enumerate(inspected.problems)
        if problem.fatal or index >= len(dataset.problems)
    )
    return inspected


def compute_digest(content: bytes) -> bytes:
    """Return the SHA-256 of `content`, as stored in `Record.digest`."""
    return hashlib.sha256(content).digest()


def map_records[T](
    function: Callable[[Record], T], records: Sequence[Record], description: str
) -> Iterator[T]:
    """Map `function` over `records` in order on a thread pool, with a progress bar titled `description`."""
    thread_count, chunks = min(MAX_THREADS, CPU_COUNT), batched(records, RECORD_CHUNK_SIZE, strict=False)
    chunk_results = prefetch_map(
        lambda chunk: list(map(function, chunk)), chunks, thread_count, 2 * thread_count
    )
    with create_progress_bar(
        total=len(records), desc=description, unit=" images", delay=2, leave=False
    ) as progress_bar:
        for results in chunk_results:
            progress_bar.update(len(results))
            yield from results


def _inspect_image(verified_images: VerifiedImages, record: Record) -> Record | Problem:
    """Decode the image unless it has a digest already, and add it to `verified_images`."""
    if record.digest:
        return record
    reduction = select_reduction(min(record.width, record.height) // MIN_DECODED_SIDE)
    try:
        encoded_image = read_encoded_image(record)
        header = read_header(record.path, lambda: encoded_image)
        image = decode_image(encoded_image, record.path, reduce=reduction, header=header)
    except ImageError as error:
        return Problem(record.path, None, error.cause, IMAGE_SKIPPED)
    digest, thumbnail = compute_digest(encoded_image), compute_thumbnail(image)
    if record.version:
        verified_images[os.fsencode(record.path)] = VerifiedImage(record.version, header, digest, thumbnail)
    return dataclasses.replace(record, digest=digest, thumbnail=thumbnail)
