"""YOLO description files (data.yaml and Darknet's .data)."""

import itertools
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import yaml

from yolojax.data.discovery.directory_tree import DirectoryTree
from yolojax.data.discovery.files import read_lines, read_prefix, read_text
from yolojax.data.discovery.naming import SPLIT_ALIASES
from yolojax.data.discovery.path_resolution import PathResolver
from yolojax.data.formats.class_names import (
    MAX_CLASSES,
    find_class_list,
    normalize_class_name,
    read_class_list,
)
from yolojax.data.validation.problems import FatalProblemError

DESCRIPTION_SUFFIXES = frozenset({".data", ".yaml", ".yml"})
DEFAULT_DESCRIPTION_NAMES = ("data.yaml", "dataset.yaml")


class Description(NamedTuple):
    """The contents of a description file."""

    file: Path
    classes: list[str] | None
    split_paths: dict[str, list[str]]  # split -> unresolved paths of directories or list files
    has_keypoints: bool = False  # label rows have keypoint columns after the box


def is_description(file: Path) -> bool:
    """Return whether the .yaml or .data `file` describes a dataset rather than a model or a run."""
    keys = set(re.findall(rb"\b(names|nc|classes|train)[\"']?\s*[:=]", read_prefix(file)))
    return (
        file.name.lower() in DEFAULT_DESCRIPTION_NAMES
        or b"names" in keys
        or (b"train" in keys and len(keys) > 1)
    )


def find_descriptions(tree: DirectoryTree) -> list[Path]:
    """Return the description files that are nearest to `tree.root`."""
    for _, directories in itertools.groupby(tree.walk_directories(), key=lambda path: len(path.parts)):
        files = [path / name for path in directories for name in tree.list_files(path, DESCRIPTION_SUFFIXES)]
        if descriptions := list(filter(is_description, files)):
            return descriptions
    return []


def select_description(files: Sequence[Path]) -> Path:
    """Return the only file with a default name, or else the only file."""
    candidates = [file for file in files if file.name.lower() in DEFAULT_DESCRIPTION_NAMES] or files
    if len(candidates) > 1:
        message = f"{candidates[1]} also describes a dataset. Pass the path of one description file."
        raise FatalProblemError(candidates[0], None, message)
    return candidates[0]


def read_description(file: Path, resolver: PathResolver) -> Description:
    """Read a data.yaml or a Darknet .data file."""
    resolver.context.used_files.add(file)
    fields = _read_darknet_data(file) if file.suffix.lower() == ".data" else _read_yaml(file)
    fields = {key.lower(): value for key, value in fields.items() if value not in ("", "null", "None", "~")}
    base_paths = _parse_paths(fields.get("path", []), file, "path")
    split_paths: dict[str, list[str]] = {}
    for key, value in fields.items():
        for path in _parse_paths(value, file, key) if key in SPLIT_ALIASES else ():
            is_relative_to_base = base_paths and not re.match(r"[/\\~]|\w:", path)
            split_paths.setdefault(SPLIT_ALIASES[key], []).append(
                f"{base_paths[0]}/{path}" if is_relative_to_base else path
            )
    return Description(file, _parse_classes(fields, file, resolver), split_paths, "kpt_shape" in fields)


def _read_yaml(file: Path) -> dict[str, Any]:
    try:  # BaseLoader constructs no objects, and keeps names such as `no` and `010` as strings
        fields = yaml.load(read_text(file), yaml.BaseLoader)
    except (yaml.YAMLError, RecursionError) as error:
        mark, cause = getattr(error, "problem_mark", None), getattr(error, "problem", None) or error
        hint = "Indent with spaces, and put Windows paths in single quotes."
        raise FatalProblemError(
            file, mark and mark.line + 1, f"the YAML is malformed: {cause}. {hint}"
        ) from None
    if not isinstance(fields, dict):
        message = 'expected the keys "train", "val" and "names", each followed by a colon and a space.'
        raise FatalProblemError(file, None, message)
    return fields


def _read_darknet_data(file: Path) -> dict[str, str]:
    fields = {}
    for line_number, line in read_lines(file):
        if not line.startswith(("#", ";")):
            key, separator, value = line.partition("=")
            if not separator:
                raise FatalProblemError(file, line_number, f'expected "key = value", got {line[:80]!r}.')
            fields[key.strip()] = value.partition(" #")[0].strip().strip("\"'")
    return fields


def _parse_paths(value: Any, file: Path, key: str) -> list[str]:
    paths = value if isinstance(value, list) else [value]
    if not all(isinstance(path, str) and path.isprintable() for path in paths):
        message = f'"{key}" must be a path or a list of paths. Put Windows paths in single quotes.'
        raise FatalProblemError(file, None, message)
    return paths


def _parse_classes(fields: dict[str, Any], file: Path, resolver: PathResolver) -> list[str] | None:
    names, count = fields.get("names"), fields.get("nc", fields.get("classes"))
    if names is None and isinstance(count, list | dict):
        names, count = count, None
    if isinstance(names, str):
        class_list_file = resolver.resolve_paths([names], file)[names]
        if not class_list_file:
            message = (
                f'"names" is {names!r}, which is neither an existing file nor a list such as [cat, dog].'
            )
            raise FatalProblemError(file, None, message)
        names = read_class_list(class_list_file, resolver.context)
    elif isinstance(names, dict):
        expected_ids = [str(index) for index in range(len(names))]
        if set(names) != set(expected_ids):
            message = f'"names" has the ids {", ".join(list(names)[:20])}. Use consecutive class ids from 0.'
            raise FatalProblemError(file, None, message)
        names = [names[class_id] for class_id in expected_ids]
    if names is not None and not (names and all(isinstance(name, str) and name.strip() for name in names)):
        raise FatalProblemError(file, None, '"names" must list the class names, such as [cat, dog].')
    names = names and list(map(normalize_class_name, names))
    if count is None:
        return names
    if not (
        isinstance(count, str) and re.fullmatch(r"\d{1,9}(\.0*)?", count) and 0 < float(count) <= MAX_CLASSES
    ):
        raise FatalProblemError(file, None, f"the class count must be an integer from 1 to {MAX_CLASSES:,}.")
    if names and len(names) != float(count):
        message = f"it declares {count} classes, but there are {len(names)} names. Correct one of them."
        raise FatalProblemError(file, None, message)
    if names or (class_list := find_class_list(resolver.context, file.parent)) is None:
        return names or [str(index) for index in range(int(float(count)))]
    return class_list[1]
