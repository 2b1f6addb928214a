"""Assembles a `Trainer` and its callbacks for a new or resumed run."""

import dataclasses
import logging
import time
from collections.abc import Collection, Sequence
from contextlib import ExitStack, closing
from pathlib import Path

import jax
from etils import epath
from msgspec.structs import replace

from yolojax.config import Config
from yolojax.config.loading import validate_config
from yolojax.config.schema import get_layout
from yolojax.data import Dataset, for_training, open_dataset
from yolojax.data.holdout import select_holdout
from yolojax.data.validation.leaks import summarize_leaks
from yolojax.errors import UserError
from yolojax.metrics import Scores
from yolojax.models.model import Model
from yolojax.pipeline.image_cache import DecodedImageCache
from yolojax.pipeline.loader import MAX_LOADER_THREADS, Loader, compute_box_capacity
from yolojax.runtime.distributed import is_primary_process
from yolojax.runtime.memory import measure_host_memory
from yolojax.runtime.threads import CPU_COUNT
from yolojax.storage.bucket import RunStorage, open_run_storage
from yolojax.training.callbacks import Checkpointer, DivergenceGuard, ReportWriter
from yolojax.training.interruptions import handle_stop_signals, translate_runtime_errors
from yolojax.training.metrics_logger import MetricsLogger, TensorBoardLogger
from yolojax.training.parallel import ParallelStep, compute_local_rows
from yolojax.training.progress import Progress, ProgressTracker
from yolojax.training.progress_display import ProgressDisplay
from yolojax.training.resume import (
    find_started_run,
    lock_run_directory,
    restore_config,
)
from yolojax.training.startup import StartedRun, start_run
from yolojax.training.trainer import BatchLoadingError, Callback, ResumableError, Trainer
from yolojax.training.validation import Validator

log = logging.getLogger(__name__)

CACHE_MEMORY_FRACTION = 0.4


@dataclasses.dataclass(frozen=True)
class TrainingResult:
    output_directory: Path | epath.Path  # the second for a bucket
    progress: Progress  # not `done` if the run was stopped
    metrics: Scores | None = dataclasses.field(repr=False)  # of `model`, on val or else on test
    model: Model = dataclasses.field(repr=False)  # the best on val, or the latest
    config: Config = dataclasses.field(repr=False)
    dataset: Dataset = dataclasses.field(repr=False)


def train(
    config: Config,
    out: str | Path,
    *,
    callbacks: Sequence[Callback] = (),
    pretrained: Model | None = None,
    explicit_keys: Collection[str] = (),
    start_time: float | None = None,
) -> TrainingResult:
    """Train into the directory or gs:// URL `out`, or resume the run in it, without tuning the process.

    Args:
        callbacks: Called after validation, and before logging and checkpointing.
        pretrained: Initial weights, instead of loading `config.weights`.
        explicit_keys: Settings that the caller gave explicitly, which a resumed run must have too.
        start_time: The `time.monotonic` value from which `train.minutes` counts. By default, now.
    """
    start_time = time.monotonic() if start_time is None else start_time
    if invalid := [callback for callback in callbacks if not isinstance(callback, Callback)]:
        raise TypeError(f"`callbacks` must be instances of yolojax.training.Callback, got {invalid[0]!r}")
    config = validate_config(config, "config")
    if not config.data:
        raise UserError("this config has no dataset. Give `data`, such as a directory of labelled images")

    with ExitStack() as stack:
        storage = stack.enter_context(open_run_storage(out, is_writer=is_primary_process()))
        directory = storage.directory
        dataset = open_dataset(config.data, **get_layout(config), classification=config.network.is_classifier)
        if is_primary_process():
            stack.enter_context(lock_run_directory(directory))
        if manifest := find_started_run(directory, config):
            config = restore_config(directory, manifest, config, explicit_keys)
        selector = manifest.select_holdout if manifest else select_holdout
        dataset = for_training(dataset, hold_out=config.validation.hold_out, selector=selector)
        for note in (leak_notes := summarize_leaks(dataset, dataset.problems)):
            log.warning(note)
        log.info("Preparing the model, and compiling its step.")
        run = start_run(config, directory, dataset, manifest, pretrained, explicit_keys)
        storage.upload()
        trainer, validator = _build_trainer(config, dataset, run, start_time)
        _log_run_summary(storage, dataset, run, trainer)
        del run  # the devices have a copy of its weights

        checkpointer = Checkpointer(directory, trainer.progress, storage.upload)
        all_callbacks = [*([validator] if validator else []), *callbacks]
        all_callbacks += _open_loggers(stack, directory, trainer) if is_primary_process() else []
        all_callbacks += [DivergenceGuard(), checkpointer]
        all_callbacks += [ReportWriter(directory, checkpointer, leak_notes)] if is_primary_process() else []
        with (
            handle_stop_signals(trainer.stop_requested),
            translate_runtime_errors(trainer.parallel_step.layout),
        ):
            _run_trainer(trainer, all_callbacks, checkpointer)
    metrics = trainer.best_evaluation.scores if trainer.best_evaluation else None
    return TrainingResult(
        storage.location, trainer.progress, metrics, trainer.get_selected_model(), trainer.config, dataset
    )


