"""One sequence of frames for every kind of input."""

import os
from collections.abc import Callable, Generator, Iterable, Iterator
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from yolojax.errors import UserError
from yolojax.images import MAX_IMAGE_BYTES, decode_image, read_image
from yolojax.images.conversion import convert_to_rgb, is_single_image
from yolojax.media.live import LiveReceiver, read_camera
from yolojax.media.sources import Source, find_sources, parse_single_source

DEFAULT_RECONNECT_TIMEOUT = 60.0  # seconds


class Frame(NamedTuple):
    """An image, or one frame of a video."""

    load_image: Callable[[], np.ndarray]  # returns uint8 RGB [H, W, 3], so that any thread can decode it
    source: Source | None = None  # None for an image in memory
    frame_index: int | None = None  # zero-based; None for an image
    timestamp: float | None = None  # seconds since the first frame


def is_pattern(value: Any) -> bool:
    """Return whether `value` is a path, a glob pattern, a URL or a camera index."""
    return isinstance(value, str | os.PathLike | int)


def expand_inputs(inputs: Any) -> Iterator[Source | Any]:
    """Yield a `Source` for each file, URL and camera in `inputs`, and each image in memory as it is."""
    if isinstance(inputs, Source) or is_single_image(inputs):
        yield inputs
    elif is_pattern(inputs) and (source := parse_single_source(inputs)):
        yield source
    elif is_pattern(inputs):
        sources, errors = find_sources([inputs])
        if errors:
            raise UserError(errors[0])
        yield from sources
    elif isinstance(inputs, Iterable):
        for item in np.asarray(inputs) if hasattr(inputs, "__array__") else inputs:
            if isinstance(item, list | tuple) and item and isinstance(item[0], list | int | float):
                raise UserError("an image must be an array, not nested lists. Convert it with `np.uint8`")
            yield from expand_inputs(item)
    else:
        raise UserError(f"expected an image, a path or a collection of them, got {type(inputs).__name__}")


def read_frames(item: Source | Any, reconnect_timeout: float = DEFAULT_RECONNECT_TIMEOUT) -> Iterator[Frame]:
    """Yield the frames of one item of `expand_inputs`."""
    if not isinstance(item, Source):
        # A camera library may reuse an array's buffer while its frame is still queued.
        yield Frame(partial(convert_to_rgb, item.copy() if isinstance(item, np.ndarray) else item))
    elif isinstance(item.location, int):
        open_camera = partial(read_camera, item.location)
        for image, index, seconds in LiveReceiver(item.name, open_camera(), open_camera, reconnect_timeout):
            yield Frame(partial(convert_to_rgb, image), item, index, seconds)
    elif item.kind == "image":
        yield Frame(partial(load_image, item), item)
    else:
        yield from _read_video(item, item.location, reconnect_timeout)


def load_image(source: Source) -> np.ndarray:
    """Decode the image file or URL `source`."""
    if isinstance(source.location, Path):
        return read_image(source.location)
    import requests

    from yolojax.runtime.download import TIMEOUT_SECONDS

    content = bytearray()
    try:
        with requests.get(str(source.location), stream=True, timeout=TIMEOUT_SECONDS) as response:
            if not response.ok:
                raise UserError(f"{source.name}: cannot be downloaded (HTTP {response.status_code})")
            for chunk in response.iter_content(1 << 20):
                content += chunk
                if len(content) > MAX_IMAGE_BYTES:
                    raise UserError(f"{source.name}: exceeds the limit of {MAX_IMAGE_BYTES >> 20} MiB")
    except requests.RequestException as error:  # its text has the URL, with any credentials
        raise UserError(f"{source.name}: cannot be downloaded ({type(error).__name__})") from None
    return decode_image(bytes(content), source.path)


def _read_video(source: Source, location: Path | str, reconnect_timeout: float) -> Iterator[Frame]:
    from yolojax.media.video import VideoReader, VideoReformatter, convert_frame  # PyAV loads slowly

    def receive_frames(reader: VideoReader | None = None) -> Generator[Any]:
        yield from (frame for frame, _ in reader or VideoReader(location, source.name))

    reader, reformatter = VideoReader(location, source.name), VideoReformatter()
    frames: Iterable[tuple[Any, int, float]]
    if reader.duration or source.kind == "video":
        frames = ((frame, index, seconds) for index, (frame, seconds) in enumerate(reader))
    else:
        frames = LiveReceiver(source.name, receive_frames(reader), receive_frames, reconnect_timeout)
    index = None
    for frame, index, seconds in frames:
        yield Frame(partial(convert_to_rgb, convert_frame(frame, reformatter)), source, index, seconds)
    if index is None:
        raise UserError(
            f"{source.name}: cannot decode any video frame. If it is not corrupt, convert it to H.264"
        )
