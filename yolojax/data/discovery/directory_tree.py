"""Cached directory listings of a dataset."""

from collections.abc import Collection, Iterator
from pathlib import Path

from yolojax.runtime.directory_walk import DirectoryListing, list_directory, walk_directories


class DirectoryTree:
    """The directories under and near a dataset's `root`. Each is listed once, on first access."""

    def __init__(self, root: Path) -> None:
        self.root = root
        self.forbidden_directories: list[Path] = []  # listed as empty
        self._listings: dict[Path, DirectoryListing] = {}

    def get_listing(self, directory: Path) -> DirectoryListing:
        """Return the entries of `directory` except hidden and system ones; empty if it does not exist."""
        if directory not in self._listings:
            try:
                listing = list_directory(directory)
            except FileNotFoundError, NotADirectoryError:
                listing = DirectoryListing([], [])
            except PermissionError:
                listing = DirectoryListing([], [])
                self.forbidden_directories.append(directory)
            self._listings[directory] = DirectoryListing(
                *([name for name in names if not _is_system_entry(name)] for names in listing)
            )
        return self._listings[directory]

    def list_files(self, directory: Path, suffixes: Collection[str]) -> list[str]:
        """Return the names of the files in `directory` whose lower-case form ends in one of `suffixes`."""
        suffixes = tuple(suffixes)
        return [name for name in self.get_listing(directory).files if name.lower().endswith(suffixes)]

    def walk_directories(self, start: Path | None = None) -> Iterator[Path]:
        """Yield `start` (default: `root`) and its subdirectories, breadth-first."""
        return walk_directories(start or self.root, self.get_listing)

    def get_relative_parts(self, path: Path) -> tuple[str, ...]:
        """Return the components of `path` relative to `root`, or its last two if it is outside `root`."""
        return path.relative_to(self.root).parts if path.is_relative_to(self.root) else path.parts[-2:]


def _is_system_entry(name: str) -> bool:
    """Return whether `name` is an Office lock file, or metadata of an archiver, a NAS or the file system."""
    return name.startswith("~$") or name in ("__MACOSX", "@eaDir", "lost+found")
