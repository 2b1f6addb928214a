"""Lookup of the image for a label file, and of the label file for an image."""

from collections.abc import Callable, Container, KeysView, Sequence
from pathlib import Path

from yolojax.data.discovery.directory_tree import DirectoryTree
from yolojax.data.discovery.naming import compute_directory_key, get_stem, infer_split, parse_path_parts
from yolojax.data.validation.problems import FatalProblemError
from yolojax.images import IMAGE_SUFFIXES


class FileIndex:
    """The files under `tree.root` that have one of `suffixes`, indexed by directory and stem."""

    def __init__(self, tree: DirectoryTree, suffixes: frozenset[str] = IMAGE_SUFFIXES) -> None:
        self.tree = tree
        self.file_names: dict[Path, dict[str, list[str]]] = {}  # directory -> stem -> file names
        self._directories_by_key: dict[tuple[str, ...], list[Path]] = {}
        self._directories_by_trailing_parts: dict[tuple[str, ...], list[Path]] = {}
        self._directories_by_stem: dict[str, list[Path]] = {}
        self._split_by_directory: dict[Path, str | None] = {}
        for directory in tree.walk_directories():
            names_by_stem: dict[str, list[str]] = {}
            for name in tree.list_files(directory, suffixes):
                names_by_stem.setdefault(get_stem(name), []).append(name)
            if names_by_stem:
                parts = tree.get_relative_parts(directory)
                self.file_names[directory] = names_by_stem
                self._split_by_directory[directory] = infer_split(parts)
                self._directories_by_key.setdefault(compute_directory_key(parts), []).append(directory)
                for start in range(len(directory.parts)):
                    trailing_parts = directory.parts[start:]
                    self._directories_by_trailing_parts.setdefault(trailing_parts, []).append(directory)
                for stem in names_by_stem:
                    self._directories_by_stem.setdefault(stem, []).append(directory)

    @property
    def stems(self) -> KeysView[str]:
        return self._directories_by_stem.keys()

    def find_files(
        self, source_directory: Path, source_parts: Sequence[str], declared_paths: Sequence[str]
    ) -> list[Path | None]:
        """Return the indexed file, or None, for each path that one label directory or label file declares.

        The search order is `source_directory`, directories with the same key, and all directories outside
        other splits. The first stage with any match resolves all paths, so a missing image is never
        replaced by a file of the same name from a later stage.

        Args:
            source_directory: The directory that contains the labels.
            source_parts: The path of the labels relative to the dataset's root.
            declared_paths: File names or stems, optionally prefixed by directories that need not exist.
        """
        parsed_paths = [parse_path_parts(path) or [""] for path in declared_paths]
        if all(len(parts) == 1 for parts in parsed_paths):  # declared directories take precedence
            for directories in (
                [source_directory] if source_directory in self.file_names else [],
                self._directories_by_key.get(compute_directory_key(source_parts), []),
            ):
                files = [self._select_file(directories, parts[-1]) for parts in parsed_paths]
                if any(files):
                    return files
        split = infer_split(source_parts)
        source_key = compute_directory_key(self.tree.get_relative_parts(source_directory))
        nearby_directories = set(self._directories_by_key.get(source_key, []))
        lookups = {
            parent_parts: self._build_directory_lookup(source_directory, parent_parts, split)
            for parent_parts in {tuple(parts[:-1]) for parts in parsed_paths}
        }
        return [
            self._select_file(lookups[tuple(parent_parts)](name), name, split, nearby_directories)
            for *parent_parts, name in parsed_paths
        ]

    def _build_directory_lookup(
        self, source_directory: Path, parent_parts: tuple[str, ...], split: str | None
    ) -> Callable[[str], list[Path]]:
        """Return a function from a file name declared under `parent_parts` to its candidate directories."""
        split = infer_split(parent_parts[-2:]) or split

        def filter_by_split(directories: list[Path]) -> list[Path]:
            return [
                path for path in directories if not split or self._split_by_directory[path] in (None, split)
            ]

        exact_matches = [
            directory
            for base in (source_directory, self.tree.root)
            if (directory := base.joinpath(*parent_parts)) in self.file_names
        ]
        trailing_matches = (
            filter_by_split(self._directories_by_trailing_parts.get(parent_parts[start:], []))
            for start in range(len(parent_parts))
        )
        if parent_parts and (directories := exact_matches[:1] or next(filter(None, trailing_matches), [])):
            return lambda _: directories
        return lambda name: filter_by_split(self._directories_by_stem.get(get_stem(name), []))

    def _select_file(
        self,
        directories: list[Path],
        name: str,
        split: str | None = None,
        nearby_directories: Container[Path] = (),
    ) -> Path | None:
        """Return the file in `directories` with the stem of `name`. Prefer `split`, then an equal name.

        `nearby_directories` break a remaining tie.
        """
        stem = get_stem(name)
        candidates = [
            directory / file_name
            for directory in directories
            for file_name in self.file_names[directory].get(stem, ())
        ]
        if len(candidates) <= 1:
            return candidates[0] if candidates else None

        def compute_priority(file: Path) -> tuple[bool, ...]:
            return (
                self._split_by_directory[file.parent] == split,
                file.name == name,
                file.parent in nearby_directories,
            )

        first, second = sorted(candidates, key=compute_priority, reverse=True)[:2]
        if compute_priority(first) == compute_priority(second) and first.parent != second.parent:
            message = f"the name is ambiguous: it also matches {second}."
            raise FatalProblemError(
                first, None, f"{message} Remove one of them, or set `images` to the image directory."
            )
        return first
