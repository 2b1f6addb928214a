"""The callback that evaluates the EMA weights during a run, selects the best, and stops early."""

import dataclasses
import logging
import math
from collections.abc import Sequence

import jax
import numpy as np

from yolojax.allocator import release_freed_memory
from yolojax.config import Config
from yolojax.data import Dataset
from yolojax.errors import UserError
from yolojax.graph import Graph
from yolojax.inference.detector import Detector
from yolojax.inference.evaluation import (
    EVALUATION_SCORE_THRESHOLD,
    Evaluation,
    compute_max_detections,
    detect_records,
    evaluate_records,
    load_input,
    select_devices,
)
from yolojax.inference.tiling import compute_tiles
from yolojax.models.model import Model
from yolojax.pipeline.resize import ResizeTransform
from yolojax.structs import Record
from yolojax.training.trainer import Callback, Metrics, ResumableError, Trainer

log = logging.getLogger(__name__)

RELATIVE_IMAGE_COST = 0.4  # of evaluating an image, relative to training on one
MAX_WORK_FRACTION = 0.1
MIN_INTERVAL_STEPS = 100
INITIAL_IMAGE_COUNT, INITIAL_TILED_IMAGE_COUNT = 48, 3
LOGGED_METRICS = ("coco_ap", "coco_ap50", "voc_map", "voc07_map")


def measure_initial_ap50(model: Model, dataset: Dataset) -> float:
    """Return the AP50 of `model` on a sample of the training images. Every process must call this."""
    image_count = INITIAL_TILED_IMAGE_COUNT if model.graph.tile_size else INITIAL_IMAGE_COUNT
    records = dataset["train"][:: math.ceil(len(dataset["train"]) / image_count)]
    # With the validator's detection limit, this compiles the program that validation needs.
    detector = _build_detector(model, dataset.get("val") or dataset.get("test") or records)
    return evaluate_records(detector, records, model.names, distributed=True).scores.coco_ap50


def compile_validation(model: Model, dataset: Dataset) -> None:
    """Compile the detection that `Validator` needs, for each device that it uses."""
    if records := dataset.get("val") or dataset.get("test"):
        detector = _build_detector(model, records)
        devices = select_devices(len(records) // jax.process_count(), detector.batch_size)
        detect_records(detector, records[: detector.batch_size * len(devices)], load_input, devices)


def _build_detector(model: Model, records: Sequence[Record]) -> Detector:
    return Detector(model, score=EVALUATION_SCORE_THRESHOLD, max_detections=compute_max_detections(records))


class Validator(Callback):
    """Evaluates `val` periodically. Without `val` it evaluates `test`, once, so that `test` never selects."""

    def __init__(
        self,
        dataset: Dataset,
        graph: Graph,
        crop_size: tuple[int, int],
        config: Config,
        batch_size: int,
        cache_bytes: int,
    ) -> None:
        self._split = "val" if "val" in dataset else "test"
        self._records = dataset[self._split]
        self._input_cache: dict[Record, tuple[np.ndarray, ResizeTransform]] = {}
        self._cache_capacity = cache_bytes // (graph.width * graph.height * graph.channels)
        input_size = graph.width, graph.height
        input_count = sum(
            len(compute_tiles((record.width, record.height), graph.tile_size, input_size))
            if graph.tile_size
            else 1
            for record in self._records
        )
        crop_count = input_count * math.prod(input_size) / math.prod(crop_size)
        self.cost_in_steps = crop_count * RELATIVE_IMAGE_COST / batch_size
        default_interval = max(MIN_INTERVAL_STEPS, math.ceil(self.cost_in_steps / MAX_WORK_FRACTION))
        self._interval_steps = config.validation.every_steps or default_interval

    def needs_weights(self, trainer: Trainer) -> bool:
        progress = trainer.progress
        may_exceed_budget = (
            trainer.config.train.minutes and progress.completed_fraction > 1 - MAX_WORK_FRACTION
        )
        is_due = self._split == "val" and progress.step % self._interval_steps == 0 and not may_exceed_budget
        return is_due or progress.done

    def on_step_end(self, trainer: Trainer, metrics: Metrics) -> None:
        progress = trainer.progress
        if metrics["step"] != progress.step or not self.needs_weights(trainer):
            return
        release_freed_memory()
        model = trainer.get_current_model()
        evaluation = self._evaluate(model)
        if evaluation.scores.coco_ap >= progress.best_score:
            trainer.best_model, trainer.best_evaluation = model, evaluation
            progress.best_step, progress.best_score = progress.step, evaluation.scores.coco_ap
        metrics |= {f"{self._split}_{name}": getattr(evaluation.scores, name) for name in LOGGED_METRICS}
        limit = trainer.config.validation.early_stopping
        if (
            limit
            and not progress.done
            and progress.step - (progress.best_step or 0) >= limit * self._interval_steps
        ):
            log.info("Stopping early: validation AP has not improved since step %s.", progress.best_step)
            progress.completed_fraction = 1.0

    def on_train_end(self, trainer: Trainer) -> None:
        if trainer.progress.done and not trainer.best_evaluation:  # the best step preceded the resume
            trainer.best_evaluation = self._evaluate(trainer.best_model)

    def _evaluate(self, model: Model) -> Evaluation:
        detector = _build_detector(model, self._records)
        try:
            evaluation = evaluate_records(
                detector, self._records, model.names, input_loader=self._load_input, distributed=True
            )
        except UserError as error:
            raise ResumableError(f"validation failed. {error}") from None
        return evaluation._replace(scores=dataclasses.replace(evaluation.scores, split=self._split))

    def _load_input(self, record: Record, graph: Graph) -> tuple[np.ndarray, ResizeTransform]:
        network_input = self._input_cache.get(record) or load_input(record, graph)
        if len(self._input_cache) < self._cache_capacity:
            self._input_cache[record] = network_input
        return network_input
