"""The callback that shows progress, throughput and remaining time, and warns of a run that takes days."""

import logging
import math
import time

import jax
from tqdm import tqdm

from yolojax.runtime.console import create_progress_bar
from yolojax.training.progress import Progress
from yolojax.training.trainer import Callback, Metrics, Trainer

log = logging.getLogger(__name__)

LOG_INTERVAL_SECONDS = 15  # where the output is not interactive
COMPILATION_STEP_COUNT = 2  # excluded from the throughput
MIN_TIMED_SECONDS = 20  # before the remaining time is reliable enough for a warning
DAY_SECONDS = 24 * 3600
LARGE_MODEL_PARAMETER_COUNT = 20_000_000  # YOLOv4-tiny has 6 million, YOLOv4 64 million


class ProgressDisplay(Callback):
    def __init__(self, progress: Progress) -> None:
        layout = "{percentage:3.0f}%|{bar:12}| {desc}"
        self._bar = create_progress_bar(total=1, initial=progress.completed_fraction, bar_format=layout)
        self._first_timed_step = progress.step + COMPILATION_STEP_COUNT
        self._baseline = Progress()  # at the start of the timed steps
        self._data_wait_seconds, self._last_log_time = 0.0, -math.inf
        self._validation_text, self._has_checked_duration = "", False

    def on_step_end(self, trainer: Trainer, metrics: Metrics) -> None:
        progress = trainer.progress
        self._data_wait_seconds += metrics["data_wait"]
        line = f"step {metrics['step']}, loss {metrics.get('loss', math.nan):.3f}"
        if metrics["step"] <= self._first_timed_step:
            self._baseline = Progress(progress.step, progress.completed_fraction, progress.seconds)
            self._data_wait_seconds = 0.0
        else:
            line += self._describe_throughput(trainer)
        if is_validated := "val_coco_ap" in metrics:
            self._validation_text = (
                f", val AP50 {metrics['val_coco_ap50']:.3f}, AP {metrics['val_coco_ap']:.3f}"
            )
        line += self._validation_text + (
            f", {progress.skipped_count} skipped" if progress.skipped_count else ""
        )

        if not self._bar.disable:
            self._bar.set_description_str(line, refresh=False)
            self._bar.n = progress.completed_fraction
            self._bar.update(0)  # redraws at most ten times a second
        elif is_validated or progress.done or time.monotonic() > self._last_log_time + LOG_INTERVAL_SECONDS:
            self._last_log_time = time.monotonic()
            log.info("%3.0f%% %s", 100 * progress.completed_fraction, line)

    def close(self) -> None:
        self._bar.close()

    def _describe_throughput(self, trainer: Trainer) -> str:
        progress, baseline = trainer.progress, self._baseline
        seconds = progress.seconds - baseline.seconds
        fraction = progress.completed_fraction - baseline.completed_fraction
        if seconds <= 0 or fraction <= 0:
            return ""
        remaining_seconds = seconds * (1 - progress.completed_fraction) / fraction
        images_per_second = (progress.step - baseline.step) * trainer.loader.batch_size / seconds
        if seconds >= MIN_TIMED_SECONDS and not self._has_checked_duration:
            self._has_checked_duration = True
            if remaining_seconds > DAY_SECONDS and not trainer.config.train.minutes:
                log.warning("%s", _describe_long_run(trainer, remaining_seconds, images_per_second))
        return (
            f", {images_per_second:.1f} images/s, {self._data_wait_seconds / seconds:.0%} waiting for data, "
            f"{tqdm.format_interval(remaining_seconds)} left"
        )


def _describe_long_run(trainer: Trainer, remaining_seconds: float, images_per_second: float) -> str:
    """Return the estimated duration in days, and the faster alternatives that apply."""
    alternatives = ["Set a time budget: add `minutes=60`, with a new `output_directory`."]
    parameter_count = sum(array.size for array in jax.tree.leaves(trainer.parallel_step.state.params))
    if parameter_count > LARGE_MODEL_PARAMETER_COUNT and not trainer.best_model.graph.is_classifier:
        alternatives.append(
            'Fine-tune a smaller network in that budget: use `config="yolox_tiny"` `weights="yolox-tiny"` '
            "`minutes=60`."
        )
    if jax.default_backend() == "cpu":
        alternatives.append("Move the run directory to a machine with a GPU or TPU, and resume it there.")
    estimate = (
        f"At {images_per_second:.1f} images/s, this run will take about "
        f"{remaining_seconds / DAY_SECONDS:.1f} days. Ctrl-C saves and stops it. To finish sooner:"
    )
    return "\n  - ".join([estimate, *alternatives])
