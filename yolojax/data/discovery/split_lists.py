"""Splits from files that list their images, such as VOC's ImageSets/Main/train.txt."""

from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path

from yolojax.data.annotations import EXCLUDED, Annotation, Splits, add_to_split
from yolojax.data.discovery.context import ReadContext
from yolojax.data.discovery.directory_tree import DirectoryTree
from yolojax.data.discovery.files import MAX_SPLIT_FILE_BYTES, read_lines
from yolojax.data.discovery.naming import SECONDARY_VAL_ALIASES, SPLIT_ALIASES, get_stem, parse_path_parts
from yolojax.data.validation.problems import SPLIT_SKIPPED, Problem


def is_split_list(name: str) -> bool:
    """Return whether the .txt file `name` is named after a split."""
    stem = name[: -len(".txt")].lower()
    return stem in SPLIT_ALIASES or stem in SECONDARY_VAL_ALIASES


def find_split_lists(tree: DirectoryTree, label_directory: Path) -> Iterator[tuple[Path, ...]]:
    """Yield the split lists of each directory at an ancestor of `label_directory`, the nearest first."""

    def list_subdirectories(parents: Iterable[Path], names: tuple[str, ...]) -> list[Path]:
        return [
            parent / name
            for parent in parents
            for name in tree.get_listing(parent).directories
            if name.lower() in names
        ]

    depth = len(tree.get_relative_parts(label_directory))
    for ancestor in (label_directory, *label_directory.parents[:depth]):
        image_set_directories = list_subdirectories([ancestor], ("imagesets", "splits"))
        main_directories = list_subdirectories(image_set_directories, ("main",))
        for directory in (*main_directories, *image_set_directories, ancestor):
            names = tree.list_files(directory, {".txt"})
            list_names = list(filter(is_split_list, names))
            if not list_names and directory != ancestor:  # VoTT writes only CLASS_train.txt and CLASS_val.txt
                list_names = [name for name in names if is_split_list(name.rpartition("_")[2])]
            if list_names:
                yield tuple(directory / name for name in list_names)


def assign_splits_by_lists(
    files: Iterable[Path], annotations: list[Annotation], context: ReadContext
) -> Splits:
    """Assign `annotations` to the splits that the list `files` are named after, if they list any."""
    annotations_by_stem = index_by_stem(annotations)
    aliases = {file: file.stem.rpartition("_")[2].lower() for file in files}
    has_val = any(SPLIT_ALIASES.get(alias) == "val" for alias in aliases.values())
    splits: Splits = {}
    trainval: dict[Path, list[Annotation]] = {}
    for file, alias in aliases.items():
        if has_val and alias in SECONDARY_VAL_ALIASES:
            continue
        members = read_split_list(file, annotations_by_stem, context)
        if not members:
            context.problems.append(Problem(file, None, "it lists no image of this dataset.", SPLIT_SKIPPED))
        elif alias == "trainval":
            trainval[file] = members
        else:
            add_to_split(splits, SPLIT_ALIASES.get(alias, "val"), members, describe_list(file, context))

    def filter_unassigned(candidates: list[Annotation]) -> list[Annotation]:
        return [annotation for annotation in candidates if not annotation.split_source]

    trainval_split = "val" if "train" in splits and "val" not in splits else "train"
    for file, members in trainval.items():
        add_to_split(splits, trainval_split, filter_unassigned(members), describe_list(file, context))
    if splits:  # an image with neither a label file nor a list entry is reported as unused
        unlisted = [annotation for annotation in filter_unassigned(annotations) if annotation.file]
        add_to_split(splits, EXCLUDED if "train" in splits else "train", unlisted, "in no list")
    return splits


def describe_list(file: Path, context: ReadContext) -> str:
    return f"listed in {context.format_path(file)}"


def index_by_stem(annotations: Iterable[Annotation]) -> dict[str, list[Annotation]]:
    """Return `annotations` by the stem of their image, and of their own label file if that differs."""
    annotations_by_stem: dict[str, list[Annotation]] = {}
    for annotation in annotations:
        for stem in {get_stem(path.name) for path in (annotation.file, annotation.image) if path}:
            annotations_by_stem.setdefault(stem, []).append(annotation)
    return annotations_by_stem


def read_split_list(
    file: Path, annotations_by_stem: Mapping[str, list[Annotation]], context: ReadContext
) -> list[Annotation]:
    """Return the annotations that `file` lists, by image id or by path."""
    context.used_files.add(file)
    members = []
    for line_number, line in read_lines(file, MAX_SPLIT_FILE_BYTES):
        *parent_parts, name = parse_path_parts(line) or [line]
        if get_stem(name) not in annotations_by_stem:  # a second column may be a flag or the label's path
            *parent_parts, name = parse_path_parts(line.split()[0]) or [line]
        matches = annotations_by_stem.get(get_stem(name), [])
        if len(matches) > 1 and parent_parts:
            matches = [match for match in matches if match.image.parent.name == parent_parts[-1]] or matches
        if not matches:
            message = f"{line!r} has neither an image nor a label file."
            context.problems.append(Problem(file, line_number, message, "Listed images that are missing"))
        members.extend(matches)
    return members
