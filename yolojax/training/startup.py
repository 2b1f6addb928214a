"""Restores or initialises a run, and compiles its programs while the data is examined."""

from collections.abc import Collection
from functools import partial
from pathlib import Path
from typing import NamedTuple

import msgspec
import numpy as np
from msgspec.structs import replace

from yolojax import __version__
from yolojax.config import Config
from yolojax.config.schema import flatten_config
from yolojax.data import Dataset, fingerprint
from yolojax.errors import UserError
from yolojax.graph import with_image_size
from yolojax.models.model import Model
from yolojax.pipeline.flip_check import check_flip_preserves_labels
from yolojax.pipeline.loader import compute_box_capacity
from yolojax.runtime.distributed import gather_from_processes, is_primary_process
from yolojax.storage.checkpoint import SavedCheckpoint, discard_checkpoints_after, load_latest_checkpoint
from yolojax.storage.migrations import FORMAT
from yolojax.storage.run_directory import CHECKPOINTS, Manifest, restore_model, write_manifest
from yolojax.training.batch_size import compute_batch_rate_factor
from yolojax.training.compilation import compile_step, run_concurrently, select_initial_layout
from yolojax.training.initialization import initialize_model
from yolojax.training.input_fitting import compute_multiscale_sizes
from yolojax.training.parallel import ParallelStep
from yolojax.training.progress import Progress
from yolojax.training.resume import check_data_fingerprint
from yolojax.training.state import deserialize_state
from yolojax.training.step import TrainStep
from yolojax.training.validation import compile_validation, measure_initial_ap50


class StartedRun(NamedTuple):
    manifest: Manifest
    model: Model
    progress: Progress
    parallel_step: ParallelStep
    input_sizes: list[tuple[int, int]]  # (width, height) of the training samples
    frozen_layer_count: int


def start_run(
    config: Config,
    directory: Path,
    dataset: Dataset,
    manifest: Manifest | None,
    pretrained: Model | None,
    explicit_keys: Collection[str],
) -> StartedRun:
    """Restore the newest checkpoint, or else initialise and write `config.json`. Every process calls this."""
    data_fingerprint = fingerprint(dataset)
    if manifest:
        check_data_fingerprint(directory, manifest, data_fingerprint)
    checkpoint, progress = _load_checkpoint(directory)
    needs_initial_ap = False
    if manifest and checkpoint:
        model = restore_model(manifest, checkpoint)
    else:
        initial = initialize_model(config, dataset, pretrained)
        model, needs_initial_ap = (
            initial.model,
            initial.has_pretrained_class and config.optimizer.initial_ap_factor < 1,
        )
        manifest = Manifest(
            format=FORMAT,
            settings=flatten_config(config),
            data_fingerprint=data_fingerprint,
            names=model.names,
            category_ids=model.category_ids,
            crop_size=initial.crop_size,
            graph=model.graph,
            pretrained_layer_count=initial.pretrained_layer_count,
            initial_ap50=0.0,
            allows_flip=True,
            release=manifest.release if manifest else __version__,
            holdout=dataset.holdout,
        )
    step = TrainStep(config, model.graph, manifest.pretrained_layer_count)
    state = step.create_state(model.variables)
    if checkpoint:
        state = deserialize_state(checkpoint.arrays["state"], state)
    sizes = _list_input_sizes(config, manifest)
    layout = select_initial_layout(step, len(dataset["train"]), manifest.batch_size)
    if progress.done:
        parallel_step = ParallelStep(step, state, layout)
    else:
        capacity = compute_box_capacity(dataset["train"], config.augment)
        checks_flip = not checkpoint and config.augment.flip > 0 and config.augment.check_flip
        examine_data = partial(_examine_data, manifest, model, dataset, checks_flip, needs_initial_ap)
        with run_concurrently(examine_data) as wait_for_manifest:
            parallel_step = compile_step(
                step, state, layout, max(sizes), capacity, is_resumed=bool(checkpoint)
            )
            manifest = wait_for_manifest()
    if not checkpoint and not config.train.batch_size:
        batch_size = parallel_step.layout.batch_size
        factor = (
            1.0
            if "optimizer.rate" in explicit_keys
            else compute_batch_rate_factor(config.optimizer, batch_size)
        )
        manifest = replace(manifest, batch_size=batch_size, rate_factor=factor)
    if is_primary_process():
        if not checkpoint:
            write_manifest(directory, manifest)
        discard_checkpoints_after(directory / CHECKPOINTS, progress.step)
    return StartedRun(manifest, model, progress, parallel_step, sizes, len(step.fine_tuning.frozen_layers))


def _examine_data(
    manifest: Manifest, model: Model, dataset: Dataset, checks_flip: bool, needs_initial_ap: bool
) -> Manifest:
    """Add the flip decision and the initial AP50 to `manifest`, and compile validation."""
    if checks_flip:
        manifest = replace(manifest, allows_flip=check_flip_preserves_labels(dataset["train"]))
    if needs_initial_ap:
        return replace(manifest, initial_ap50=measure_initial_ap50(model, dataset))
    compile_validation(model, dataset)
    return manifest


def _load_checkpoint(directory: Path) -> tuple[SavedCheckpoint | None, Progress]:
    checkpoint = load_latest_checkpoint(directory / CHECKPOINTS, ("state", "model"))
    progress = msgspec.convert(checkpoint.progress, Progress) if checkpoint else Progress()
    if len(set(gather_from_processes(np.array(progress.step, np.int32)).tolist())) > 1:
        raise UserError(
            f"hosts see different checkpoints in {directory}. `output_directory` must be on shared storage"
        )
    return checkpoint, progress


def _list_input_sizes(config: Config, manifest: Manifest) -> list[tuple[int, int]]:
    widths = () if config.train.image_size else config.train.sizes
    sizes = compute_multiscale_sizes(manifest.crop_size, widths) or [manifest.crop_size]
    for size in sizes:
        with_image_size(manifest.graph, size)  # raises for a size that the network does not support
    return sizes
