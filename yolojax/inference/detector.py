"""The host side of detection: batching any input, and mapping boxes back to its pixels."""

import copy
import dataclasses
import itertools
import logging
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any, Literal

import jax
import numpy as np
from msgspec.structs import replace

from yolojax.config import Config
from yolojax.errors import UserError, check_choice
from yolojax.graph import with_image_size
from yolojax.images.conversion import convert_to_rgb, is_single_image
from yolojax.inference.exported_network import ExportedNetwork
from yolojax.inference.forward import InferenceNetwork, Precision
from yolojax.inference.results import Result
from yolojax.inference.selection import Classes, Selection, find_labels
from yolojax.inference.tiling import compute_tiles, merge_tiles
from yolojax.media.frames import DEFAULT_RECONNECT_TIMEOUT, Frame, expand_inputs, is_pattern, read_frames
from yolojax.media.sources import Source, parse_single_source
from yolojax.models.model import Model
from yolojax.pipeline.resize import ResizeTransform, preprocess_image
from yolojax.runtime.threads import prefetch_map
from yolojax.storage.model_loading import ModelSource, open_model
from yolojax.structs import Detections

log = logging.getLogger(__name__)

NMS_CAPACITIES = (300, 2_400, 19_200)  # output sizes, tried in order until one is not filled
CONCURRENT_BATCH_COUNT = 3

type ErrorHandler = Callable[[UserError], None]


def _raise_error(error: UserError) -> None:
    raise error


