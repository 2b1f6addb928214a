"""The pairing of labels with images, and the choice of a method to assign their splits."""

from collections.abc import Collection, Mapping, Sequence
from pathlib import Path

from yolojax.data.annotations import Annotation, Splits
from yolojax.data.discovery.context import ReadContext
from yolojax.data.discovery.directory_tree import DirectoryTree
from yolojax.data.discovery.explicit_splits import assign_explicit_splits
from yolojax.data.discovery.index import FileIndex
from yolojax.data.discovery.naming import compute_directory_key, get_stem, infer_split, parse_path_parts
from yolojax.data.discovery.split_lists import assign_splits_by_lists, find_split_lists
from yolojax.data.discovery.split_names import AnnotationGroup, assign_splits_by_name
from yolojax.data.validation.problems import FatalProblemError, Problem


def build_splits(
    annotations: Sequence[Annotation], class_names: Collection[str], context: ReadContext
) -> Splits:
    """Pair label files with the images of the same stem, add unlabelled images, and assign splits."""
    tree, image_index = context.tree, context.get_image_index()
    groups = _pair_with_images(annotations, context)
    if context.explicit_splits:
        return assign_explicit_splits([item for members in groups.values() for item in members], context)
    groups_by_lists: dict[tuple[tuple[Path, ...], ...], list[AnnotationGroup]] = {}
    for (label_directory, image_directory), members in groups.items():
        parts = tree.get_relative_parts(label_directory)
        if image_directory in image_index.file_names:
            parts = (*image_index.tree.get_relative_parts(image_directory), *parts)
        candidate_lists = () if infer_split(parts) else tuple(find_split_lists(tree, label_directory))
        groups_by_lists.setdefault(candidate_lists, []).append(AnnotationGroup(parts, members))
    partial_splits, unlisted_groups = [], []
    for candidate_lists, list_groups in groups_by_lists.items():
        members = [annotation for group in list_groups for annotation in group.annotations]
        results = (assign_splits_by_lists(lists, members, context) for lists in candidate_lists)
        if result := next(filter(None, results), None):
            partial_splits.append(result)
        else:
            unlisted_groups += list_groups
    splits: Splits = {}
    for partial in (*partial_splits, assign_splits_by_name(unlisted_groups, class_names, context)):
        for split, members in partial.items():
            splits.setdefault(split, []).extend(members)
    return splits


def build_splits_from_shared_files(
    annotations_by_file: Mapping[Path, list[Annotation]], class_names: Collection[str], context: ReadContext
) -> Splits:
    """Resolve the image paths that each label file declares, and assign splits."""
    tree, image_index = context.tree, context.get_image_index()
    context.used_files.update(annotations_by_file)
    groups = []
    for file, annotations in annotations_by_file.items():
        parts = tree.get_relative_parts(file.parent)
        if file.parent == tree.root and len(annotations_by_file) == 1:
            parts = (tree.root.name,)  # Roboflow has the split only in the directory name
        if len(annotations) != 1 or get_stem(annotations[0].image.name) != get_stem(file.name):
            parts = (*parts, file.stem)
        declared_paths = [str(annotation.image) for annotation in annotations]
        if invalid_path := next((path for path in declared_paths if "\0" in path), None):
            raise FatalProblemError(file, None, f"the image path {invalid_path!r} contains a NUL character.")
        images = image_index.find_files(file.parent, parts, declared_paths)
        members_by_location: dict[tuple[Path | None, str], list[Annotation]] = {}
        for annotation, declared_path, image in zip(annotations, declared_paths, images, strict=True):
            annotation.image = image or file.parent.joinpath(*parse_path_parts(declared_path))
            if image or not annotation.is_optional:
                members_by_location.setdefault((image and image.parent, annotation.subset), []).append(
                    annotation
                )
        has_several_directories = len({directory for directory, _ in members_by_location} - {None}) > 1
        for (directory, subset), members in members_by_location.items():
            image_parts = (
                image_index.tree.get_relative_parts(directory)
                if directory and has_several_directories
                else ()
            )
            groups.append(AnnotationGroup((*image_parts, *parts, subset), members))
    if context.explicit_splits:
        return assign_explicit_splits([item for group in groups for item in group.annotations], context)
    return assign_splits_by_name(groups, class_names, context)


def _pair_with_images(
    all_annotations: Sequence[Annotation], context: ReadContext
) -> dict[tuple[Path, Path], list[Annotation]]:
    """Resolve each annotation's `image`, and group the annotations by (label directory, image directory)."""
    tree, image_index = context.tree, context.get_image_index()
    annotations_by_directory: dict[Path, list[Annotation]] = {}
    for annotation in all_annotations:
        assert annotation.file
        annotations_by_directory.setdefault(annotation.file.parent, []).append(annotation)
    groups: dict[tuple[Path, Path], list[Annotation]] = {}
    labeled_stems: dict[Path, set[str]] = {}  # by image directory
    for label_directory in sorted(
        annotations_by_directory,
        key=lambda path: (len(path.parts), compute_directory_key(tree.get_relative_parts(path))),
    ):
        annotations = annotations_by_directory[label_directory]
        images = _find_images(annotations, label_directory, tree, image_index)
        if any(images) and all(
            get_stem(image.name) in labeled_stems.get(image.parent, ()) for image in images if image
        ):
            message = (
                f"another directory labels the same images as its {len(annotations):,} files. "
                "To use this one, open it directly with `images`."
            )
            context.problems.append(Problem(label_directory, None, message, "Label directories skipped"))
            context.used_files.update(annotation.file for annotation in annotations if annotation.file)
            continue
        has_images = any(images)
        for annotation, image in zip(annotations, images, strict=True):
            if annotation.error and has_images and not image:  # not a label file, so reported as unused
                continue
            annotation.image = image or label_directory / _derive_image_name(annotation)
            groups.setdefault((label_directory, annotation.image.parent), []).append(annotation)
            if image:
                annotation.read_bytes = None  # a file takes precedence over an embedded image
                labeled_stems.setdefault(image.parent, set()).add(get_stem(image.name))
    for (_, image_directory), annotations in groups.items():
        if stems := labeled_stems.pop(image_directory, None):
            annotations.extend(
                Annotation(None, image_directory / names[0], [])
                for stem, names in image_index.file_names[image_directory].items()
                if stem not in stems
            )
    return groups


def _find_images(
    annotations: Sequence[Annotation], label_directory: Path, tree: DirectoryTree, image_index: FileIndex
) -> list[Path | None]:
    """Look up each image by its label file's stem, then by its declared name, which is often outdated."""
    parts = tree.get_relative_parts(label_directory)
    stem_matches = image_index.find_files(label_directory, parts, list(map(_derive_image_name, annotations)))
    if all(stem_matches):
        return stem_matches
    declared_names = [annotation.image.name for annotation in annotations]
    declared_matches = image_index.find_files(label_directory, parts, declared_names)
    paired_images = set(stem_matches)
    return [
        stem_match or (None if declared_match in paired_images else declared_match)
        for stem_match, declared_match in zip(stem_matches, declared_matches, strict=True)
    ]


def _derive_image_name(annotation: Annotation) -> str:
    """Return the label file's stem with the suffix of the declared image name."""
    assert annotation.file
    name = annotation.image.name
    suffix = name[len(get_stem(name)) :] if name.isascii() else annotation.image.suffix
    return get_stem(annotation.file.name) + suffix