def _build_trainer(
    config: Config, dataset: Dataset, run: StartedRun, start_time: float
) -> tuple[Trainer, Validator | None]:
    manifest, model, progress, parallel_step, *_ = run
    batch_size = parallel_step.layout.batch_size
    config = replace(config, train=replace(config.train, batch_size=batch_size))
    train_count, val_count = len(dataset["train"]), len(dataset.get("val", ()))
    cache_bytes = _compute_cache_bytes(config, parallel_step)
    val_cache_bytes = round(cache_bytes * val_count / (train_count + val_count))
    loader = _build_loader(config, run, dataset, cache_bytes - val_cache_bytes)
    validator = None
    if "val" in dataset or "test" in dataset:
        validator = Validator(dataset, model.graph, manifest.crop_size, config, batch_size, val_cache_bytes)
    tracker = ProgressTracker(
        config.train,
        train_count,
        batch_size,
        start_time - progress.seconds,
        state_bytes=sum(array.nbytes for array in jax.tree.leaves(parallel_step.state)),
        validation_steps=validator.cost_in_steps if validator else 0,
    )
    best_model = dataclasses.replace(model, variables={}) if progress.best_step is None else model
    settings = config.optimizer
    peak_rate = settings.rate * manifest.rate_factor * settings.initial_ap_factor**manifest.initial_ap50
    return Trainer(config, progress, tracker, parallel_step, loader, peak_rate, best_model), validator


def _compute_cache_bytes(config: Config, parallel_step: ParallelStep) -> int:
    available_bytes = measure_host_memory()
    if config.loader.cache_megabytes is not None:
        return config.loader.cache_megabytes << 20
    if jax.default_backend() == "cpu":  # the step has not allocated its memory yet
        available_bytes -= parallel_step.step_bytes * jax.local_device_count()
    return max(0, int(CACHE_MEMORY_FRACTION * available_bytes))


def _build_loader(config: Config, run: StartedRun, dataset: Dataset, cache_bytes: int) -> Loader:
    augment, crop_size, layout = config.augment, run.manifest.crop_size, run.parallel_step.layout
    max_scale = max(run.input_sizes)[0] / crop_size[0]
    images = DecodedImageCache(dataset["train"], run.manifest.graph, cache_bytes, crop_size, max_scale)
    if not run.manifest.allows_flip:
        log.info("Horizontal flips are off, since a class differs from its mirror image.")
        augment = replace(augment, flip=0.0)
    rows, capacity = compute_local_rows(layout), compute_box_capacity(dataset["train"], augment)
    return Loader(images, augment, run.input_sizes, layout.batch_size, config.train.seed, rows, capacity)


def _open_loggers(stack: ExitStack, directory: Path, trainer: Trainer) -> list[Callback]:
    step = trainer.progress.step
    loggers: list[Callback] = []
    if trainer.config.tensorboard:
        loggers.append(stack.enter_context(closing(TensorBoardLogger(directory, step))))
    loggers.append(stack.enter_context(closing(MetricsLogger(directory, step))))
    return [*loggers, stack.enter_context(closing(ProgressDisplay(trainer.progress)))]


def _run_trainer(trainer: Trainer, callbacks: Sequence[Callback], checkpointer: Checkpointer) -> None:
    default_thread_count = 1 if jax.default_backend() == "cpu" else min(CPU_COUNT, MAX_LOADER_THREADS)
    try:
        trainer.run(callbacks, trainer.config.loader.threads or default_thread_count)
    except ResumableError as error:
        if isinstance(error, BatchLoadingError):
            checkpointer.save(trainer)
        raise UserError(
            f"{error} Once that is fixed, the same command resumes from step {checkpointer.saved_step}"
        ) from error.__cause__


def _log_run_summary(storage: RunStorage, dataset: Dataset, run: StartedRun, trainer: Trainer) -> None:
    graph, progress, layout = run.model.graph, run.progress, run.parallel_step.layout
    classes = f"{len(dataset.classes):,} classes" if len(dataset.classes) > 1 else "1 class"
    log.info(
        f"{len(graph.layers)} layers at {graph.width} × {graph.height}, {len(dataset['train']):,} images, "
        f"{classes}, on {layout.device_count} × {jax.devices()[0].device_kind}."
    )
    if graph.tile_size:
        log.info("The objects are small, so the model detects in tiles of %d pixels.", graph.tile_size)
    initial_ap = (
        f", for an initial AP50 of {run.manifest.initial_ap50:.2f}" if run.manifest.initial_ap50 else ""
    )
    rate = trainer.peak_learning_rate
    log.info("Batches of %d, at a peak learning rate of %.2g%s.", layout.batch_size, rate, initial_ap)
    if run.frozen_layer_count:
        log.info("%d weighted layers are frozen. `train.freeze=0` trains them too.", run.frozen_layer_count)
    if progress.done:
        log.info("The run in %s is already complete.", storage.location)
    elif progress.step:
        log.info("Resuming %s from step %d.", storage.location, progress.step)
    else:
        log.info("Training into %s.", storage.location)
