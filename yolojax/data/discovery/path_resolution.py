"""Resolution of the paths declared in a dataset's files, which become invalid when the dataset moves."""

import itertools
import logging
import os
from collections.abc import Iterable
from pathlib import Path

from yolojax.data.discovery.context import ReadContext
from yolojax.data.discovery.naming import SPLIT_ALIASES, infer_split, parse_path_parts
from yolojax.data.validation.problems import Problem
from yolojax.images import IMAGE_SUFFIXES

log = logging.getLogger(__name__)


class PathResolver:
    """Resolves a path literally, or else by its longest trailing part that exists inside the dataset."""

    def __init__(self, context: ReadContext) -> None:
        self.context, self._tree = context, context.tree
        self._candidate_cache: dict[tuple[str, Path, bool], list[tuple[Path, bool]]] = {}
        self._child_name_cache: dict[Path, dict[str, str]] = {}
        self._logged_keys: set[tuple[str, Path]] = set()

    def resolve_paths(self, declared_paths: Iterable[str], declaring_file: Path) -> dict[str, Path | None]:
        """Return the file or directory for each of `declared_paths`, or None if it has none.

        If all are outside the dataset, it may be a copy whose files still refer to the original. Then any
        match inside the dataset takes precedence.
        """
        resolved = {path: self._resolve_path(path, declaring_file) for path in declared_paths}
        root = self._tree.root
        if not declaring_file.is_relative_to(root) or any(
            p and p.is_relative_to(root) for p in resolved.values()
        ):
            return resolved
        relocated = {
            declared_path: internal_path
            for declared_path, path in resolved.items()
            if path
            and (internal_path := self._resolve_path(declared_path, declaring_file, is_internal=True))
            and self._contains_data(internal_path)
            and not internal_path.samefile(path)
        }
        for declared_path, path in itertools.islice(relocated.items(), 1):
            message = (
                f"{len(relocated):,} of its paths exist both outside and inside the dataset, and were read "
                f"from inside: {path} instead of {resolved[declared_path]}."
            )
            self.context.problems.append(Problem(declaring_file, None, message, "Paths into another copy"))
        return resolved | relocated

    def _contains_data(self, path: Path) -> bool:
        directories = self._tree.walk_directories(path)
        return path.is_file() or any(self._tree.list_files(child, IMAGE_SUFFIXES) for child in directories)

    def _resolve_path(
        self, declared_path: str, declaring_file: Path, *, is_internal: bool = False
    ) -> Path | None:
        """Return the first match, inside the dataset if `is_internal`. Log it if it is not literal."""
        parent, _, name = declared_path.replace("\\", "/").rstrip("/").rpartition("/")
        if name in ("", ".", ".."):
            parent, name = declared_path.replace("\\", "/"), ""
        key = (parent, declaring_file.parent, name.lower() in SPLIT_ALIASES)
        if key not in self._candidate_cache:
            self._candidate_cache[key] = self._list_candidates(*key)
        for candidate, is_literal in self._candidate_cache[key]:
            if is_internal and not candidate.is_relative_to(self._tree.root):
                continue
            if path := self._find_child(candidate, name) if name else candidate:
                is_exact = is_literal and name in ("", path.name)
                if not (is_exact or is_internal) and (parent, declaring_file) not in self._logged_keys:
                    self._logged_keys.add((parent, declaring_file))
                    log.info("%s: reading %s as %s", declaring_file.name, declared_path, path)
                return path
        return None

    def _list_candidates(self, parent: str, base: Path, name_is_split: bool) -> list[tuple[Path, bool]]:
        """Return (directory, is literal) candidates for `parent`, declared in `base`, in priority order."""
        parts = parse_path_parts(parent)
        # valid/images may resolve to val/images, but not to images, which would be another split.
        min_part_count = 1 if parts and not name_is_split and infer_split(parts[-1:]) else 0
        internal_paths = [
            self._find_descendant(ancestor, parts[start:])
            for start in range(len(parts) + 1 - min_part_count)
            for ancestor in dict.fromkeys((base, self._tree.root))
        ]
        if (
            len(parts) == 2
            and parts[0] == ".."
            and parts[1] in SPLIT_ALIASES
            and self._find_child(base, "train")
        ):
            # Roboflow declares ../train for a directory inside the dataset.
            return [(path, False) for path in internal_paths if path]
        literal_path = Path(os.path.normpath(base / os.path.expanduser(parent)))  # noqa: PTH111
        literal_candidates = [(literal_path, True)] if os.path.isdir(literal_path) else []  # noqa: PTH112
        # Darknet's paths are relative to its working directory, usually the parent of `base`.
        darknet_path = self._find_descendant(base.parent, parts) if parts else None
        return literal_candidates + [(path, False) for path in (*internal_paths, darknet_path) if path]

    def _find_descendant(self, ancestor: Path, parts: list[str]) -> Path | None:
        path: Path | None = ancestor
        for part in parts:
            path = path and self._find_child(path, part)
        return path

    def _find_child(self, directory: Path, name: str) -> Path | None:
        """Match `name` exactly, or else ignoring case and the aliases of `val`."""
        if directory not in self._child_name_cache:
            listing = self._tree.get_listing(directory)
            children = listing.directories + listing.files
            normalized_names = {_normalize_name(child): child for child in children}
            self._child_name_cache[directory] = normalized_names | {child: child for child in children}
        child_names = self._child_name_cache[directory]
        child_name = child_names.get(name) or child_names.get(_normalize_name(name))
        return directory / child_name if child_name else None


def _normalize_name(name: str) -> str:
    return "val" if SPLIT_ALIASES.get(name.lower()) == "val" else name.lower()
