"""Resolution and validation of the split paths in a YOLO description file."""

import itertools
import logging
from collections.abc import Iterator
from pathlib import Path

from yolojax.data.discovery.context import SplitPaths
from yolojax.data.discovery.directory_tree import DirectoryTree
from yolojax.data.discovery.naming import SPLIT_ALIASES, SPLIT_NAMES, infer_split
from yolojax.data.discovery.path_resolution import PathResolver
from yolojax.data.formats.yolo_description import Description
from yolojax.data.validation.problems import SPLIT_SKIPPED, FatalProblemError, Problem

log = logging.getLogger(__name__)


def resolve_split_sources(description: Description, resolver: PathResolver) -> SplitPaths:
    """Return the sources of each split, including undeclared val and test directories."""
    tree, problems = resolver.context.tree, resolver.context.problems
    file, sources = description.file, _resolve_declared_paths(description, resolver, problems)
    inferred_splits = {
        path: infer_split(tree.get_relative_parts(path)[-2:]) for paths in sources.values() for path in paths
    }
    if message := _describe_swapped_splits(sources, inferred_splits):
        problems.append(Problem(file, None, message))
        return sources
    if test_paths := [path for path in sources.get("val", []) if inferred_splits[path] == "test"]:
        log.info(
            "%s declares %s as val. Reading it as test, which is not used for checkpoint selection.",
            file.name,
            test_paths[0],
        )
        sources["val"] = [path for path in sources["val"] if path not in test_paths]
        if not any(inferred_splits[path] == "test" for path in sources.get("test", [])):
            sources["test"], sources["val"] = test_paths, sources["val"] + sources.get("test", [])
    for split, directory in _find_sibling_splits(sources.get("train", []), tree):
        if not sources.get(split) and not any(directory in paths for paths in sources.values()):
            log.info("%s declares no %s split. Reading it from %s.", file.name, split, directory)
            sources[split] = [directory]
    return {split: paths for split, paths in sources.items() if paths}


def _resolve_declared_paths(
    description: Description, resolver: PathResolver, problems: list[Problem]
) -> SplitPaths:
    file = description.file
    resolved = resolver.resolve_paths(itertools.chain(*description.split_paths.values()), file)
    sources: SplitPaths = {}
    for split, declared_paths in description.split_paths.items():
        for declared_path in declared_paths:
            if path := resolved[declared_path]:
                sources.setdefault(split, []).append(path)
                continue
            message = f"the {split} path {declared_path} exists neither as declared nor inside {file.parent}."
            if split == "train":
                hint = "Correct it, or move this file into the dataset directory."
                raise FatalProblemError(file, None, f"{message} {hint}")
            problems.append(Problem(file, None, message, SPLIT_SKIPPED))
    return sources


def _describe_swapped_splits(sources: SplitPaths, inferred_splits: dict[Path, str | None]) -> str | None:
    """Return an error message if train has a test path, or if train and val are swapped."""
    train_splits, val_splits = (
        {inferred_splits[path] for path in sources.get(split, [])} for split in ("train", "val")
    )
    if not ("test" in train_splits or (train_splits == {"val"} and "train" in val_splits)):
        return None
    wrong_path = next(path for path in sources["train"] if inferred_splits[path] in ("val", "test"))
    message = (
        f'the splits are swapped: "train" is {wrong_path}, so the model would train on its '
        f"{inferred_splits[wrong_path]} images. Correct this file, or pass a corrected copy of it"
    )
    path_by_split = {inferred_splits[path]: path for paths in sources.values() for path in paths}
    if "train" not in path_by_split:
        return f"{message}. To train on those images, rename their directory."
    lines = "".join(f"\n  {split}: {path_by_split[split]}" for split in SPLIT_NAMES if split in path_by_split)
    return f"{message} with these lines:{lines}"


def _find_sibling_splits(train_sources: list[Path], tree: DirectoryTree) -> Iterator[tuple[str, Path]]:
    """Yield (split, directory) for the val and test siblings of the first train directory."""
    for source in train_sources[:1]:
        for directory in (source, source.parent):
            if directory.name.lower() == "train" and directory != tree.root:
                for name in tree.get_listing(directory.parent).directories:
                    sibling = directory.parent / name / source.relative_to(directory)
                    if SPLIT_ALIASES.get(name.lower(), "train") != "train" and sibling.is_dir():
                        yield SPLIT_ALIASES[name.lower()], sibling
