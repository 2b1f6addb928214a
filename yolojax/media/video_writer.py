"""Encoding of H.264 MP4 files, which browsers play."""

from collections.abc import Iterator
from contextlib import contextmanager
from fractions import Fraction
from pathlib import Path

import av
import cv2
import numpy as np

from yolojax.errors import UserError
from yolojax.media.video import DEFAULT_FRAME_SECONDS

TICKS_PER_SECOND = 90_000
_BT601 = 6  # FFmpeg's id of the color matrix that OpenCV converts with
_ENCODER_OPTIONS = {"preset": "ultrafast", "crf": "26", "g": "60"}
# The file consists of fragments until it is closed, so it also plays if the process is killed.
_CONTAINER_OPTIONS = {"movflags": "hybrid_fragmented+frag_keyframe"}


class VideoWriter:
    """Writes uint8 RGB frames at their timestamps, resized to the size of `first_frame`."""

    def __init__(self, path: Path, first_frame: np.ndarray) -> None:
        self._path, self._ticks, self._interval = path, -1, round(DEFAULT_FRAME_SECONDS * TICKS_PER_SECOND)
        height, width = first_frame.shape[:2]
        self._size = (width + width % 2, height + height % 2)  # the codec requires even dimensions
        path.parent.mkdir(parents=True, exist_ok=True)
        self._container = av.open(path, "w", format="mp4", container_options=_CONTAINER_OPTIONS)
        self._stream = self._container.add_stream("libx264", rate=30, options=_ENCODER_OPTIONS)
        codec = self._stream.codec_context
        codec.width, codec.height = self._size
        self._stream.time_base = codec.time_base = Fraction(1, TICKS_PER_SECOND)
        codec.colorspace, codec.thread_type = _BT601, "AUTO"

    def write(self, image: np.ndarray, seconds: float) -> None:
        image = image if image.shape[1::-1] == self._size else cv2.resize(image, self._size)
        planes = cv2.cvtColor(image, cv2.COLOR_RGB2YUV_I420).view(np.uint8)
        frame = av.VideoFrame.from_numpy_buffer(planes, "yuv420p")
        frame.pts = max(round(seconds * TICKS_PER_SECOND), self._ticks + 1)
        self._interval = frame.pts - self._ticks if self._ticks >= 0 else self._interval
        self._ticks = frame.pts
        with self._translate_errors():
            self._encode(frame)

    def close(self) -> None:
        with self._translate_errors(), self._container:
            self._encode(None)

    def _encode(self, frame: av.VideoFrame | None) -> None:
        for packet in self._stream.encode(frame):
            packet.duration = self._interval  # the container uses it for the last frame only
            self._container.mux(packet)

    @contextmanager
    def _translate_errors(self) -> Iterator[None]:
        try:
            yield
        except av.FFmpegError as error:
            raise UserError(
                f"{self._path}: incomplete write ({error.strerror}). Check the free disk space"
            ) from None
