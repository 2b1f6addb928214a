"""The callbacks that stop a diverged run, save checkpoints and write the report."""

from collections.abc import Callable, Sequence
from pathlib import Path

import msgspec

from yolojax.allocator import release_freed_memory
from yolojax.errors import UserError
from yolojax.report import render_report
from yolojax.runtime.atomic_write import write_atomically
from yolojax.runtime.distributed import is_primary_process
from yolojax.storage.checkpoint import save_checkpoint
from yolojax.storage.run_directory import CHECKPOINTS, REPORT, read_manifest, read_metrics
from yolojax.training.metrics_logger import sync_metrics_file
from yolojax.training.parallel import copy_to_host
from yolojax.training.progress import Progress
from yolojax.training.state import serialize_state
from yolojax.training.trainer import Callback, Metrics, Trainer

MAX_CONSECUTIVE_SKIPPED_STEPS = 20


class DivergenceGuard(Callback):
    def on_step_end(self, trainer: Trainer, metrics: Metrics) -> None:
        if (
            "skipped" in metrics
            and trainer.progress.consecutive_skipped_count >= MAX_CONSECUTIVE_SKIPPED_STEPS
        ):
            raise UserError(
                f"the loss or its gradient was not finite for {MAX_CONSECUTIVE_SKIPPED_STEPS} consecutive "
                "steps, none of which changed the weights. The learning rate is probably too high: try "
                f"`optimizer.rate={trainer.config.optimizer.rate / 10:g}` with another `output_directory`"
            )


class Checkpointer(Callback):
    """Saves at the configured interval, and at the end."""

    def __init__(self, directory: Path, progress: Progress, on_saved: Callable[[], None]) -> None:
        self._directory, self._on_saved = directory, on_saved
        self.saved_step, self._saved_seconds = progress.step, progress.seconds

    def needs_weights(self, trainer: Trainer) -> bool:
        settings, progress = trainer.config.checkpoint, trainer.progress
        if settings.every_steps:
            return progress.step % settings.every_steps == 0
        return progress.seconds - self._saved_seconds >= 60 * settings.every_minutes

    def on_step_end(self, trainer: Trainer, metrics: Metrics) -> None:
        if metrics["step"] == trainer.progress.step and self.needs_weights(trainer):
            self.save(trainer)

    def on_train_end(self, trainer: Trainer) -> None:
        self.save(trainer)

    def save(self, trainer: Trainer) -> None:
        """Save the current step unless it is saved already. No step may be in flight."""
        if trainer.progress.step > self.saved_step:
            release_freed_memory()
            if is_primary_process():
                self._write_checkpoint(trainer)
                self._on_saved()
            self.saved_step, self._saved_seconds = trainer.progress.step, trainer.progress.seconds
            release_freed_memory()

    def _write_checkpoint(self, trainer: Trainer) -> None:
        sync_metrics_file(self._directory)
        variables = trainer.get_selected_model().variables
        arrays = {
            "state": serialize_state(copy_to_host(trainer.parallel_step.state, copy=None)),
            "model": {collection: layers for collection, layers in variables.items() if layers},
        }
        progress = trainer.progress
        save_checkpoint(self._directory / CHECKPOINTS, progress.step, arrays, msgspec.to_builtins(progress))


class ReportWriter(Callback):
    """Rewrites `report.html` after each validation, at each checkpoint before the first, and at the end."""

    def __init__(self, directory: Path, checkpointer: Checkpointer, warnings: Sequence[str]) -> None:
        self._directory, self._checkpointer, self._warnings = directory, checkpointer, warnings

    def on_train_start(self, trainer: Trainer) -> None:
        self._sample_batch = trainer.loader.load_batch(0)

    def on_step_end(self, trainer: Trainer, metrics: Metrics) -> None:
        is_saved = metrics["step"] == self._checkpointer.saved_step
        is_due = "val_coco_ap" in metrics or (is_saved and not trainer.best_evaluation)
        if is_due and not (trainer.is_stopping or trainer.progress.done):
            self._write_report(trainer)
            release_freed_memory()

    def on_train_end(self, trainer: Trainer) -> None:
        self._write_report(trainer)

    def _write_report(self, trainer: Trainer) -> None:
        manifest = read_manifest(self._directory)
        progress = trainer.progress
        evaluation = trainer.best_evaluation
        summary = f"{progress.step:,} steps in {progress.seconds / 60:.1f} minutes: "
        summary += f"{progress.completed_fraction:.0%} of the run."
        if evaluation:
            summary += f" {describe_evaluation(evaluation.scores.split, progress)}."
        graph = manifest.graph
        settings = {"input": f"{graph.width} × {graph.height}", "layers": len(graph.layers)}
        settings |= {key: value for key, value in manifest.settings.items() if not key.startswith("network.")}
        settings["train.batch_size"] = trainer.loader.batch_size
        title, history = self._directory.resolve().name, read_metrics(self._directory)
        page = render_report(
            title, summary, manifest.names, settings, evaluation, history, self._sample_batch, self._warnings
        )
        write_atomically(self._directory / REPORT, page)


def describe_evaluation(split: str | None, progress: Progress) -> str:
    """Return a heading that says which weights were evaluated, on which split."""
    if split == "val":
        return f"Metrics on val of the best weights, from step {progress.best_step:,}"
    return f"Metrics on {split} of the last weights"
