"""Atomic file writes: an error, a kill or a full disk leaves the previous contents."""

import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from yolojax.errors import UserError


@contextmanager
def stage_files(paths: Sequence[Path], *, force: bool) -> Iterator[list[Path]]:
    """Yield a temporary path for each of `paths`, which have one parent, and rename them all on success.

    An existing file is an error unless `force` is set.
    """
    for path in paths:
        if path.is_dir():
            raise UserError(f"{path}: is a directory. Give the path of a file")
        if path.exists() and not force:
            raise UserError(f"{path}: exists already. Choose another path, or replace it with `force=True`")
    paths[0].parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=".staging-", dir=paths[0].parent) as directory:
        temporary_paths = [Path(directory, path.name) for path in paths]
        yield temporary_paths
        for temporary_path, path in zip(temporary_paths, paths, strict=True):
            temporary_path.replace(path)


def write_atomically(path: Path, content: bytes) -> None:
    """Create or replace the file at `path`."""
    with stage_files([path], force=True) as (temporary_path,):
        temporary_path.write_bytes(content)
