"""`yolojax.evaluate_model`, which `yolojax eval` calls."""

import dataclasses
import logging
import os
from pathlib import Path
from typing import Any, Literal

from yolojax.config import Config
from yolojax.data import Dataset, fingerprint, for_training, open_dataset, validate_images
from yolojax.data.discovery.explicit_splits import SplitsOption
from yolojax.data.discovery.naming import SPLIT_ALIASES
from yolojax.data.holdout import split_by_keys
from yolojax.errors import UserError
from yolojax.inference.detector import Detector, load
from yolojax.inference.evaluation import (
    EVALUATION_SCORE_THRESHOLD,
    Evaluation,
    compute_max_detections,
    evaluate_records,
)
from yolojax.inference.forward import Precision
from yolojax.metrics import Scores
from yolojax.models.model import Model
from yolojax.runtime.atomic_write import write_atomically
from yolojax.runtime.console import log_to_console
from yolojax.runtime.process import configure_process
from yolojax.storage.model_loading import ModelSource
from yolojax.storage.run_directory import CONFIG, read_manifest

log = logging.getLogger(__name__)


@log_to_console()
def evaluate_model(
    model: ModelSource,
    data: str | Path,
    split: str | None = None,
    *,
    images: str | Path | None = None,
    format: str | None = None,
    splits: SplitsOption | None = None,
    unlabeled: str | None = None,
    cfg: str | Path | None = None,
    names: str | Path | None = None,
    config: str | Path | Config | None = None,
    image_size: int | tuple[int, int] | None = None,
    score: float = EVALUATION_SCORE_THRESHOLD,
    nms: Literal["iou", "diou"] | None = None,
    nms_threshold: float | None = None,
    max_detections: int | None = None,
    tile_size: int | None = None,
    resize: Literal["bilinear", "darknet"] | None = None,
    batch_size: int | None = None,
    precision: Precision | None = None,
    report_path: str | Path | None = None,
) -> Scores:
    """Return a model's VOC and COCO metrics on labelled images. Classes are matched by name.

    Args:
        model: A run directory, a Darknet file, an exported file, a pretrained model's name, or a loaded
            detector, which keeps all its options but `score`, `classes` and `max_detections`.
        data: A dataset directory or description file, or a name such as "tfds:voc/2007".
        split: By default "val", else "test", else all images. If `model` is a run that held out part of
            `data`, "val" is that part.
        images: The image directory. See `yolojax.data.open_dataset` for this, `format`, `splits` and
            `unlabeled`, which replace what it would infer.
        max_detections: For each image. By default 3 times the largest box count, and at least 300.
        report_path: An HTML report to write.

    The other arguments are those of `yolojax.load`.
    """
    if report_path and Path(report_path).suffix.lower() not in (".html", ".htm"):
        raise UserError(f"`report_path` must be an HTML file such as report.html, got {report_path}")
    configure_process()
    options: dict[str, Any] = {"image_size": image_size, "nms": nms, "max_detections": max_detections}
    options |= {"tile_size": tile_size, "resize": resize}
    for name, value in (
        ("nms_threshold", nms_threshold),
        ("batch_size", batch_size),
        ("precision", precision),
    ):
        if value is not None or isinstance(model, Detector):
            options[name] = getattr(model, name) if value is None else value
    detector = load(model, cfg=cfg, names=names, config=config, score=score, **options)

    layout: dict[str, Any] = {"images": images, "format": format, "splits": splits, "unlabeled": unlabeled}
    dataset = open_dataset(data, **layout, classification=detector.model.graph.is_classifier)
    split = SPLIT_ALIASES.get(split, split) if split else None
    is_test = split == "test" or (not split and "test" in dataset)
    if "train" in dataset and "val" not in dataset and not is_test:
        dataset = restore_holdout(dataset, model, detector.model)
    split = _select_split(dataset, split)
    records = validate_images(dataclasses.replace(dataset, splits={split: dataset[split]}))[split]
    subset = "the entire dataset" if dataset.unsplit else f"the {split} split"
    if dataset.holdout and split == "val":
        subset = "the run's own holdout"
    log.info("Evaluating %s: %d images.", subset, len(records))
    detector.max_detections = max_detections or compute_max_detections(records)
    evaluation = evaluate_records(detector, records, dataset.classes)
    if report_path:
        title = Path(model).name if isinstance(model, str | os.PathLike) else "Detector"
        page = _render_page(title, f"Evaluated on {subset} of {data}.", detector, dataset, evaluation)
        write_atomically(Path(report_path).expanduser(), page)
    return dataclasses.replace(evaluation.scores, split=split)


def restore_holdout(dataset: Dataset, source: ModelSource, model: Model) -> Dataset:
    """If `model` was trained on `dataset` with a holdout, return `dataset` with that as its val split."""
    directory = Path(source).expanduser() if isinstance(source, str | Path) else None
    manifest = read_manifest(directory) if directory and (directory / CONFIG).is_file() else None
    older_fraction = manifest.settings["validation.hold_out"] if manifest and manifest.holdout is None else 0
    if not (model.holdout or older_fraction):
        return dataset
    validated = validate_images(dataclasses.replace(dataset, splits={"train": dataset["train"]}))
    keys = manifest.select_holdout(validated["train"], older_fraction) if manifest else model.holdout
    train, val = split_by_keys(validated["train"], keys)
    restored = dataclasses.replace(
        validated, splits={"train": train, "val": val}, unsplit=False, holdout=tuple(keys)
    )
    if manifest and older_fraction:
        is_own_data = val and fingerprint(for_training(restored, hold_out=0)) == manifest.data_fingerprint
    else:  # another dataset may have a few of the same images
        is_own_data = 2 * len(val) > len(keys)
    return restored if is_own_data and train else validated


def _select_split(dataset: Dataset, split: str | None) -> str:
    if not split:
        return next(name for name in ("val", "test", "train") if name in dataset)
    if split not in dataset:
        raise UserError(f"{dataset.root} has no {split} split. Choose from {', '.join(dataset)}")
    return split


def _render_page(
    title: str, summary: str, detector: Detector, dataset: Dataset, evaluation: Evaluation
) -> bytes:
    from yolojax.report import render_report  # only a report needs Jinja and Grain

    graph = detector.model.graph
    settings = {"input": f"{graph.width} × {graph.height}", "score": detector.score, "nms": graph.nms}
    settings |= {"nms threshold": detector.nms_threshold, "max detections": detector.max_detections}
    settings |= {"tile size": graph.tile_size} if graph.tile_size else {}
    return render_report(title, summary, dataset.classes, settings, evaluation)
