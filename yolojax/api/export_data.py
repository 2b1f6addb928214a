"""The images that calibrate and evaluate a reduced-precision export."""

from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np

from yolojax.api.evaluate import restore_holdout
from yolojax.config.schema import LAYOUT_KEYS
from yolojax.data import open_dataset, validate_images
from yolojax.errors import UserError
from yolojax.export.reduced_precision import ExportData
from yolojax.images import IMAGE_SUFFIXES, read_image_size
from yolojax.metrics import match_classes
from yolojax.models.model import Model
from yolojax.runtime.directory_walk import walk_files
from yolojax.storage.model_loading import ModelSource
from yolojax.storage.run_directory import CONFIG, read_manifest
from yolojax.structs import Record


def open_export_data(source: ModelSource, model: Model, data: str | Path | None) -> ExportData:
    """Return the images of `data`, or by default those of the run `source`, from which `model` is."""
    if data:
        return _open_images(data, {}, source, model)
    if not (isinstance(source, str | Path) and (Path(source).expanduser() / CONFIG).is_file()):
        raise UserError("int8 needs calibration images. Give `data`: a dataset, or a directory of images")
    settings = read_manifest(Path(source).expanduser()).settings
    try:
        return _open_images(settings["data"], {key: settings[key] for key in LAYOUT_KEYS}, source, model)
    except UserError as error:
        raise UserError(f"the run's dataset cannot be opened, so give `data`. {error}") from None


def _open_images(
    data: str | Path, layout: Mapping[str, Any], source: ModelSource, model: Model
) -> ExportData:
    """Calibrate on train and evaluate on val, else test. A single split is divided between the two."""
    directory, class_names = Path(data).expanduser(), None
    paths = list(walk_files(directory)) if directory.is_dir() else []
    if paths and all(path.suffix.lower() in IMAGE_SUFFIXES for path in paths):
        splits = [list(map(_build_unlabelled_record, paths))]
    else:
        dataset = open_dataset(data, **layout)
        has_holdout = "train" in dataset and "val" not in dataset
        dataset = restore_holdout(dataset, source, model) if has_holdout else dataset
        dataset = validate_images(dataset)
        with suppress(UserError):  # labels of unrelated classes cannot score the model
            match_classes(model.names, dataset.classes)
            class_names = dataset.classes
        splits = [list(dataset[name]) for name in ("train", "val", "test") if name in dataset]
    if len(splits) == 1:
        splits = [splits[0][::2], splits[0][1::2]]
    if not splits[1]:
        raise UserError(f"{data}: has 1 image. Calibration and evaluation need others, ideally 100 each")
    return ExportData(splits[0], splits[1], class_names)


def _build_unlabelled_record(path: Path) -> Record:
    flags = np.zeros(0, bool)
    return Record(
        path, *read_image_size(path), np.zeros((0, 4), np.float32), np.zeros(0, np.int32), flags, flags
    )
