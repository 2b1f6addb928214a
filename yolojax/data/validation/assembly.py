"""Conversion of a `RawDataset` to a `Dataset`, with the split-level and dataset-level checks."""

import itertools
import os
import unicodedata
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from yolojax.data.annotations import EXCLUDED, Annotation, RawDataset, Splits
from yolojax.data.dataset import Dataset
from yolojax.data.discovery.naming import SPLIT_NAMES
from yolojax.data.validation.problems import FATAL, IMAGE_SKIPPED, SPLIT_SKIPPED, Problem
from yolojax.data.validation.repair import INVALID_BOX_KINDS, build_record, get_declared_size
from yolojax.data.validation.verified_cache import VerifiedImages, get_file_version, load_verified_images
from yolojax.images import ImageError, ImageHeader, MissingDecoderError, read_header
from yolojax.structs import Record

LABELED_TWICE = "Images labelled twice"
UNLABELED_POLICIES = ("background", "skip")
MAX_UNLABELED_FRACTION = 0.25  # of the images in a split
MAX_INVALID_BOX_FRACTION = 0.25  # of all boxes


def assemble_dataset(
    raw_dataset: RawDataset, root: Path, problems: list[Problem], unlabeled: str | None = None
) -> Dataset:
    """Read the image headers, repair the boxes, and append every problem to `problems`."""
    splits = _deduplicate_images(_normalize_splits(raw_dataset.splits, root, problems), root, problems)
    for split in list(splits):
        if split == "test" and not unlabeled and all(annotation.file is None for annotation in splits[split]):
            message = f"the {len(splits.pop(split)):,} images of the test split have no label files."
            problems.append(Problem(root, None, message, SPLIT_SKIPPED))
        elif not (annotations := _apply_unlabeled_policy(split, splits[split], unlabeled, root, problems)):
            del splits[split]
        else:
            splits[split] = annotations
    all_annotations = [annotation for annotations in splits.values() for annotation in annotations]
    problems.extend(annotation.error for annotation in all_annotations if annotation.error)
    _report_unused_geometry(all_annotations, problems)
    has_images = any(annotation.read_bytes or annotation.image.is_file() for annotation in all_annotations)
    if all_annotations and not has_images:
        problem = Problem(
            root, None, "none of the labelled images was found. Set `images` to their directory."
        )
        if all(map(get_declared_size, all_annotations)):  # sufficient for statistics and as ground truth
            problem = problem._replace(kind="Labels without images")
        problems.append(problem)
    verified_images = load_verified_images(root)
    records_by_split = {
        split: _build_records(annotations, has_images, verified_images, problems)
        for split, annotations in splits.items()
    }
    has_records = records_by_split.get("train", any(records_by_split.values()))
    if splits and not has_records and not any(problem.fatal for problem in problems):
        first_problem = next(problem for problem in problems if problem.kind == IMAGE_SKIPPED)
        problems.append(
            Problem(root, None, f"every image of a split was skipped. The first is {first_problem}")
        )
    _check_boxes(sum(len(annotation.boxes) for annotation in all_annotations), root, problems)
    _check_class_names(raw_dataset.classes, root, problems)
    return Dataset(
        {split: records for split, records in records_by_split.items() if records},
        tuple(raw_dataset.classes),
        raw_dataset.format,
        root,
        unsplit=list(splits) == ["train"],
        category_ids=raw_dataset.category_ids,
        problems=tuple(problems),
        split_sources={
            split: _count_split_sources(splits[split], records)
            for split, records in records_by_split.items()
            if records
        },
    )


def _count_split_sources(annotations: Sequence[Annotation], records: Sequence[Record]) -> dict[str, int]:
    sources = {str(annotation.image): annotation.split_source or "as published" for annotation in annotations}
    return dict(Counter(sources[str(record.path)] for record in records))


def _normalize_splits(splits: Splits, root: Path, problems: list[Problem]) -> dict[str, list[Annotation]]:
    """Add unassigned images to train, and sort each split by image path.

    If train and another split both exist, unassigned images are skipped, since they may be duplicates.
    """
    train, unassigned, excluded = (splits.get(key, []) for key in ("train", None, EXCLUDED))
    if train and ("val" in splits or "test" in splits):
        unassigned, excluded = [], excluded + unassigned
    for (directory, source), count in Counter((a.image.parent, a.split_source) for a in excluded).items():
        message = f"{count:,} images are {source}, and were skipped. `splits` can assign them."
        problems.append(Problem(directory, None, message, "Images in no split"))
    splits = {**splits, "train": train + unassigned}
    return {
        split: sorted(splits[split], key=lambda annotation: str(annotation.image))
        for split in SPLIT_NAMES
        if splits.get(split)
    }


