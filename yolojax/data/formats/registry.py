"""The label formats, and the detection of their files."""

import itertools
import re
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import NamedTuple

from yolojax.data.annotations import RawDataset
from yolojax.data.discovery.context import ReadContext
from yolojax.data.discovery.directory_tree import DirectoryTree
from yolojax.data.discovery.files import read_prefix
from yolojax.data.formats.coco import is_coco, read_coco
from yolojax.data.formats.createml import parse_createml
from yolojax.data.formats.cvat import parse_cvat
from yolojax.data.formats.hugging_face import parse_hugging_face
from yolojax.data.formats.keras import parse_keras
from yolojax.data.formats.label_studio import parse_label_studio
from yolojax.data.formats.labelme import parse_labelme
from yolojax.data.formats.readers import read_files_per_image, read_shared_files
from yolojax.data.formats.tensorflow_csv import REQUIRED_COLUMNS, parse_tensorflow_csv
from yolojax.data.formats.voc import parse_voc
from yolojax.data.formats.yolo import read_yolo

SAMPLED_FILE_COUNT = 20  # of the .xml and of the .txt files in a directory


class Format(NamedTuple):
    suffix: str
    matches: Callable[[str, bytes], object]  # (file name, first bytes) -> whether the file has this format
    read: Callable[[Sequence[Path], ReadContext], RawDataset]
    has_file_per_image: bool = False


def _match_content(*patterns: bytes, name_pattern: str = "") -> Callable[[str, bytes], object]:
    """Return a predicate for content with all `patterns`. A match by name also detects a corrupt file."""
    compiled = [re.compile(pattern, re.IGNORECASE) for pattern in patterns]
    return lambda name, prefix: re.fullmatch(name_pattern, name) or all(p.search(prefix) for p in compiled)


_JSON_LIST = rb"\A[^\[{]*\["
# A file has the first format that matches it.
FORMATS = {
    "cvat": Format(
        ".xml",
        _match_content(rb"<annotations[\s>]", rb"<(meta|image|track)[\s>]"),
        partial(read_shared_files, "cvat", parse_cvat),
    ),
    "voc": Format(
        ".xml",
        _match_content(rb"<(\w+:)?(annotation|bndbox)[\s>]"),
        partial(read_files_per_image, "voc", parse_voc),
        has_file_per_image=True,
    ),
    "coco": Format(".json", is_coco, read_coco),
    "labelme": Format(
        ".json",
        _match_content(rb'"shapes"\s*:\s*\[|"imageData"', rb'"(points|imagePath|imageData)"'),
        partial(read_files_per_image, "labelme", parse_labelme),
        has_file_per_image=True,
    ),
    "label_studio": Format(
        ".json",
        _match_content(_JSON_LIST, rb'"(result|original_width|rectanglelabels|file_upload)"\s*:'),
        partial(read_shared_files, "label_studio", parse_label_studio),
    ),
    "createml": Format(
        ".json",
        _match_content(
            _JSON_LIST,
            rb'"image(filename)?"\s*:',
            rb'"coordinates"\s*:|"annotations?"\s*:\s*\[\s*\]',
            name_pattern=r".*\.createml\.json",
        ),
        partial(read_shared_files, "createml", parse_createml),
    ),
    "hugging_face": Format(
        ".jsonl",
        _match_content(rb'"file_name"', rb'"objects"'),
        partial(read_shared_files, "hugging_face", parse_hugging_face),
    ),
    "tensorflow_csv": Format(
        ".csv",
        _match_content(
            *(rb"(?s)\A.{0,1000}\b%b\b" % name.encode() for name in REQUIRED_COLUMNS),
            name_pattern=r"_annotations\.csv",
        ),
        partial(read_shared_files, "tensorflow_csv", parse_tensorflow_csv),
    ),
    "keras": Format(
        ".txt",
        _match_content(rb"\.[a-z]{3,4}\"?[ \t]+(-?[\d.]+,){4}\d+(\s|$)"),
        partial(read_shared_files, "keras", parse_keras),
    ),
    "yolo": Format(
        ".txt",
        _match_content(rb"(?m)^\W{0,9}\d+(\.0+)?([ \t,;\"]+-?[\d.][\d.,e-]*){4}"),
        lambda _, context: read_yolo(None, context),
        has_file_per_image=True,
    ),
}


def detect_file_format(file: Path, prefix: bytes | None = None) -> str | None:
    """Return the name of the format of `file`, whose first bytes are `prefix`, or None."""
    prefix = read_prefix(file) if prefix is None else prefix
    suffix = file.suffix.lower()
    return next(
        (
            name
            for name, format in FORMATS.items()
            if format.suffix == suffix and format.matches(file.name, prefix)
        ),
        None,
    )


def find_label_files(tree: DirectoryTree) -> dict[str, list[Path]]:
    """Return the label files under `tree.root` by format, nearest to the root first."""
    files_by_format: dict[str, list[Path]] = {}
    for directory in tree.walk_directories():
        for suffix in dict.fromkeys(format.suffix for format in FORMATS.values()):
            files = [directory / name for name in tree.list_files(directory, [suffix])]
            non_empty = ((file, prefix) for file in files if (prefix := read_prefix(file)).strip())
            sample = itertools.islice(non_empty, SAMPLED_FILE_COUNT if suffix in (".xml", ".txt") else None)
            detected = {file: name for file, prefix in sample if (name := detect_file_format(file, prefix))}
            # In a directory of per-image files, the unsampled, the empty and the corrupt ones are included.
            default = next((name for name in detected.values() if FORMATS[name].has_file_per_image), None)
            for file in files:
                if name := detected.get(file, default):
                    files_by_format.setdefault(name, []).append(file)
    return files_by_format
