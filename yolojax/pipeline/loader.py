"""Training batches, in which a sample depends only on the seed and its index in the run.

A resumed run therefore needs no loader state, and the stream is independent of the host and thread counts.
"""

import functools
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import NamedTuple

import grain
import numpy as np

from yolojax.config import Augment
from yolojax.graph import Graph
from yolojax.pipeline.augment import render_samples, scale_ranges_by_epoch
from yolojax.pipeline.image_cache import DecodedImage, DecodedImageCache
from yolojax.pipeline.resize import convert_channels
from yolojax.structs import Array, GroundTruth, Record

MAX_LOADER_THREADS = 8  # more only contend for the GIL
STEPS_PER_INPUT_SIZE = 10
MOSAIC_LOOKBACK = 48  # a mosaic's other 3 images are from this many preceding samples, so are still cached
_SAMPLE_STREAM, _SIZE_STREAM, _SHUFFLE_STREAM = range(3)  # ids of independent random streams
_MAX_STEP_COUNT = 2**31


class Batch(NamedTuple):
    images: Array  # uint8 [B, H, W, C]
    ground_truth: GroundTruth  # with a leading batch axis


@dataclass(frozen=True)
class Loader:
    image_cache: DecodedImageCache
    augment: Augment
    input_sizes: Sequence[tuple[int, int]]  # (width, height)
    batch_size: int  # global
    seed: int
    local_rows: Sequence[int]  # the row indices of the global batch that this process loads
    box_capacity: int  # the length to which each sample's boxes are padded

    def compute_epoch_count(self, step_count: int) -> float:
        """Return the number of epochs in `step_count` steps."""
        return step_count * self.batch_size / len(self.image_cache)

    def load_batch(self, step: int) -> Batch:
        """Return the `local_rows` of the batch for the zero-based `step`."""
        graph = self.image_cache.graph
        augment = scale_ranges_by_epoch(self.augment, self.compute_epoch_count(step))
        size_rng = np.random.default_rng([self.seed, _SIZE_STREAM, step // STEPS_PER_INPUT_SIZE])
        width, height = size_rng.choice(self.input_sizes).tolist()
        images = np.empty((len(self.local_rows), height, width, 3), np.uint8)
        shape = (len(self.local_rows), self.box_capacity)
        ground_truth = GroundTruth(
            np.zeros((*shape, 4), np.float32), np.zeros(shape, np.int32), np.zeros(shape, bool)
        )
        sample_indices = [step * self.batch_size + row for row in self.local_rows]
        rngs = [np.random.default_rng([self.seed, _SAMPLE_STREAM, index]) for index in sample_indices]
        get_image = functools.cache(self._get_image)
        samples = [
            [get_image(abs(sample_index - offset)) for offset in _sample_image_offsets(augment, rng)]
            for sample_index, rng in zip(sample_indices, rngs, strict=True)
        ]
        annotations = render_samples(images, samples, augment, rngs, graph.pad_value)
        for row, (boxes, labels) in enumerate(annotations):
            for padded, values in zip(ground_truth, (boxes, labels, True), strict=True):
                padded[row, : len(labels)] = values
        if graph.channels != 3:
            images = np.stack([convert_channels(image, graph.channels) for image in images])
        return Batch(images, ground_truth)

    def _get_image(self, sample_index: int) -> DecodedImage:
        """Return the primary image of a sample. Each epoch is a new permutation of the dataset."""
        image_count = len(self.image_cache)
        epoch, index_in_epoch = divmod(sample_index, image_count)
        return self.image_cache[
            int(_compute_epoch_permutation(image_count, self.seed, epoch)[index_in_epoch])
        ]

    @contextmanager
    def open_batch_stream(
        self, first_step: int, thread_count: int, transform: Callable[[Batch], Batch] = lambda batch: batch
    ) -> Iterator[Iterator[Batch]]:
        """Iterate over `transform(batch)` from `first_step`, prefetched by `thread_count` threads."""
        options = grain.ReadOptions(num_threads=thread_count, prefetch_buffer_size=thread_count + 1)
        steps = grain.MapDataset.range(first_step, _MAX_STEP_COUNT)
        stream = iter(steps.map(self.load_batch).map(transform).to_iter_dataset(options))
        try:
            yield stream
        finally:
            stream.close()


def iterate_batches(
    records: Sequence[Record],
    graph: Graph,
    batch_size: int,
    augment: Augment | None = None,
    *,
    seed: int = 0,
    first_step: int = 0,
    thread_count: int = 2,
    cache_megabytes: int = 1024,
) -> Iterator[Batch]:
    """Yield augmented NumPy batches at the input size of `graph`, without end, as the trainer loads them."""
    augment, images = augment or Augment(), DecodedImageCache(records, graph, cache_megabytes << 20)
    sizes, capacity = [(graph.width, graph.height)], compute_box_capacity(records, augment)
    loader = Loader(images, augment, sizes, batch_size, seed, range(batch_size), capacity)
    with loader.open_batch_stream(first_step, thread_count) as batches:
        yield from batches


def _sample_image_offsets(augment: Augment, rng: np.random.Generator) -> list[int]:
    """Return the backward offsets of the samples whose images a sample uses: 0, and 3 more for a mosaic."""
    return [0, *rng.integers(1, MOSAIC_LOOKBACK, size=3 * (rng.random() < augment.mosaic)).tolist()]


# Only a small dataset has more than 4 epochs in use concurrently, and its permutations are cheap.
@functools.lru_cache(maxsize=4)
def _compute_epoch_permutation(image_count: int, seed: int, epoch: int) -> np.ndarray:
    return np.random.default_rng([seed, _SHUFFLE_STREAM, epoch]).permutation(image_count)


def compute_box_capacity(records: Sequence[Record], augment: Augment) -> int:
    """Return an upper bound, at least 1, on the box count of a sample, so that no box is truncated."""
    max_box_count = max(len(record.labels) for record in records)
    return max(1, max_box_count * (4 if augment.mosaic else 1))
