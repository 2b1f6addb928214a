"""Decoding of video files and URLs, with each frame's timestamp."""

import logging
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import av
import numpy as np
from av.video.reformatter import VideoReformatter

from yolojax.errors import UserError

log = logging.getLogger(__name__)

DEFAULT_FRAME_SECONDS = 1 / 25
NETWORK_TIMEOUT_SECONDS = (10.0, 5.0)  # (open, read)
MAX_MISSING_SECONDS = 0.5  # a container's duration is an estimate
_URL_OPTIONS = {
    "rtsp_flags": "prefer_tcp",  # lost UDP packets corrupt frames
    "analyzeduration": "500000",  # microseconds of a live stream that are buffered before its first frame
    "tls_verify": "1",
}


class VideoReader:
    """A single-pass iterable of (frame, seconds since the first frame). `name` is for messages."""

    def __init__(self, location: Path | str, name: str = "") -> None:
        self.name = name or str(location)
        try:
            if isinstance(location, Path):  # a playlist with a video's suffix must not open a connection
                self._container = av.open(location, options={"protocol_whitelist": "file"})
            else:
                self._container = av.open(location, options=_URL_OPTIONS, timeout=NETWORK_TIMEOUT_SECONDS)
        except av.FFmpegError as error:  # its text has the URL, with any credentials
            cause = "timed out" if isinstance(error, av.ExitError) else error.strerror
            raise UserError(f"{self.name}: cannot be opened as a video ({cause})") from None
        if not (stream := self._container.streams.best("video")):
            self._container.close()
            raise UserError(f"{self.name}: has no video stream")
        self._stream = self._container.streams.video[self._container.streams.video.index(stream)]
        self.duration = (self._container.duration or 0) / av.time_base  # 0 for a live stream
        if self.duration:  # each decoding thread delays the output by a frame
            self._stream.codec_context.thread_type = "AUTO"
        self._corrupt_count, self._end_seconds = 0, 0.0

    def __iter__(self) -> Iterator[tuple[av.VideoFrame, float]]:
        frame_count, offset, seconds = 0, None, -DEFAULT_FRAME_SECONDS
        with self._container:
            start_seconds = (self._container.start_time or 0) / av.time_base
            for frame in self._decode_frames():
                previous_seconds, seconds = seconds, seconds + DEFAULT_FRAME_SECONDS
                if frame.time is not None:
                    offset = frame.time - seconds if offset is None else offset
                    seconds = frame.time - offset if frame.time - offset > previous_seconds else seconds
                frame_count += 1
                yield frame, seconds
        if self.duration and frame_count:
            self._report_losses(frame_count, self._end_seconds - start_seconds)

    def _decode_frames(self) -> Iterator[av.VideoFrame]:
        with suppress(av.FFmpegError):  # a truncated file or a lost connection
            for packet in self._container.demux():
                if packet.pts is not None and packet.time_base:
                    end_seconds = float((packet.pts + (packet.duration or 0)) * packet.time_base)
                    self._end_seconds = max(self._end_seconds, end_seconds)
                if packet.stream is self._stream and packet.size:
                    yield from self._decode_packet(packet)
        yield from self._decode_packet(None)

    def _decode_packet(self, packet: av.Packet | None) -> list[av.VideoFrame]:
        try:
            frames = self._stream.codec_context.decode(packet)
        except av.FFmpegError:
            self._corrupt_count += 1
            return []
        for frame in frames:
            frame.time_base = self._stream.time_base  # flushed frames have none
            self._corrupt_count += frame.is_corrupt
        return frames

    def _report_losses(self, frame_count: int, seconds: float) -> None:
        if self._corrupt_count:
            log.warning(
                "%s: decoded %d frames. Corrupt frames: %d", self.name, frame_count, self._corrupt_count
            )
        if self._end_seconds and seconds < self.duration - MAX_MISSING_SECONDS:
            log.warning("%s: is truncated, at %.1f of its %.1f seconds", self.name, seconds, self.duration)


def convert_frame(frame: av.VideoFrame, reformatter: VideoReformatter) -> np.ndarray:
    """Return `frame` as upright uint8 RGB [H, W, 3]. `reformatter` caches the conversion's tables."""
    image = reformatter.reformat(frame, format="rgb24", threads=1).to_ndarray()
    return np.ascontiguousarray(np.rot90(image, round(frame.rotation / 90)))
