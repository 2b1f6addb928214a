"""TensorFlow Datasets (TFDS), read without TensorFlow."""

import functools
import hashlib
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import tensorflow_datasets as tfds
from tqdm import tqdm

from yolojax.data.annotations import Annotation, Box, RawDataset, Splits
from yolojax.data.discovery.naming import SPLIT_ALIASES
from yolojax.data.formats import tfds_voc
from yolojax.data.formats.classification import create_class_annotation
from yolojax.data.formats.tfds_preparation import is_prepared, prepare_builders
from yolojax.data.formats.voc_archives import count_images, fetch_archives
from yolojax.data.validation.verified_cache import get_file_version, load_cached, store_cached
from yolojax.errors import UserError
from yolojax.runtime.console import create_progress_bar

# dataset name -> split -> the (year, VOC split) pairs that it concatenates
VOC_DATASETS = {
    "voc/2007": {"train": [("2007", "train")], "val": [("2007", "val")], "test": [("2007", "test")]},
    "voc/2012": {"train": [("2012", "train")], "val": [("2012", "val")]},
    "voc/2007+2012": {
        "train": [("2007", "train"), ("2007", "val"), ("2012", "train"), ("2012", "val")],
        "test": [("2007", "test")],
    },
}
# NAME[/CONFIG][:VERSION]. A namespace prefix is excluded, because TFDS would download and run its code.
_NAME_PATTERN = re.compile(r"\w+(/[\w.-]+)?(:\d+(\.[\d*]+){2})?")


class _VocLabels(NamedTuple):
    file_name: str
    size: tuple[float, float]
    boxes: list[Box]


def read_tfds(name: str, *, classification: bool) -> RawDataset:
    """Read the dataset `tfds:NAME`, downloading and preparing it on first use."""
    if classification and name not in VOC_DATASETS:
        return _read_classification(name)
    voc_splits = VOC_DATASETS.get("voc/2007" if name == "voc" else name)
    if classification or not voc_splits:
        raise UserError(
            f"tfds:{name} does not support {'classification' if classification else 'detection'}. The "
            f"detection datasets are {', '.join(f'tfds:{voc_name}' for voc_name in VOC_DATASETS)}; "
            "all others are read for classification."
        )
    years = sorted({year for sources in voc_splits.values() for year, _ in sources})
    builders = {year: tfds_voc.create_builder(year) for year in years}
    if unprepared_years := [year for year in years if not is_prepared(builders[year])]:
        fetch_archives(unprepared_years)
        prepare_builders(name, [builders[year] for year in unprepared_years], count_images(unprepared_years))
    with _create_reading_bar(name, builders.values()) as progress_bar:
        splits: Splits = {
            split: [
                annotation
                for year, voc_split in sources
                for annotation in _read_voc_split(builders[year], year, voc_split, progress_bar)
            ]
            for split, sources in voc_splits.items()
        }
    return RawDataset("tfds", tfds_voc.CLASSES, splits)


def _read_voc_split(
    builder: tfds.core.DatasetBuilder, year: str, split: str, progress_bar: tqdm
) -> list[Annotation]:
    """TFDS stores labels with the images, so they are cached for as long as its files are unchanged."""
    file_versions = list(map(get_file_version, sorted(Path(builder.data_dir).iterdir())))
    version = hashlib.sha256(repr(file_versions).encode()).hexdigest()[:16] if all(file_versions) else ""
    key, source = f"labels:{builder.data_dir}:{split}:{version}", _open_source(builder, split)
    if rows := load_cached(key, list[_VocLabels]):
        progress_bar.update(len(rows))
    else:
        rows = [_parse_voc_labels(example) for example, _ in _read_examples(source, progress_bar)]
        if version:
            store_cached(key, rows)
    annotations = []
    for index, (name, size, boxes) in enumerate(rows):
        image, read_bytes = Path(f"VOC{year}", name), functools.partial(_read_image_bytes, source, index)
        annotations.append(
            Annotation(image.with_suffix(".xml"), image, boxes, size, read_bytes=read_bytes, version=version)
        )
    return annotations


def _parse_voc_labels(example: dict[str, Any]) -> _VocLabels:
    columns = [example["objects"][key] for key in ("x0", "y0", "x1", "y1", "label", "is_difficult")]
    boxes = [
        Box(float(x0), float(y0), float(x1), float(y1), int(label), bool(difficult))
        for x0, y0, x1, y1, label, difficult in zip(*columns, strict=True)
    ]
    return _VocLabels(
        example["image/filename"].decode(), (float(example["width"]), float(example["height"])), boxes
    )


def _read_classification(name: str) -> RawDataset:
    builder = _create_classification_builder(name)
    if not is_prepared(builder):
        try:
            prepare_builders(name, [builder], builder.info.splits.total_num_examples or None)
        except Exception as error:  # TFDS builders have no common exception type
            raise UserError(
                f"tfds:{name} could not be prepared: {error}\nMany TFDS datasets need TensorFlow for this "
                f"step. Run `tfds build {name} --file_format=array_record` where it is installed, and set "
                "TFDS_DATA_DIR to the output directory."
            ) from None
    with _create_reading_bar(name, [builder]) as progress_bar:
        splits: Splits = {
            SPLIT_ALIASES[split]: [
                create_class_annotation(Path(name, split, f"{index:08}"), int(example["label"]), read_bytes)
                for index, (example, read_bytes) in enumerate(
                    _read_examples(_open_source(builder, split), progress_bar)
                )
                if example["label"] >= 0  # -1 marks an unpublished label
            ]
            for split in builder.info.splits
            if split in SPLIT_ALIASES
        }
    return RawDataset("classification", builder.info.features["label"].names, splits)


def _create_classification_builder(name: str) -> tfds.core.DatasetBuilder:
    if not _NAME_PATTERN.fullmatch(name):
        raise UserError(f"tfds:{name} is not of the form tfds:NAME or tfds:NAME/CONFIG.")
    try:
        builder = tfds.builder(name, file_format="array_record")
    except (tfds.core.registered.DatasetNotFoundError, ValueError, ImportError) as error:
        raise UserError(f"tfds:{name} cannot be loaded: {str(error).splitlines()[0]}") from None
    features = builder.info.features
    if not (
        {"image", "label"} <= set(features.keys())
        and isinstance(features["image"], tfds.features.Image)
        and isinstance(features["label"], tfds.features.ClassLabel)
    ):
        raise UserError(f'tfds:{name} has no "image" and "label" features. Choose a classification dataset.')
    return builder


def _create_reading_bar(name: str, builders: Iterable[tfds.core.DatasetBuilder]) -> tqdm:
    image_count = sum(
        split_info.num_examples
        for builder in builders
        for split, split_info in builder.info.splits.items()
        if split in SPLIT_ALIASES
    )
    return create_progress_bar(
        total=image_count, desc=f"Reading tfds:{name}", unit=" images", delay=2, leave=False
    )


def _open_source(builder: tfds.core.DatasetBuilder, split: str) -> Sequence[dict[str, Any]]:
    return builder.as_data_source(split, decoders={"image": tfds.decode.SkipDecoding()})


def _read_examples(
    source: Sequence[dict[str, Any]], progress_bar: tqdm
) -> Iterator[tuple[dict[str, Any], Callable[[], bytes]]]:
    """Yield each example with a function that rereads its image, so that no image stays in memory."""
    for index in range(len(source)):
        yield source[index], functools.partial(_read_image_bytes, source, index)
        progress_bar.update()


def _read_image_bytes(source: Sequence[dict[str, Any]], index: int) -> bytes:
    return source[index]["image"]
