"""The `splits` option, which replaces every inference of splits."""

import os
import re
from collections.abc import Mapping, Sequence
from pathlib import Path

from yolojax.data.annotations import EXCLUDED, Annotation, Splits, add_to_split
from yolojax.data.discovery.context import ReadContext, SplitPaths
from yolojax.data.discovery.naming import SPLIT_ALIASES
from yolojax.data.discovery.split_lists import index_by_stem, read_split_list
from yolojax.data.validation.problems import FatalProblemError
from yolojax.errors import UserError

type SplitsOption = str | Mapping[str, str | Path]


def format_splits_option(splits: SplitsOption) -> str:
    """Return `splits` in its text form, "train=PATH,val=PATH"."""
    return splits if isinstance(splits, str) else ",".join(f"{name}={path}" for name, path in splits.items())


def parse_splits_option(splits: SplitsOption, root: Path) -> SplitPaths:
    """Return each split's paths. A relative one is looked up in `root`, then in the working directory."""
    split_paths: SplitPaths = {}
    for entry in re.split(r",\s*(?=\w+\s*=)", format_splits_option(splits)):
        name, _, text = (part.strip() for part in entry.partition("="))
        if name.lower() not in SPLIT_ALIASES or not text:
            raise UserError(f"`splits` must have the form train=PATH,val=PATH,test=PATH, got {entry!r}.")
        candidates = (Path(os.path.normpath(base / Path(text).expanduser())) for base in (root, Path.cwd()))
        if not (path := next(filter(Path.exists, candidates), None)):
            raise UserError(f"the {name} path {text} of `splits` is neither in {root} nor in {Path.cwd()}.")
        split_paths.setdefault(SPLIT_ALIASES[name.lower()], []).append(path)
    return split_paths


def describe_explicit_split(path: Path, context: ReadContext) -> str:
    return f"given by `splits` as {context.format_path(path)}"


def assign_explicit_splits(annotations: Sequence[Annotation], context: ReadContext) -> Splits:
    """Assign each annotation by the most specific path that lists, labels or contains its image."""
    entries = [(split, path) for split, paths in context.explicit_splits.items() for path in paths]
    label_files = {annotation.file for annotation in annotations}
    splits: Splits = {}
    for split, path in sorted(entries, key=lambda entry: (entry[1].is_dir(), -len(entry[1].parts))):
        if path.is_dir():
            prefix = f"{path}{os.sep}"
            members = [
                annotation
                for annotation in annotations
                if not annotation.split_source
                and (str(annotation.image).startswith(prefix) or str(annotation.file).startswith(prefix))
            ]
        elif path in label_files:
            members = [annotation for annotation in annotations if annotation.file == path]
        else:
            members = read_split_list(path, index_by_stem(annotations), context)
        if not members:
            raise FatalProblemError(path, None, f"this {split} path of `splits` has no image of the dataset.")
        add_to_split(splits, split, members, describe_explicit_split(path, context))
    remainder = [annotation for annotation in annotations if not annotation.split_source]
    add_to_split(splits, EXCLUDED, remainder, "in no path of `splits`")
    return splits
