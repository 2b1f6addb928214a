"""The training loop. Validation, logging, checkpoints and the report are its callbacks."""

import dataclasses
import threading
import time
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from yolojax.config import Config
from yolojax.errors import UserError
from yolojax.inference.evaluation import Evaluation
from yolojax.models.model import Model
from yolojax.pipeline.augment import disable_mosaic
from yolojax.pipeline.loader import Batch, Loader
from yolojax.training.optimizer import compute_learning_rate_factor
from yolojax.training.parallel import ParallelStep, copy_to_host, get_max_pending_steps
from yolojax.training.progress import Progress, ProgressTracker, TimingEstimate, compute_mosaic_end_fraction

type Metrics = dict[str, Any]  # one step's row of `metrics.jsonl`


class Callback:
    """Hooks into training. Subclass it, and override the methods that you need."""

    def on_train_start(self, trainer: Trainer) -> None:
        """Called before the first step, also when resuming."""

    def needs_weights(self, trainer: Trainer) -> bool:
        """Return whether `on_step_end` will read the weights of the step `trainer.progress.step`.

        On an accelerator, `on_step_end` otherwise runs while up to two later steps are in flight.
        """
        return False

    def on_step_end(self, trainer: Trainer, metrics: Metrics) -> None:
        """Called once for each step, in order. Entries added to `metrics` are logged."""

    def on_train_end(self, trainer: Trainer) -> None:
        """Called when the schedule is complete or the run was stopped."""


class ResumableError(UserError):
    """A failure of the input data, after which the run can resume from its last checkpoint."""


class BatchLoadingError(ResumableError):
    """The loader failed. All earlier steps have been reported, so the state can still be saved."""


@dataclasses.dataclass
class Trainer:
    """Runs steps until the schedule is complete or a stop is requested."""

    config: Config
    progress: Progress
    tracker: ProgressTracker
    parallel_step: ParallelStep
    loader: Loader
    peak_learning_rate: float
    best_model: Model  # has the variables of `progress.best_step`, or none before the first validation
    best_evaluation: Evaluation | None = None
    stop_requested: threading.Event = dataclasses.field(default_factory=threading.Event)
    is_stopping: bool = False  # all processes have received the stop request
    _pending_steps: deque[tuple[Metrics, Any]] = dataclasses.field(default_factory=deque)
    _global_timing: TimingEstimate | None = None  # all-reduced in the last completed step

    def run(self, callbacks: Sequence[Callback], thread_count: int) -> None:
        """Train, with `thread_count` loader threads."""
        for callback in callbacks:
            callback.on_train_start(self)
        post_mosaic_loader = dataclasses.replace(self.loader, augment=disable_mosaic(self.loader.augment))
        phases = (self.loader, self._has_mosaic_ended), (post_mosaic_loader, lambda: self.progress.done)
        for loader, has_ended in phases:
            if not (has_ended() or self.is_stopping):
                with loader.open_batch_stream(
                    self.progress.step, thread_count, self.parallel_step.shard_batch
                ) as batches:
                    self._run_phase(batches, has_ended, callbacks)
        for callback in callbacks:
            callback.on_train_end(self)

    def request_stop(self) -> None:
        """Stop all processes and save a checkpoint, after at most three more steps. The run can resume."""
        self.stop_requested.set()

    def get_current_model(self) -> Model:
        """Return a host copy of the EMA weights after the step `progress.step`."""
        variables = copy_to_host(self.parallel_step.state.ema_variables)
        return dataclasses.replace(self.best_model, variables=variables)

    def get_selected_model(self) -> Model:
        """Return the model with the best validation AP, or the current one before any validation."""
        return self.get_current_model() if self.progress.best_step is None else self.best_model

    def _run_phase(
        self, batches: Iterator[Batch], has_ended: Callable[[], bool], callbacks: Sequence[Callback]
    ) -> None:
        while not (has_ended() or self.is_stopping):
            request_time = time.monotonic()
            try:
                batch = next(batches)
            except Exception as error:
                self._report_steps(self._wait_for_steps(), callbacks)
                cause = error if isinstance(error, UserError) else f"{type(error).__name__}: {error}."
                raise BatchLoadingError(f"loading a batch failed. {cause}") from error
            completed_steps = self._dispatch_step(batch, time.monotonic() - request_time)
            if self.progress.done or self.is_stopping or any(c.needs_weights(self) for c in callbacks):
                completed_steps += self._wait_for_steps()
            self._report_steps(completed_steps, callbacks)

    def _dispatch_step(self, batch: Batch, data_wait: float) -> list[Metrics]:
        """Start a step and advance `progress`. Return the metrics of the steps that have completed."""
        progress, start_time = self.progress, time.monotonic()
        factor = compute_learning_rate_factor(
            self.config.schedule, progress.step, progress.completed_fraction
        )
        learning_rate = self.peak_learning_rate * factor
        signals = np.array([self.stop_requested.is_set(), *self.tracker.estimate_timing()], np.float32)
        metrics = {
            "step": progress.step + 1,
            "rate": learning_rate,
            "seconds": 0.0,
            "data_wait": round(data_wait, 4),
        }
        self._pending_steps.append(
            (metrics, self.parallel_step(batch, progress.step, learning_rate, signals))
        )
        completed_steps = self._wait_for_steps(get_max_pending_steps() if self._global_timing else 0)
        assert self._global_timing
        self.tracker.advance(progress, self._global_timing, time.monotonic() - start_time, data_wait)
        metrics["seconds"] = round(progress.seconds, 3)
        return completed_steps

    def _wait_for_steps(self, max_pending_count: int = 0) -> list[Metrics]:
        completed_steps = []
        while len(self._pending_steps) > max_pending_count:
            metrics, result = self._pending_steps.popleft()
            terms, (stop_signal, *timing) = copy_to_host(result)
            self._global_timing, self.is_stopping = TimingEstimate(*map(float, timing)), bool(stop_signal)
            if np.isfinite(terms["loss"]):
                self.progress.consecutive_skipped_count = 0
                metrics |= {name: float(value) for name, value in terms.items()}
            else:
                self.progress.skipped_count += 1
                self.progress.consecutive_skipped_count += 1
                metrics["skipped"] = True
            completed_steps.append(metrics)
        return completed_steps

    def _report_steps(self, completed_steps: Sequence[Metrics], callbacks: Sequence[Callback]) -> None:
        for metrics in completed_steps:
            for callback in callbacks:
                callback.on_step_end(self, metrics)

    def _has_mosaic_ended(self) -> bool:
        if (end_fraction := self.config.augment.mosaic_until) is None:
            end_fraction = compute_mosaic_end_fraction(self.loader.compute_epoch_count(self.progress.step))
        return self.progress.completed_fraction >= end_fraction
