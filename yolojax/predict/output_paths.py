"""Allocation of output names that collide with no source, no other output and no existing file."""

import itertools
import os
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path

from yolojax.media.sources import Source


class OutputPathAllocator:
    """Allocates `name`, `name-2`, `name-3` and so on. `force` permits existing files that are not sources."""

    def __init__(self, sources: Sequence[Source], *, force: bool = False) -> None:
        self.has_avoided_existing_file = False
        self._force = force
        self._source_file_ids = {_get_file_id(source.path) for source in sources} - {None}
        self._source_names = {_fold_case(source.output_name) for source in sources}
        self._reserved_paths: set[str] = set()
        self._suffix_counters: dict[str, itertools.count[int]] = {}

    def reserve_name(self, preferred_name: Path, get_paths: Callable[[Path], Iterable[Path]]) -> Path:
        """Reserve and return the first variant of `preferred_name` whose `get_paths` are all available."""
        counter = self._suffix_counters.setdefault(_fold_case(preferred_name), itertools.count(2))
        suffixed_names = (preferred_name.with_name(f"{preferred_name.name}-{suffix}") for suffix in counter)
        # A suffixed name must not be another source's preferred name.
        fallback_names = (name for name in suffixed_names if _fold_case(name) not in self._source_names)
        for name in itertools.chain([preferred_name], fallback_names):
            paths = list(get_paths(name))
            if any(_fold_case(path) in self._reserved_paths for path in paths):
                continue
            if all(map(self._can_write, paths)):
                break
            self.has_avoided_existing_file = True
        self._reserved_paths.update(map(_fold_case, paths))
        return name

    def _can_write(self, path: Path) -> bool:
        return not os.path.lexists(path) or (self._force and _get_file_id(path) not in self._source_file_ids)


def _fold_case(path: Path) -> str:
    return str(path).casefold()  # many file systems are case-insensitive


def _get_file_id(path: Path) -> tuple[int, int] | None:
    """Return (device, inode), which is equal for a file and all links to it, or None if `stat` fails."""
    try:
        stat_result = path.stat()
    except OSError:
        return None
    return stat_result.st_dev, stat_result.st_ino