def _deduplicate_images(
    splits: dict[str, list[Annotation]], root: Path, problems: list[Problem]
) -> dict[str, list[Annotation]]:
    """Keep each image path once: in the later of two splits, unless that would empty the earlier one."""
    unique_splits: dict[str, dict[str, Annotation]] = {}  # split -> image path -> annotation
    for split, annotations in splits.items():
        annotation_by_path = unique_splits[split] = {}
        for annotation in annotations:
            existing = annotation_by_path.setdefault(str(annotation.image), annotation)
            if existing is not annotation and existing.boxes != annotation.boxes:
                message = (
                    f"{annotation.image.name} is labelled twice. The labels in {existing.file} are used."
                )
                problems.append(Problem(annotation.file or root, None, message, LABELED_TWICE))
    for earlier, later in itertools.combinations(unique_splits, 2):
        if overlap := unique_splits[earlier].keys() & unique_splits[later].keys():
            pruned_split = later if len(overlap) == len(unique_splits[earlier]) else earlier
            for path in overlap:
                del unique_splits[pruned_split][path]
            message = (
                f"{len(overlap):,} images, such as {min(overlap)}, are listed in both {earlier} and {later}. "
                f"They are excluded from {pruned_split}."
            )
            problems.append(Problem(root, None, message, "Splits that overlap"))
    return {split: list(annotations.values()) for split, annotations in unique_splits.items() if annotations}


def _apply_unlabeled_policy(
    split: str, annotations: list[Annotation], policy: str | None, root: Path, problems: list[Problem]
) -> list[Annotation]:
    """Report each image without a label file. Without a `policy`, too many are a fatal problem."""
    unlabeled = [annotation for annotation in annotations if annotation.file is None]
    has_labels = len(unlabeled) < len(annotations)
    unexpected = [annotation for annotation in unlabeled if not (annotation.is_listed and has_labels)]
    if not policy and len(unexpected) > max(1, MAX_UNLABELED_FRACTION * len(annotations)):
        message = (
            f"{len(unexpected):,} of the {len(annotations):,} {split} images, such as "
            f"{unexpected[0].image}, have no label file (the limit is {MAX_UNLABELED_FRACTION:.0%}). Pass "
            "`unlabeled=skip` if the dataset is partially labelled, or `unlabeled=background` if these "
            "images contain no objects."
        )
        problems.append(Problem(root, None, message))
    message = (
        f"the image has no label file, so it is {'skipped' if policy == 'skip' else 'treated as background'}."
    )
    problems.extend(Problem(item.image, None, message, "Images without a label file") for item in unlabeled)
    return [annotation for annotation in annotations if annotation.file] if policy == "skip" else annotations


def _report_unused_geometry(annotations: Sequence[Annotation], problems: list[Problem]) -> None:
    first_files: dict[str, Path] = {}
    counts = Counter[str]()
    for annotation in annotations:
        for kind in annotation.unused_geometry:
            first_files.setdefault(kind, annotation.file or annotation.image)
            counts[kind] += 1
    for kind, count in counts.items():
        message = f"{kind} are ignored: {count:,} in the dataset, the first in this file."
        problems.append(Problem(first_files[kind], None, message, "Shapes and attributes not used"))


def _build_records(
    annotations: Sequence[Annotation],
    has_images: bool,
    verified_images: VerifiedImages,
    problems: list[Problem],
) -> tuple[Record, ...]:
    records = []
    for annotation in annotations:
        version = annotation.version if annotation.read_bytes else get_file_version(annotation.image)
        verified = verified_images.get(os.fsencode(annotation.image))
        image_fields: dict[str, Any] = {"version": version}
        if verified and verified.version == version:
            header = verified.header
            image_fields |= {"digest": verified.digest, "thumbnail": verified.thumbnail}
        elif has_images:
            try:
                header = read_header(annotation.image, annotation.read_bytes)
            except ImageError as error:
                kind = FATAL if isinstance(error, MissingDecoderError) else IMAGE_SKIPPED
                problems.append(Problem(error.path, None, error.cause, kind))
                continue
        elif size := get_declared_size(annotation):
            header = ImageHeader(*size)
        else:
            continue
        if record := build_record(annotation, header, problems, **image_fields):
            records.append(record)
    return tuple(records)


def _check_boxes(box_count: int, root: Path, problems: list[Problem]) -> None:
    """Report a fatal problem if there are no boxes, or if the invalid fraction suggests wrong units."""
    box_problems = [problem for problem in problems if problem.kind in INVALID_BOX_KINDS]
    invalid_count = len(box_problems)
    if not box_count and not any(problem.fatal for problem in problems):
        problems.append(
            Problem(root, None, "no labels were found: no image has a box. Export the labels again.")
        )
    elif invalid_count > max(10, MAX_INVALID_BOX_FRACTION * box_count) or 0 < invalid_count == box_count:
        message = (
            f"{invalid_count:,} of the {box_count:,} boxes have no area or are mostly outside their image, "
            f"such as {box_problems[0]} Check the units: VOC has corners in pixels; COCO has left, top, "
            "width and height in pixels; YOLO has centre and size normalised to [0, 1]."
        )
        problems.append(Problem(root, None, message))


def _check_class_names(classes: Sequence[str], root: Path, problems: list[Problem]) -> None:
    index_by_folded_name: dict[str, int] = {}
    for index, name in enumerate(classes):
        if not name or any(unicodedata.category(character) == "Cc" for character in name):
            message = f"the class name {name!r} is empty or contains a control character. Rename it."
            problems.append(Problem(root, None, message))
        elif (first_index := index_by_folded_name.setdefault(name.casefold(), index)) != index:
            message = (
                f"{classes[first_index]!r} and {name!r} are read as two classes. Merge them if they are one."
            )
            problems.append(Problem(root, None, message, "Class names that are equal ignoring case"))
