"""YOLO datasets in the Ultralytics, Roboflow and Darknet layouts, with or without a description file."""

import logging
from collections import Counter
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

from yolojax.data.annotations import Annotation, RawDataset, Splits, add_to_split
from yolojax.data.discovery.context import ReadContext
from yolojax.data.discovery.directory_tree import DirectoryTree
from yolojax.data.discovery.explicit_splits import describe_explicit_split
from yolojax.data.discovery.files import MAX_SPLIT_FILE_BYTES, read_lines
from yolojax.data.discovery.index import FileIndex
from yolojax.data.discovery.layout import build_splits
from yolojax.data.discovery.naming import get_stem, parse_path_parts
from yolojax.data.discovery.path_resolution import PathResolver
from yolojax.data.discovery.split_lists import is_split_list
from yolojax.data.formats.class_names import MAX_CLASSES, check_class_lists, find_class_list, is_class_list
from yolojax.data.formats.yolo_description import Description, read_description
from yolojax.data.formats.yolo_labels import read_labels
from yolojax.data.formats.yolo_splits import resolve_split_sources
from yolojax.data.validation.problems import SPLIT_SKIPPED, FatalProblemError, Problem
from yolojax.images import IMAGE_SUFFIXES

log = logging.getLogger(__name__)

_LABEL_SUFFIXES = frozenset({".txt"})


def read_yolo(description_file: Path | None, context: ReadContext) -> RawDataset:
    """Read the dataset of `description_file` or, if it is None, the label files under the root."""
    tree, resolver = context.tree, PathResolver(context)
    description = (
        read_description(description_file, resolver) if description_file else Description(tree.root, None, {})
    )
    class_list = (description.file, description.classes) if description.classes else find_class_list(context)
    classes = class_list[1] if class_list else []
    read_annotation = partial(
        read_labels, class_count=len(classes) or MAX_CLASSES, has_keypoints=description.has_keypoints
    )
    if description.split_paths:
        splits = _read_declared_splits(description, resolver, read_annotation)
    else:
        annotations = [
            read_annotation(directory / name, Path(f"{get_stem(name)}.jpg"))
            for directory, names in _find_label_directories(tree, context.get_image_index())
            for name in names
        ]
        splits = build_splits(annotations, classes, context) if annotations else {}
    if class_list:
        check_class_lists(*class_list, splits, context)
    else:
        labels = (
            box.label for members in splits.values() for annotation in members for box in annotation.boxes
        )
        if classes := [str(label) for label in range(max(labels, default=-1) + 1)]:
            log.info("%s has no data.yaml, classes.txt or .names file: using class ids as names.", tree.root)
    return RawDataset("yolo", classes, splits)


def _read_declared_splits(
    description: Description, resolver: PathResolver, read_annotation: Callable[[Path, Path], Annotation]
) -> Splits:
    context = resolver.context
    splits: Splits = {}
    for split, sources in (context.explicit_splits or resolve_split_sources(description, resolver)).items():
        images_by_source = {source: _list_images(source, resolver) for source in sources}
        all_images = [image for images in images_by_source.values() for image in images]
        label_files = dict(zip(all_images, _find_label_files(all_images, context), strict=True))
        for source, images in images_by_source.items():
            is_list = source.is_file()
            annotations = [
                read_annotation(file, image)
                if (file := label_files[image])
                else Annotation(None, image, [], is_listed=is_list)
                for image in images
            ]
            reason = f"from {context.format_path(source)}, by {description.file.name}"
            add_to_split(
                splits,
                split,
                annotations,
                describe_explicit_split(source, context) if context.explicit_splits else reason,
            )
            if not images:
                context.problems.append(
                    Problem(source, None, f"this {split} path has no images.", SPLIT_SKIPPED)
                )
        for file, image_count in Counter(filter(None, label_files.values())).items():
            if image_count > 1:
                message = f"{image_count} images have its stem, and all were given its boxes. Rename them."
                context.problems.append(Problem(file, None, message, "Label files shared by images"))
    return splits


def _list_label_names(tree: DirectoryTree, directory: Path) -> list[str]:
    return [
        name
        for name in tree.list_files(directory, _LABEL_SUFFIXES)
        if not (is_split_list(name) or is_class_list(name) or name.lower().startswith(("readme", "licen")))
    ]


