"""The choice between the label formats of a directory that has several."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np

from yolojax.data.annotations import RawDataset
from yolojax.data.dataset import Dataset
from yolojax.data.discovery.context import ReadContext
from yolojax.data.discovery.directory_tree import DirectoryTree
from yolojax.data.formats.registry import FORMATS, detect_file_format, find_label_files
from yolojax.data.formats.yolo import read_yolo
from yolojax.data.formats.yolo_description import DESCRIPTION_SUFFIXES, find_descriptions, select_description
from yolojax.data.validation.problems import FatalProblemError
from yolojax.structs import Record

MAX_CORNER_ERROR_PIXELS = 2.5  # between two conversions of one box: VOC's offset, and rounding


class Candidate(NamedTuple):
    """One way to read a dataset."""

    format: str
    file: Path  # the label or description file nearest to the root
    read: Callable[[ReadContext], RawDataset]


def find_candidates(
    path: Path, tree: DirectoryTree, format: str | None
) -> tuple[list[Candidate], dict[Path, str]]:
    """Return the ways to read `path` in order of preference, and the format of each label file under it."""
    if path.suffix.lower() in DESCRIPTION_SUFFIXES and path.is_file():
        return _list_candidates({}, [path]), {}
    if path.is_file():
        name = format or detect_file_format(path) or ("coco" if path.suffix.lower() == ".json" else None)
        return _list_candidates({name: [path]} if name and name != "yolo" else {}, []), {}
    label_files = find_label_files(tree)
    format_by_file = {file: name for name, files in label_files.items() for file in files}
    descriptions = find_descriptions(tree) if format in (None, "yolo") else []
    if descriptions and descriptions[0].parent == tree.root:
        return _list_candidates({}, descriptions), format_by_file
    if format:
        suffixes = [FORMATS[format].suffix]
        files = label_files.get(format) or [
            directory / name
            for directory in tree.walk_directories()
            for name in tree.list_files(directory, suffixes)
        ]
        if not files:
            raise FatalProblemError(
                path, None, f"no {format} labels were found: there is no {suffixes[0]} file."
            )
        label_files = {format: files}
    # YOLO's reader finds label files by their stems, and so reports why unrecognised ones are invalid.
    return _list_candidates(label_files, descriptions) or _list_candidates(
        {"yolo": [path]}, []
    ), format_by_file


def _list_candidates(
    label_files: Mapping[str, Sequence[Path]], descriptions: Sequence[Path]
) -> list[Candidate]:
    """Return the candidates in order of preference.

    First come VOC, COCO and a YOLO description, the nearest to the root first, and at equal depth VOC, which
    has `difficult` flags. Then come YOLO label files alone, and then the other formats.
    """
    candidates = {
        name: Candidate(name, files[0], partial(FORMATS[name].read, files))
        for name, files in label_files.items()
    }
    if descriptions:
        candidates["yolo"] = Candidate(
            "yolo", descriptions[0], lambda context: read_yolo(select_description(descriptions), context)
        )

    def compute_priority(candidate: Candidate) -> tuple[int, int, int]:
        rank = {"voc": 0, "coco": 1, "yolo": 2}.get(candidate.format, 3)
        tier = 0 if rank < 2 or (rank == 2 and descriptions) else rank
        return tier, len(candidate.file.parts), rank

    return sorted(candidates.values(), key=compute_priority)


def find_contradictions(dataset: Dataset, other: Dataset) -> list[Path]:
    """Return the images to which both datasets give boxes, but different ones."""
    other_records = {
        record.path: record for records in other.values() for record in records if len(record.boxes)
    }
    return [
        record.path
        for records in dataset.values()
        for record in records
        if len(record.boxes)
        and record.path in other_records
        and not (
            _is_covered(record, other_records[record.path])
            and _is_covered(other_records[record.path], record)
        )
    ]


def _is_covered(record: Record, other: Record) -> bool:
    """Return whether `other` has each box of `record`. Converters may drop difficult and crowd boxes."""
    return all(
        np.abs(other.boxes - box).max(axis=1).min() <= MAX_CORNER_ERROR_PIXELS
        for box in record.boxes[~(record.difficult | record.crowd)]
    )