class Detector:
    """A model that can be called on images. A call may override any of the first five options.

    Args:
        score: Keep detections whose score is above this.
        nms_threshold: Suppress a box whose overlap with a higher-scoring one of its class is above this.
        max_detections: The limit for each image. By default all are kept, up to 19,200 for each tile.
        classes: The names or indices of the classes to keep. By default all.
        tile_size: Also detect in tiles of this many pixels, or 0 for none. By default the model's.
        image_size: The input's side or (width, height). By default the model's.
        nms: The overlap metric of NMS. By default the model's.
        resize: "darknet" reproduces Darknet's resizing and its coordinates for DIoU-NMS.
        batch_size: Images or tiles per network call. By default 1 on a CPU, otherwise 16.
        precision: Of the convolutions. "float16" and "bfloat16" use an accelerator's tensor cores.
    """

    def __init__(
        self,
        model: Model,
        *,
        score: float = 0.25,
        nms_threshold: float = 0.45,
        max_detections: int | None = None,
        classes: Classes | None = None,
        tile_size: int | None = None,
        image_size: int | tuple[int, int] | None = None,
        nms: Literal["iou", "diou"] | None = None,
        resize: Literal["bilinear", "darknet"] | None = None,
        batch_size: int | None = None,
        precision: Precision = "float32",
    ) -> None:
        check_choice("precision", precision, ("float32", "float16", "bfloat16"))
        check_choice("nms", nms or "iou", ("iou", "diou"))
        check_choice("resize", resize or "bilinear", ("bilinear", "darknet"))
        if batch_size is not None and batch_size < 1:
            raise UserError(f"`batch_size` must be at least 1, got {batch_size}")
        if model.program and (image_size or precision != "float32"):
            raise UserError(
                "an exported file has a fixed `image_size` and `precision`. Export it again with others"
            )
        graph = with_image_size(model.graph, image_size) if image_size is not None else model.graph
        graph = replace(
            graph,
            nms=nms or graph.nms,
            resize=resize or graph.resize,
            tile_size=graph.tile_size if tile_size is None else tile_size,
        )
        self.model = dataclasses.replace(model, graph=graph)
        self.score, self.nms_threshold, self.max_detections = score, nms_threshold, max_detections
        self.classes, self.tile_size = find_labels(classes, model.names), graph.tile_size
        self.batch_size = batch_size or (1 if jax.default_backend() == "cpu" else 16)
        self._select()  # validates the options
        self.precision = precision
        self._network = (
            ExportedNetwork(graph, model.program)
            if model.program
            else InferenceNetwork.build(self.model, precision)
        )

    def __call__(self, images: Any, **options: Any) -> Any:
        """Return the `Result` of one image: a path, a URL, encoded bytes, a PIL image, or a uint8 RGB array.

        A list, a batch [B, H, W, 3], a directory, a glob pattern or a video file gives a list of them.
        """
        selection = self._select(**options)
        if is_single_image(images):
            frame = Frame(partial(convert_to_rgb, images))
            return self._detect_frames([frame], selection, pad_batch=False)[0]
        source = parse_single_source(images) if is_pattern(images) else None
        if source and source.kind == "image":
            return self._detect_frames(list(read_frames(source)), selection, pad_batch=False)[0]
        # The pixels of a directory or a video may not fit in memory.
        return [
            dataclasses.replace(result, pixels=None)
            if is_pattern(images) or result.frame_index is not None
            else result
            for result in self._stream_results(map(_reject_stream, expand_inputs(images)), selection)
        ]

    def stream(
        self,
        images: Any,
        *,
        track: bool = False,
        reconnect_timeout: float = DEFAULT_RECONNECT_TIMEOUT,
        on_error: ErrorHandler = _raise_error,
        **options: Any,
    ) -> Iterator[Result]:
        """Yield a result for each image or video frame, in order and in constant memory.

        Args:
            images: Anything that a call takes, any iterable of those, a camera index, or a stream's URL.
            track: Set each result's `track_ids`. Consecutive images are treated as frames of one video.
            reconnect_timeout: Seconds for which to try to reconnect to a camera or stream.
            on_error: Receives the error of an unreadable source, which is then skipped. By default it raises.
        """
        selection = self._select(**options)
        stream = partial(self._stream_results, expand_inputs(images), reconnect_timeout=reconnect_timeout)
        if not track:
            return stream(selection, on_error=on_error)
        from yolojax.inference.tracking import LOW_SCORE_FACTOR, track_results  # SciPy loads slowly

        low_selection = dataclasses.replace(selection, score=LOW_SCORE_FACTOR * selection.score)
        return track_results(stream(low_selection, on_error=on_error), selection.score)

    def raw(self, images: np.ndarray) -> list[np.ndarray]:
        """Map uint8 `images` [B, H, W, C] at the input size to each head's [B, rows, columns, channels]."""
        if images.dtype != np.uint8:
            raise UserError(f"images must be uint8, from 0 to 255, got {images.dtype}")
        return list(jax.device_get(self._network.compute_head_inputs(images)))

    def detect_preprocessed(
        self,
        batch: Sequence[tuple[np.ndarray, ResizeTransform]],
        selection: Selection | None = None,
        *,
        pad_batch: bool = True,
    ) -> list[Result]:
        """Detect in up to `batch_size` results of `preprocess_image`. Padded batches compile only once."""
        selection, (inputs, transforms) = selection or self._select(), zip(*batch, strict=True)
        padding_count = self.batch_size - len(batch) if pad_batch else 0
        pixels = np.array(inputs + inputs[-1:] * padding_count)
        aspect_ratios = [t.resized_width / t.resized_height for t in transforms] + [1] * padding_count
        thresholds = np.array(
            [(selection.score, selection.nms_threshold, r) for r in aspect_ratios], np.float32
        )
        # The first capacity is compiled with the network, so it must not depend on `selection`.
        capacities = [max(self.max_detections or 0, NMS_CAPACITIES[0])]
        limit = selection.max_detections if selection.labels is None else None
        for capacity in NMS_CAPACITIES:
            if capacities[-1] < min(capacity, limit or capacity):
                capacities.append(capacity)
        detections = self._network.detect(pixels, len(batch), thresholds, capacities)
        return [self._build_result(*pair, selection) for pair in zip(detections, transforms, strict=True)]

    def copy_to_device(self, device: jax.Device) -> Detector:
        detector = copy.copy(self)
        detector._network = jax.device_put(self._network, device)
        return detector

    def _select(
        self,
        *,
        score: float | None = None,
        nms_threshold: float | None = None,
        max_detections: int | None = None,
        classes: Classes | None = None,
        tile_size: int | None = None,
    ) -> Selection:
        return Selection(
            self.score if score is None else score,
            self.nms_threshold if nms_threshold is None else nms_threshold,
            self.max_detections if max_detections is None else max_detections,
            find_labels(self.classes if classes is None else classes, self.model.names),
            self.tile_size if tile_size is None else tile_size,
        )

    def _stream_results(
        self,
        items: Iterable[Any],
        selection: Selection,
        reconnect_timeout: float = DEFAULT_RECONNECT_TIMEOUT,
        on_error: ErrorHandler = _raise_error,
    ) -> Iterator[Result]:
        def read_all_frames(group: Iterable[Any]) -> Iterator[Frame]:
            for item in group:
                try:
                    yield from read_frames(item, reconnect_timeout)
                except UserError as error:
                    on_error(error)

        detect = partial(self._detect_frames, selection=selection, on_error=on_error)
        for is_stream, group in itertools.groupby(items, _is_stream):
            frames = read_all_frames(group)
            if is_stream or selection.tile_size:  # a queued frame would be stale, and tiles fill batches
                batch_results: Iterable[list[Result]] = (detect([frame], pad_batch=False) for frame in frames)
            else:
                batch_results = self._map_batches(detect, frames)
            for results in batch_results:
                yield from results

    def _map_batches[Item](
        self, detect: Callable[[Sequence[Item]], list[Result]], items: Iterable[Item]
    ) -> Iterator[list[Result]]:
        """Apply `detect` to batches of `items`, so that host work overlaps with other batches' inference."""
        batches = itertools.batched(items, self.batch_size, strict=False)
        return prefetch_map(detect, batches, CONCURRENT_BATCH_COUNT, CONCURRENT_BATCH_COUNT - 1)

    def _detect_frames(
        self,
        frames: Sequence[Frame],
        selection: Selection,
        on_error: ErrorHandler = _raise_error,
        *,
        pad_batch: bool = True,
    ) -> list[Result]:
        loaded = []
        for frame in frames:
            try:
                loaded.append((frame, frame.load_image()))
            except UserError as error:
                on_error(error)
        if selection.tile_size or not loaded:
            results = [self._detect_tiles(image, selection) for _, image in loaded]
        else:
            batch = [preprocess_image(image, self.model.graph) for _, image in loaded]
            results = self.detect_preprocessed(batch, selection, pad_batch=pad_batch)
        return [
            dataclasses.replace(
                result, pixels=image, origin=source, frame_index=frame_index, timestamp=timestamp
            )
            for result, ((_, source, frame_index, timestamp), image) in zip(results, loaded, strict=True)
        ]

    def _detect_tiles(self, image: np.ndarray, selection: Selection) -> Result:
        graph = self.model.graph
        tiles = compute_tiles(image.shape[1::-1], selection.tile_size, (graph.width, graph.height))

        def detect_batch(batch: Sequence[np.ndarray]) -> list[Result]:
            crops = [preprocess_image(image[y0:y1, x0:x1], graph) for x0, y0, x1, y1 in batch]
            return self.detect_preprocessed(crops, selection)

        results = list(itertools.chain.from_iterable(self._map_batches(detect_batch, tiles)))
        return merge_tiles(tiles, results, selection.nms_threshold)[: selection.max_detections]

    def _build_result(
        self, detections: Detections, transform: ResizeTransform, selection: Selection
    ) -> Result:
        """Drop the padding rows, the unselected classes, and the boxes entirely outside the image."""
        count = np.count_nonzero(detections.valid)
        if count == len(detections.valid) == NMS_CAPACITIES[-1]:
            log.warning("An image has more than %d detections; the best are kept. Raise `score`.", count)
        boxes = transform.restore_boxes(detections.boxes[:count])
        keep_mask = (boxes[:, 2:] > boxes[:, :2]).all(-1) & selection.mask_labels(detections.labels[:count])
        indices = np.flatnonzero(keep_mask)[: selection.max_detections]
        return Result(
            boxes[indices], detections.scores[indices], detections.labels[indices], self.model.names
        )


def _is_stream(item: Any) -> bool:
    return isinstance(item, Source) and item.kind == "stream"


def _reject_stream(item: Any) -> Any:
    if _is_stream(item):
        raise UserError(f"{item.name}: a camera or a stream may never end. Iterate over `detector.stream`")
    return item


def load(
    source: ModelSource,
    *,
    cfg: str | Path | None = None,
    names: str | Path | None = None,
    config: str | Path | Config | None = None,
    **options: Any,
) -> Detector:
    """Load a run directory, a Darknet or YOLOX file, a pretrained model's name, or an exported file.

    `cfg` and `names` are a Darknet model's files, if they are elsewhere than its weights. `config` defines a
    run's custom backbone or head. `options` are those of `Detector`.
    """
    model = open_model(source, cfg=cfg, names=names, config=config)
    return Detector(model, **{**(model.program.thresholds if model.program else {}), **options})