def _find_label_directories(tree: DirectoryTree, image_index: FileIndex) -> Iterator[tuple[Path, list[str]]]:
    """Yield (directory, label file names) wherever a text file has the stem of an image."""
    for directory in tree.walk_directories():
        names = _list_label_names(tree, directory)
        if any(get_stem(name) in image_index.stems for name in names):
            yield directory, names


def _list_images(source: Path, resolver: PathResolver) -> list[Path]:
    """Return the images of `source`, a directory or a list file. A missing image keeps its declared path."""
    context, tree = resolver.context, resolver.context.tree
    context.used_files.add(source)
    if source.is_dir():
        images = [
            directory / name
            for directory in tree.walk_directories(source)
            for name in tree.list_files(directory, IMAGE_SUFFIXES)
        ]
        if images or not (label_names := _list_label_names(tree, source)):
            return images
        declared_paths = [f"{get_stem(name)}.jpg" for name in label_names]  # `source` has only labels
    else:
        declared_paths = [
            line for _, line in read_lines(source, MAX_SPLIT_FILE_BYTES) if not line.startswith("#")
        ]
    resolved = resolver.resolve_paths(declared_paths, source)
    if unresolved := [path for path, image in resolved.items() if not image]:
        matches = context.get_image_index().find_files(
            source.parent, tree.get_relative_parts(source), unresolved
        )
        resolved.update(zip(unresolved, matches, strict=True))
        if example := next((path for path in unresolved if resolved[path]), None):
            log.info("%s: reading %s as %s", source.name, example, resolved[example])
    if declared_paths and not any(resolved.values()):
        message = (
            f"none of its images, such as {declared_paths[0]}, was found. Set `images` to their directory."
        )
        raise FatalProblemError(source, None, message)
    return [resolved[path] or source.parent.joinpath(*parse_path_parts(path)) for path in declared_paths]


def _find_label_files(images: list[Path], context: ReadContext) -> list[Path | None]:
    """Return each image's label file: from the parallel labels directory, the image's own, or by stem."""
    tree, problems = context.tree, context.problems
    stems = [get_stem(image.name) for image in images]
    indices_by_directory: dict[Path, list[int]] = {}
    for index, image in enumerate(images):
        indices_by_directory.setdefault(image.parent, []).append(index)
    label_files: list[Path | None] = [None] * len(images)
    for directory, indices in indices_by_directory.items():
        for label_directory in (
            *_find_parallel_label_directories(directory, tree),
            directory,
            directory / "labels",
        ):
            name_by_stem = {
                get_stem(name): name for name in tree.list_files(label_directory, _LABEL_SUFFIXES)
            }
            if matched_indices := [index for index in indices if stems[index] in name_by_stem]:
                for index in matched_indices:
                    label_files[index] = label_directory / name_by_stem[stems[index]]
                problems.extend(_find_unmatched_labels(label_directory, directory, tree))
                break
    if not any(label_files):
        label_index = FileIndex(tree, _LABEL_SUFFIXES)
        for directory, indices in indices_by_directory.items():
            image_names = [images[index].name for index in indices]
            files = label_index.find_files(directory, tree.get_relative_parts(directory), image_names)
            for index, file in zip(indices, files, strict=True):
                label_files[index] = file
    return label_files


def _find_parallel_label_directories(image_directory: Path, tree: DirectoryTree) -> Iterator[Path]:
    """Yield `image_directory` with its last images or JPEGImages component replaced by labels."""
    for ancestor in (image_directory, *image_directory.parents):
        if ancestor.name.lower() in ("images", "jpegimages"):
            for name in tree.get_listing(ancestor.parent).directories:
                if name.lower() == "labels":
                    yield ancestor.parent / name / image_directory.relative_to(ancestor)
            return


def _find_unmatched_labels(
    label_directory: Path, image_directory: Path, tree: DirectoryTree
) -> Iterator[Problem]:
    image_stems = set(map(get_stem, tree.list_files(image_directory, IMAGE_SUFFIXES)))
    for name in _list_label_names(tree, label_directory) if image_stems else ():
        if get_stem(name) not in image_stems:
            message = f"{image_directory} has no image with this stem in a supported format."
            yield Problem(label_directory / name, None, message, "Label files without an image")
