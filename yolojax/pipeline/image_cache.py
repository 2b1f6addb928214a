"""A size-bounded cache of decoded images, downscaled to the training resolution."""

import math
import threading
from collections import OrderedDict
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from yolojax.graph import Graph
from yolojax.images import ImageHeader, decode_image, read_encoded_image, read_header, select_reduction
from yolojax.pipeline.resampling import downscale_image
from yolojax.pipeline.resize import compute_training_size
from yolojax.runtime.threads import CPU_COUNT
from yolojax.structs import CROWD_LABEL, Record

# Images retained in addition to `cache_bytes`, so that the loader threads' mosaics do not decode them again.
RECENT_IMAGE_COUNT = 32 * max(2, CPU_COUNT)


class DecodedImage(NamedTuple):
    pixels: np.ndarray  # uint8 RGB [h, w, 3]
    boxes: np.ndarray  # [N, 4] corners, normalized to [0, 1]
    labels: np.ndarray  # [N], with `CROWD_LABEL` for a crowd region
    relative_size: tuple[float, float]  # (width, height) at zoom 1, divided by the sample's


class DecodedImageCache:
    """A sequence of the decoded images of `records`. Its items are independent of `cache_bytes`.

    Args:
        crop_size: the (width, height) of a sample, in `graph`'s input pixels. Defaults to the full input.
        max_scale: the largest factor by which multi-scale training enlarges a sample.
    """

    def __init__(
        self,
        records: Sequence[Record],
        graph: Graph,
        cache_bytes: int,
        crop_size: tuple[int, int] | None = None,
        max_scale: float = 1.0,
    ) -> None:
        self.records, self.graph = records, graph
        self._crop_size, self._max_scale = crop_size or (graph.width, graph.height), max_scale
        self._cached_images: dict[int, DecodedImage] = {}
        self._recent_images: OrderedDict[int, DecodedImage] = OrderedDict()
        # Cached because header parsing, unlike decoding, holds the GIL.
        self._headers: dict[int, ImageHeader] = {}
        self._remaining_bytes = cache_bytes
        self._lock = threading.Lock()

    def __len__(self) -> int:
        return len(self.records)

    def __getitem__(self, index: int) -> DecodedImage:
        if image := self._cached_images.get(index) or self._recent_images.get(index):
            return image
        image = self._load_image(index)
        with self._lock:
            # Access is uniformly random, so eviction would not increase the hit rate.
            if image.pixels.nbytes <= self._remaining_bytes and index not in self._cached_images:
                self._cached_images[index] = image
                self._remaining_bytes -= image.pixels.nbytes
            else:
                self._recent_images[index] = image
            # FIFO, not LRU: mosaics reuse an image for a fixed number of samples after its first use.
            if len(self._recent_images) > RECENT_IMAGE_COUNT:
                self._recent_images.popitem(last=False)
        return image

    def _load_image(self, index: int) -> DecodedImage:
        record = self.records[index]
        resized_width, resized_height = compute_training_size(record.width, record.height, self.graph)
        width = math.ceil(self._max_scale * resized_width)
        height = math.ceil(self._max_scale * resized_height)
        reduction = select_reduction(min(record.width / width, record.height / height))
        return DecodedImage(
            downscale_image(self._decode_pixels(index, reduction), width, height),
            record.boxes / (2 * (record.width, record.height)),
            np.where(record.crowd, CROWD_LABEL, record.labels),
            (resized_width / self._crop_size[0], resized_height / self._crop_size[1]),
        )

    def _decode_pixels(self, index: int, reduction: int) -> np.ndarray:
        path, encoded = self.records[index].path, read_encoded_image(self.records[index])
        if index not in self._headers:
            self._headers[index] = read_header(path, lambda: encoded)
        return decode_image(encoded, path, reduce=reduction, header=self._headers[index])
