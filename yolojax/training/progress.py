"""A run's progress through its schedule, by step count or by time budget."""

import math
import statistics
import time
from collections import deque
from typing import NamedTuple

import msgspec

from yolojax.config import Train

EXIT_SECONDS = 3.0
CHECKPOINT_BYTES_PER_SECOND = 50e6
MIN_MOSAIC_FRACTION, MAX_MOSAIC_FRACTION, POST_MOSAIC_EPOCHS = 0.7, 0.8, 5

# The run format fixes these serialised names.
_SERIALIZED_NAMES = {
    "completed_fraction": "share",
    "skipped_count": "skipped",
    "consecutive_skipped_count": "skipped_in_a_row",
}


class Progress(msgspec.Struct, rename=_SERIALIZED_NAMES):
    """The scalars that a checkpoint stores with the arrays."""

    step: int = 0  # the number of steps taken
    completed_fraction: float = 0.0  # of the schedule
    seconds: float = 0.0  # including the time before each resume
    skipped_count: int = 0  # steps that were not finite
    consecutive_skipped_count: int = 0
    best_step: int | None = None
    best_score: float = -1.0  # COCO AP at `best_step`

    @property
    def done(self) -> bool:
        return self.completed_fraction >= 1


class TimingEstimate(NamedTuple):
    """One process's timing. All processes must decide alike, so they use the all-reduced maximum."""

    elapsed_seconds: float
    step_seconds: float
    finalization_seconds: float  # for the last validation, checkpoint and report


class ProgressTracker:
    """Advances a `Progress`.

    Args:
        start_time: The `time.monotonic` value at which the run's elapsed time is zero.
        state_bytes: The size of a checkpoint.
        validation_steps: The cost of the last validation, in training steps.
    """

    def __init__(
        self,
        settings: Train,
        image_count: int,
        batch_size: int,
        start_time: float,
        state_bytes: int,
        validation_steps: float,
    ) -> None:
        self._budget_seconds = settings.minutes and 60 * settings.minutes
        self._total_steps = settings.steps or math.ceil(settings.epochs * image_count / batch_size)
        self._start_time, self._validation_steps = start_time, validation_steps
        self._exit_seconds = EXIT_SECONDS + state_bytes / CHECKPOINT_BYTES_PER_SECOND
        self._step_durations = deque[float](maxlen=9)
        self._data_waits = deque[float](maxlen=64)  # threads deliver in bursts, which a median would miss
        self._is_first_step = True

    def estimate_timing(self) -> TimingEstimate:
        step_seconds = statistics.median_low(self._step_durations or [0.0])
        step_seconds += statistics.fmean(self._data_waits or [0.0])
        validation_seconds = step_seconds * self._validation_steps
        finalization_seconds = 2 * step_seconds + validation_seconds + self._exit_seconds
        return TimingEstimate(time.monotonic() - self._start_time, step_seconds, finalization_seconds)

    def advance(self, progress: Progress, timing: TimingEstimate, duration: float, data_wait: float) -> None:
        """Count a step that took `duration` seconds after `data_wait`, given the all-reduced `timing`."""
        if self._is_first_step:  # which allocates memory, and may compile
            self._is_first_step = False
        else:
            self._step_durations.append(duration)
            self._data_waits.append(data_wait)
        progress.step, progress.seconds = progress.step + 1, timing.elapsed_seconds
        if self._budget_seconds:
            remaining_seconds = self._budget_seconds - timing.finalization_seconds - timing.elapsed_seconds
            progress.completed_fraction = advance_timed_progress(
                progress.completed_fraction, timing.step_seconds, remaining_seconds
            )
        else:
            progress.completed_fraction = progress.step / self._total_steps


def advance_timed_progress(completed_fraction: float, step_seconds: float, remaining_seconds: float) -> float:
    """Return the schedule's completed fraction after a step of `step_seconds`.

    The rest of the schedule is spread over `remaining_seconds`, so it completes even after a stall.
    """
    if remaining_seconds <= step_seconds:
        return 1.0
    return completed_fraction + (1 - completed_fraction) * step_seconds / (step_seconds + remaining_seconds)


def compute_mosaic_end_fraction(epochs: float) -> float:
    """Return the completed fraction at which mosaics end, as estimated after `epochs`.

    The last epochs adapt the model to unaugmented images. A long run needs more than `POST_MOSAIC_EPOCHS`,
    since its learning rate is by then very low.
    """
    return min(max(MIN_MOSAIC_FRACTION, epochs / (epochs + POST_MOSAIC_EPOCHS)), MAX_MOSAIC_FRACTION)
