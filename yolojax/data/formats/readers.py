"""Builds a dataset from a parser of single files, for formats with a file per image or per split."""

from collections.abc import Callable, Sequence
from pathlib import Path

from yolojax.data.annotations import Annotation, RawDataset
from yolojax.data.discovery.context import ReadContext
from yolojax.data.discovery.layout import build_splits, build_splits_from_shared_files
from yolojax.data.formats.class_names import ClassRegistry
from yolojax.data.validation.problems import FatalProblemError


def read_files_per_image(
    format: str,
    parse: Callable[[Path, ClassRegistry], Annotation],
    files: Sequence[Path],
    context: ReadContext,
) -> RawDataset:
    """Read `files`, each of which labels the image that has its stem."""
    registry = ClassRegistry(context)
    annotations = []
    for file in files:
        try:
            annotations.append(parse(file, registry))
        except FatalProblemError as error:
            annotations.append(Annotation(file, file.with_suffix(".jpg"), [], error=error.problem))
    splits = build_splits(annotations, registry.get_names(), context)
    return RawDataset(format, registry.finalize(annotations, splits), splits)


def read_shared_files(
    format: str,
    parse: Callable[[Path, ClassRegistry, ReadContext], list[Annotation]],
    files: Sequence[Path],
    context: ReadContext,
) -> RawDataset:
    """Read `files`, each of which names the images that it labels."""
    registry = ClassRegistry(context)
    annotations_by_file = {file: parse(file, registry, context) for file in files}
    splits = build_splits_from_shared_files(annotations_by_file, registry.get_names(), context)
    annotations = (annotation for members in annotations_by_file.values() for annotation in members)
    return RawDataset(format, registry.finalize(annotations, splits), splits)
