"""Classification datasets with one directory per class. Each image gets one full-image box."""

from collections.abc import Callable
from pathlib import Path

from yolojax.data.annotations import Annotation, Box, RawDataset, Splits, add_to_split
from yolojax.data.discovery.context import ReadContext
from yolojax.data.discovery.naming import SPLIT_ALIASES
from yolojax.data.validation.problems import FatalProblemError, Problem
from yolojax.images import IMAGE_SUFFIXES


def create_class_annotation(
    image: Path, label: int, read_bytes: Callable[[], bytes] | None = None
) -> Annotation:
    """Return an annotation with one box of class `label` that covers `image`."""
    return Annotation(image, image, [Box(0, 0, 1, 1, label)], is_normalized=True, read_bytes=read_bytes)


def read_class_directories(context: ReadContext) -> RawDataset:
    """Read `CLASS/image.jpg` or `SPLIT/CLASS/image.jpg`. The classes are the sorted directory names."""
    tree, problems = context.tree, context.problems
    root = tree.root
    while (
        len(names := tree.get_listing(root).directories) == 1
        and tree.get_listing(root / names[0]).directories
    ):
        if names[0].lower() in SPLIT_ALIASES:
            break
        root /= names[0]  # the top-level directory of an extracted archive
    # A directory named train that contains images directly is a class, not a split.
    split_by_directory: dict[Path, str | None] = {
        root / name: SPLIT_ALIASES[name.lower()]
        for name in tree.get_listing(root).directories
        if name.lower() in SPLIT_ALIASES and not tree.list_files(root / name, IMAGE_SUFFIXES)
    }
    if split_by_directory:
        for name in tree.get_listing(root).directories:
            if root / name not in split_by_directory:
                message = "expected a train, val or test directory with one subdirectory per class."
                problems.append(Problem(root / name, None, message, "Directories skipped"))
    samples = [
        (split, class_name, directory / file_name)
        for split_directory, split in (split_by_directory or {root: None}).items()
        for class_name in tree.get_listing(split_directory).directories
        for directory in tree.walk_directories(split_directory / class_name)
        for file_name in tree.list_files(directory, IMAGE_SUFFIXES)
    ]
    classes = sorted({class_name for _, class_name, _ in samples})
    if len(classes) < 2:
        message = (
            "a classification dataset needs at least two classes, each a directory of images, "
            f"but this one has {len(classes)}."
        )
        raise FatalProblemError(tree.root, None, message)
    train_classes = {class_name for split, class_name, _ in samples if split in ("train", None)}
    if train_classes and (missing_classes := sorted(set(classes) - train_classes)):
        message = f"train has no images of {missing_classes[0]!r}. Use the same class names in every split."
        problems.append(Problem(tree.root, None, message))
    label_by_name = {name: label for label, name in enumerate(classes)}
    splits: Splits = {}
    for split, class_name, image in samples:
        annotation = create_class_annotation(image, label_by_name[class_name])
        add_to_split(
            splits, split, [annotation], "by the directory name" if split else "not assigned by any name"
        )
    return RawDataset("classification", classes, splits)
