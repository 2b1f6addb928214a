"""Evaluation of a float16 or int8 export against its float32 form, on images that did not calibrate it."""

import dataclasses
import logging
import math
import statistics
import time
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from yolojax.errors import UserError
from yolojax.graph import Graph, scale_pixels
from yolojax.images import read_image
from yolojax.inference.detector import Detector
from yolojax.inference.evaluation import EVALUATION_SCORE_THRESHOLD, compute_max_detections, evaluate_records
from yolojax.inference.tiling import compute_tiles
from yolojax.models.model import Model
from yolojax.pipeline.resize import preprocess_image
from yolojax.structs import Record

log = logging.getLogger(__name__)

MAX_CALIBRATION_IMAGES, MAX_EVALUATION_IMAGES = 100, 300
LATENCY_CALL_COUNT = 9


class ExportData(NamedTuple):
    calibration_records: Sequence[Record]
    evaluation_records: Sequence[Record]
    class_names: Sequence[str] | None  # None if the images have no labels of the model's classes

    def load_calibration_images(self, graph: Graph) -> list[np.ndarray]:
        """Return network inputs [H, W, C] in [0, 1]: entire images, or random tiles if `graph` has them."""
        rng, images = np.random.default_rng(0), []
        for record in rng.permutation(
            np.array(_sample_evenly(self.calibration_records, MAX_CALIBRATION_IMAGES))
        ):
            image = read_image(record)
            if graph.tile_size:
                tiles = compute_tiles(image.shape[1::-1], graph.tile_size, (graph.width, graph.height))
                x0, y0, x1, y1 = rng.choice(tiles)
                image = image[y0:y1, x0:x1]
            images.append(scale_pixels(preprocess_image(image, graph)[0]))
        return images


class Variant(NamedTuple):
    precision: str
    model: Model  # an exported one
    byte_count: int

    def predict_candidates(self, images: np.ndarray) -> Sequence[np.ndarray]:
        assert self.model.program
        return self.model.program.run(images)


def check_accuracy(
    baseline: Variant, reduced: Variant, data: ExportData, max_loss: float, *, force: bool
) -> None:
    """Log both variants' AP, size and latency. Raise if `reduced` loses more than `max_loss`, unless `force`.

    Without labels, the detections of `baseline` are the ground truth, and the loss is that of AP50.
    """
    records = _sample_evenly(data.evaluation_records, MAX_EVALUATION_IMAGES)
    class_names, metric = data.class_names or baseline.model.names, "AP" if data.class_names else "AP50"
    if not data.class_names:
        records = _label_records(Detector(baseline.model, score=0.5), records)
    labels = "" if data.class_names else ", against float32's detections"
    log.info("On %d held-out images%s:", len(records), labels)
    values = []
    for precision, model, byte_count in (baseline, reduced):
        limit = compute_max_detections(records)
        detector = Detector(model, score=EVALUATION_SCORE_THRESHOLD, max_detections=limit, batch_size=1)
        scores = evaluate_records(detector, records, class_names).scores
        values.append(scores.coco_ap if data.class_names else scores.coco_ap50)
        milliseconds = 1000 * _measure_latency(detector, read_image(records[0]))
        log.info(
            f"  {precision:7}  AP {scores.coco_ap:.3f}  AP50 {scores.coco_ap50:.3f}  "
            f"{byte_count / 1e6:.2f} MB  {milliseconds:.1f} ms an image"
        )
    if not (loss := values[0] - values[1]) <= max_loss:
        message = (
            f"{reduced.precision} loses {loss:.3f} {metric}, which is more than `max_ap_loss={max_loss:g}`"
        )
        if not force:
            raise UserError(f"{message}, so nothing was written. Raise that limit, or pass `force=True`")
        log.warning(message)


def _label_records(detector: Detector, records: Sequence[Record]) -> list[Record]:
    labelled = []
    for record, result in zip(records, detector.stream(map(read_image, records)), strict=True):
        flags = np.zeros(len(result), bool)
        labelled.append(
            dataclasses.replace(
                record, boxes=result.boxes, labels=result.labels, difficult=flags, crowd=flags, area=None
            )
        )
    if not any(len(record.labels) for record in labelled):
        raise UserError(
            "the model detects nothing in the images of `data`. Give images like those it will see"
        )
    return labelled


def _measure_latency(detector: Detector, image: np.ndarray) -> float:
    durations = []
    for _ in range(LATENCY_CALL_COUNT):
        start_time = time.perf_counter()
        detector(image, score=0.25)
        durations.append(time.perf_counter() - start_time)
    return statistics.median(durations)


def _sample_evenly(records: Sequence[Record], max_count: int) -> Sequence[Record]:
    return records[:: math.ceil(len(records) / max_count)]
