"""`open_dataset`: from a path or a name to a validated `Dataset`."""

import dataclasses
import functools
import os
from collections.abc import Callable
from pathlib import Path

from yolojax.data import synthetic
from yolojax.data.annotations import RawDataset
from yolojax.data.dataset import Dataset
from yolojax.data.discovery.archive import extract_archive
from yolojax.data.discovery.context import ReadContext
from yolojax.data.discovery.directory_tree import DirectoryTree
from yolojax.data.discovery.explicit_splits import SplitsOption, parse_splits_option
from yolojax.data.discovery.index import FileIndex
from yolojax.data.discovery.unused_files import find_unused_files
from yolojax.data.formats.classification import read_class_directories
from yolojax.data.formats.registry import FORMATS
from yolojax.data.formats.selection import Candidate, find_candidates, find_contradictions
from yolojax.data.formats.yolo_description import DESCRIPTION_SUFFIXES
from yolojax.data.validation.assembly import LABELED_TWICE, UNLABELED_POLICIES, assemble_dataset
from yolojax.data.validation.problems import FatalProblemError, Problem, report_problems
from yolojax.errors import UserError

_SOURCE_HINT = "Pass a directory, a .zip, a data.yaml, a label file or a name such as tfds:voc/2007."


def open_dataset(
    source: str | Path,
    *,
    images: str | Path | None = None,
    format: str | None = None,
    splits: SplitsOption | None = None,
    unlabeled: str | None = None,
    classification: bool = False,
    strict: bool = True,
) -> Dataset:
    """Read a dataset's labels and image headers, without decoding pixels or modifying its files.

    Args:
        source: A directory, a .zip, a data.yaml, a Darknet .data, a file that labels several images, or a
            name such as "tfds:voc/2007".
        images: The image directory, if it cannot be inferred from the layout.
        format: The label format to read, such as "voc". By default it is detected.
        splits: A directory, label file or list file for each split, as a mapping or as
            "train=PATH,val=PATH". By default the splits are inferred.
        unlabeled: "background" or "skip", for images without a label file. By default they are background,
            unless they are over a quarter of a split.
        classification: Read class directories or a TFDS classification dataset, with one box per image.
        strict: Raise fatal problems as a `UserError`, and log the others. If False, problems are only
            listed in `.problems`, and a dataset with a fatal problem must not be used for training.
    """
    for name, value, choices in (("format", format, FORMATS), ("unlabeled", unlabeled, UNLABELED_POLICIES)):
        if value and value not in choices:
            raise UserError(f"`{name}` must be one of {', '.join(sorted(choices))}, got {value!r}.")
    if source == synthetic.DEMO_NAME:
        source = synthetic.prepare_demo_dataset()
    is_tfds = str(source).startswith("tfds:")
    if (format or splits) and (is_tfds or classification):
        raise UserError("`format` and `splits` apply neither to TFDS nor to classification datasets.")
    if is_tfds:
        from yolojax.data.formats.tfds import read_tfds  # importing TFDS takes about 1 s

        raw_dataset = read_tfds(str(source).removeprefix("tfds:"), classification=classification)
        dataset = assemble_dataset(raw_dataset, Path(source), [])
    else:
        path = _require_path(source, _SOURCE_HINT)
        if path.is_file() and path.suffix.lower() == ".zip":
            path = extract_archive(path)
        dataset = _open_files(path, _create_context(path, images, splits), format, unlabeled, classification)
    if strict:
        report_problems(dataset.problems)
    return dataset


def _require_path(path: str | Path, hint: str) -> Path:
    """Return `path` as an absolute path. Raise a `UserError` that ends with `hint` if it does not exist."""
    absolute_path = Path(os.path.abspath(Path(path).expanduser()))  # noqa: PTH100 (resolve follows links)
    if not str(path) or not absolute_path.exists():
        raise UserError(f"{str(path) or 'An empty path'} does not exist. {hint}")
    return absolute_path


def _create_context(path: Path, images: str | Path | None, splits: SplitsOption | None) -> ReadContext:
    """The root is ROOT for each of ROOT, ROOT/data.yaml and ROOT/annotations/train.json."""
    root = path if path.is_dir() else path.parent
    is_description = path.suffix.lower() in DESCRIPTION_SUFFIXES
    if path.is_file() and not is_description and root.name.lower() in ("annotations", "labels"):
        root = root.parent
    tree = DirectoryTree(root)
    image_tree = (
        DirectoryTree(_require_path(images, "Set `images` to the image directory.")) if images else tree
    )
    explicit_splits = parse_splits_option(splits, root) if splits else {}
    return ReadContext(tree, functools.cache(lambda: FileIndex(image_tree)), explicit_splits)


def _open_files(
    path: Path, context: ReadContext, format: str | None, unlabeled: str | None, classification: bool
) -> Dataset:
    root = context.tree.root
    format_by_file: dict[Path, str] = {}
    try:
        if classification:
            candidates = [Candidate("classification", path, read_class_directories)]
        else:
            candidates, format_by_file = find_candidates(path, context.tree, format)
        if not candidates:
            raise UserError(f"{path} is not a dataset. {_SOURCE_HINT}")
        preferred, *alternatives = candidates
        raw_dataset = _read_labels(preferred.read, context)
        context.problems.extend(
            list(find_unused_files(raw_dataset, context, format_by_file, is_entire_tree=path.is_dir()))
        )
        dataset = assemble_dataset(raw_dataset, root, context.problems, unlabeled)
        for alternative in alternatives:
            if len(alternative.file.parts) <= len(preferred.file.parts):
                _require_agreement(dataset, alternative, context)
    except FatalProblemError as error:
        dataset = Dataset({}, (), "unknown", root, problems=(*context.problems, error.problem))
    forbidden = [
        Problem(
            directory, None, "the directory cannot be listed. Check its permissions.", "Directories skipped"
        )
        for directory in context.tree.forbidden_directories
    ]
    return dataclasses.replace(dataset, problems=(*dataset.problems, *forbidden))


def _read_labels(read: Callable[[ReadContext], RawDataset], context: ReadContext) -> RawDataset:
    raw_dataset = read(context)
    if not raw_dataset.splits:
        message = (
            f"no labels were found in any of the formats {', '.join(sorted(FORMATS))}. "
            "Pass the directory that contains both labels and images, or set `images` to the image directory."
        )
        raise FatalProblemError(context.tree.root, None, message)
    return raw_dataset


def _require_agreement(dataset: Dataset, alternative: Candidate, context: ReadContext) -> None:
    """Raise if `alternative` is valid and self-consistent, but gives other boxes than `dataset` has."""
    problems: list[Problem] = []
    try:
        raw_dataset = alternative.read(dataclasses.replace(context, problems=problems, used_files=set()))
    except FatalProblemError:
        return
    other = assemble_dataset(raw_dataset, dataset.root, problems, "skip")
    is_plausible = not any(problem.fatal or problem.kind == LABELED_TWICE for problem in problems)
    if is_plausible and (paths := find_contradictions(dataset, other)):
        message = (
            f"the {dataset.format} labels and the {other.format} labels, such as {alternative.file}, give "
            f"different boxes to {len(paths):,} images, such as {paths[0].name}. "
            f"Choose `format={dataset.format}` or `format={other.format}`."
        )
        raise FatalProblemError(dataset.root, None, message)
