"""Reporting of the images and label files that a reader did not use."""

import os
import re
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path

from yolojax.data.annotations import RawDataset
from yolojax.data.discovery.context import ReadContext
from yolojax.data.validation.problems import Problem
from yolojax.images import IMAGE_SUFFIXES

_LABEL_SUFFIXES = (".csv", ".data", ".json", ".jsonl", ".labels", ".names", ".txt", ".xml", ".yaml", ".yml")
_UNSUPPORTED_SUFFIXES = (".cr2", ".dcm", ".dng", ".exr", ".jp2", ".jxl", ".nef", ".psd", ".tga", ".zip")
_DOCUMENTATION_PATTERN = re.compile(r"readme.*|licen[cs]e.*|notes\.json", re.IGNORECASE)


def find_unused_files(
    raw_dataset: RawDataset, context: ReadContext, format_by_file: Mapping[Path, str], *, is_entire_tree: bool
) -> Iterator[Problem]:
    """Yield a problem for each directory and kind of file that is neither used nor already reported.

    Args:
        format_by_file: The format of each detected label file.
        is_entire_tree: Search all of `context.tree`, and not only the directories around the used files.
    """
    tree = context.tree
    annotations = [annotation for members in raw_dataset.splits.values() for annotation in members]
    data_names = _group_by_directory(path for a in annotations for path in (a.image, a.file) if path)
    other_names = _group_by_directory([*context.used_files, *(problem.file for problem in context.problems)])
    directories = list(map(Path, data_names))
    common_directory = (
        tree.root if is_entire_tree or not directories else Path(os.path.commonpath(directories))
    )
    if common_directory.is_relative_to(tree.root):
        directories = [*tree.walk_directories(common_directory), *directories]

    used_names: dict[str, set[str]] = {}  # a link and its target are one directory
    for directory_name, names in (*data_names.items(), *other_names.items()):
        used_names.setdefault(os.path.realpath(directory_name), set()).update(names)
    for real_path, directory in {os.path.realpath(path): path for path in directories}.items():
        unused_names = sorted(set(tree.get_listing(directory).files) - used_names.get(real_path, set()))
        names_by_reason: dict[tuple[str, str], list[str]] = {}
        for name in unused_names:
            if reason := _explain_unused(name, format_by_file.get(directory / name), raw_dataset.format):
                names_by_reason.setdefault(reason, []).append(name)
        for (kind, explanation), group in names_by_reason.items():
            subject = f"{len(group):,} files, such as {group[0]}" if len(group) > 1 else f"1 file, {group[0]}"
            yield Problem(directory, None, f"{subject}: {explanation}", kind)


def _group_by_directory(paths: Iterable[Path]) -> dict[str, set[str]]:
    names: dict[str, set[str]] = {}
    for path in paths:
        directory, _, name = str(path).rpartition(os.sep)  # several times faster than `Path.parent`
        names.setdefault(directory or os.sep, set()).add(name)
    return names


def _explain_unused(name: str, file_format: str | None, used_format: str) -> tuple[str, str] | None:
    """Return the problem's kind and explanation, or None if the file cannot be part of a dataset."""
    if name.lower().endswith(tuple(IMAGE_SUFFIXES)):
        return "Images not used", "no label file or split refers to it."
    if name.lower().endswith(_UNSUPPORTED_SUFFIXES):
        return "Images not used", "the file type is not supported. Convert or extract it."
    if not name.lower().endswith(_LABEL_SUFFIXES) or _DOCUMENTATION_PATTERN.fullmatch(name):
        return None
    if file_format and file_format != used_format:
        return "Label files not used", f"{used_format} labels were read. `format={file_format}` reads these."
    return "Label files not used", "it is not a label file, class list or split list of the images in use."
