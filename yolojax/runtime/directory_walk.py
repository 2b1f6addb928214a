"""Directory traversal that skips hidden entries and follows symbolic links, visiting each target once."""

import functools
import os
from collections import deque
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import NamedTuple


class DirectoryListing(NamedTuple):
    """The sorted entry names of one directory."""

    directories: list[str]
    files: list[str]


def list_directory(directory: Path, *, on_error: Callable[[OSError], None] | None = None) -> DirectoryListing:
    """List the entries of `directory` whose names do not start with a dot.

    A broken link is listed as a file, so that reading it reports its name. If `on_error` is set, it
    receives any `OSError` and the listing is empty.
    """
    directories, files = [], []
    try:
        with os.scandir(directory) as entries:
            for entry in entries:
                if entry.name.startswith("."):
                    continue
                # Unlike `DirEntry.is_dir`, `Path.is_dir` does not raise for a cyclic link.
                if Path(entry).is_dir() if entry.is_symlink() else entry.is_dir():
                    directories.append(entry.name)
                elif entry.is_symlink() or entry.is_file():
                    files.append(entry.name)
    except OSError as error:
        if on_error is None:
            raise
        on_error(error)
        return DirectoryListing([], [])
    return DirectoryListing(sorted(directories), sorted(files))


def walk_directories(
    root: Path,
    get_listing: Callable[[Path], DirectoryListing],
    *,
    depth_first: bool = False,
    excluded_directory: Path | None = None,
) -> Iterator[Path]:
    """Yield `root` and its subdirectories, breadth-first unless `depth_first`, with siblings in name order.

    `get_listing` is called on a directory after it is yielded. `excluded_directory` is skipped with its
    subtree, unless it is `root`.
    """
    visited = {root.resolve(), excluded_directory.resolve() if excluded_directory else None}
    queue = deque([root])
    while queue:
        yield (directory := queue.popleft())
        children = []
        for child in (directory / name for name in get_listing(directory).directories):
            if (resolved := child.resolve()) not in visited:
                visited.add(resolved)
                children.append(child)
        if depth_first:
            queue.extendleft(reversed(children))
        else:
            queue.extend(children)


def walk_files(
    root: Path, *, excluded_directory: Path | None = None, on_error: Callable[[OSError], None] | None = None
) -> Iterator[Path]:
    """Yield the files under `root` depth-first: a directory's files by name, then its subdirectories."""
    get_listing = functools.lru_cache(maxsize=1)(functools.partial(list_directory, on_error=on_error))
    for directory in walk_directories(
        root, get_listing, depth_first=True, excluded_directory=excluded_directory
    ):
        yield from (directory / name for name in get_listing(directory).files)
