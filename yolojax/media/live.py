"""Cameras and live streams: a thread receives every frame, and the consumer gets only the newest."""

import logging
import threading
import time
from collections.abc import Callable, Generator, Iterator

import cv2
import numpy as np

from yolojax.errors import UserError

log = logging.getLogger(__name__)

RETRY_DELAY_SECONDS = 0.5
SHUTDOWN_TIMEOUT_SECONDS = 1.0  # a receiver in a stalled read ends at its own timeout instead


def read_camera(index: int) -> Generator[np.ndarray]:
    """Yield the uint8 RGB frames of a camera, until it is disconnected."""
    capture = cv2.VideoCapture(index)
    try:
        if not capture.isOpened():
            raise UserError(f"camera {index}: cannot be opened. Check the index, and that it is not in use")
        while (frame := capture.read()[1]) is not None:
            yield cv2.cvtColor(frame, cv2.COLOR_BGR2RGB)
    finally:
        capture.release()


class LiveReceiver[Frame]:
    """An iterable of (newest frame, its index among all received frames, its arrival time in seconds).

    Args:
        frames: The first connection's frames.
        reconnect: Returns a new connection's frames, or raises `UserError`.
        reconnect_timeout: Iteration raises `UserError` after this many seconds without a connection.
    """

    def __init__(
        self,
        name: str,
        frames: Generator[Frame],
        reconnect: Callable[[], Generator[Frame]],
        reconnect_timeout: float,
    ) -> None:
        self._name, self._frames, self._reconnect = name, frames, reconnect
        self._reconnect_timeout = reconnect_timeout
        self._changed, self._stop_requested = threading.Condition(), threading.Event()
        self._newest: tuple[Frame, int, float] | None = None
        self._error: Exception | None = None
        self._received_count, self._start_time = 0, 0.0

    def __iter__(self) -> Iterator[tuple[Frame, int, float]]:
        thread = threading.Thread(target=self._run_receiver, name="yolojax-receiver", daemon=True)
        thread.start()
        try:
            while True:
                with self._changed:
                    self._changed.wait_for(lambda: self._newest or self._error)
                    newest, self._newest = self._newest, None
                if newest:
                    yield newest
                elif self._error:
                    raise self._error
        finally:
            self._stop_requested.set()
            thread.join(SHUTDOWN_TIMEOUT_SECONDS)

    def _run_receiver(self) -> None:
        try:
            self._receive_frames(self._frames)
            if not self._received_count:
                raise UserError(f"{self._name}: sent no video frame")
            while not self._stop_requested.is_set():
                log.warning("%s: the connection was lost. Reconnecting", self._name)
                self._receive_next_connection()
        except Exception as error:
            with self._changed:
                self._error = error
                self._changed.notify()

    def _receive_next_connection(self) -> None:
        deadline, previous_count = time.monotonic() + self._reconnect_timeout, self._received_count
        while self._received_count == previous_count:
            if time.monotonic() >= deadline:
                raise UserError(
                    f"{self._name}: did not return within {self._reconnect_timeout:g} seconds. "
                    "Increase `reconnect_timeout` to wait longer"
                )
            if self._stop_requested.wait(RETRY_DELAY_SECONDS):
                return
            try:
                self._receive_frames(self._reconnect())
            except UserError as error:
                log.debug("%s", error)

    def _receive_frames(self, frames: Generator[Frame]) -> None:
        for frame in frames:
            if self._stop_requested.is_set():
                return frames.close()
            self._start_time = self._start_time or time.monotonic()
            with self._changed:
                self._newest = frame, self._received_count, time.monotonic() - self._start_time
                self._received_count += 1
                self._changed.notify()
        return None
