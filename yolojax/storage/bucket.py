"""Run directories in a Cloud Storage bucket. Each process works on a temporary local copy.

A bucket has no atomic rename, append or lock. So a checkpoint counts only once its marker file exists, which
is uploaded last, and a trainer stops if a later one has replaced its token.
"""

import re
import secrets
import tempfile
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

from etils import epath

from yolojax.errors import UserError

CHECKPOINT_MARKER = "commit_success.txt"  # Orbax's
TOKEN_NAME = ".trainer"
TRANSFER_THREAD_COUNT = 8

_URL_PATTERN = re.compile(r"(?P<scheme>[a-z][a-z0-9]+):/+(?P<location>.*)")  # `Path` keeps only one slash


class RunStorage(NamedTuple):
    location: Path | epath.Path  # as the user knows it
    directory: Path  # where this process reads and writes
    upload: Callable[[], None] = lambda: None  # makes `location` equal `directory`


def is_url(location: str | Path) -> bool:
    return bool(_URL_PATTERN.fullmatch(str(location))) and not Path(location).exists()


def parse_bucket_url(location: str | Path) -> epath.Path:
    """Raise a `UserError` unless `location` has the form gs://BUCKET/RUN."""
    match = _URL_PATTERN.fullmatch(str(location))
    if not match or match["scheme"] != "gs" or "/" not in match["location"].strip("/"):
        raise UserError(f"{location} cannot contain a run. Give a local directory or gs://BUCKET/DIRECTORY")
    return epath.Path(f"gs://{match['location']}")


@contextmanager
def open_run_storage(location: str | Path, *, is_writer: bool) -> Iterator[RunStorage]:
    """Yield the storage of a run. For a bucket, download it, and if `is_writer` upload it at the end."""
    if not is_url(location):
        yield RunStorage(directory := Path(location).expanduser(), directory)
        return
    url = parse_bucket_url(location)
    with tempfile.TemporaryDirectory(prefix="yolojax-") as parent:
        mirror = _Mirror(url, Path(parent, url.name))
        try:
            mirror.download()
            yield RunStorage(url, mirror.directory, mirror.upload if is_writer else lambda: None)
            if is_writer:
                mirror.upload()
        except UserError as error:
            raise UserError(str(error).replace(str(mirror.directory), str(url))) from error.__cause__


class _Mirror:
    def __init__(self, url: epath.Path, directory: Path) -> None:
        import fsspec.config

        fsspec.config.conf.setdefault("gs", {}).setdefault("use_listings_cache", False)  # others write too
        self._url, self.directory = url, directory
        self._token = ""
        self._remote_files: dict[str, tuple[int, int] | None] = {}  # name -> the version of its local copy

    def download(self) -> None:
        """Copy a run's files, except unfinished checkpoints. Of any other directory, copy only the names."""
        self.directory.mkdir()
        with self._translate_errors("read"):
            entries = {path.name for path in self._url.iterdir()} if self._url.exists() else set()
            if "config.json" not in entries:
                for name in entries - {TOKEN_NAME, "", ".", ".."}:
                    (self.directory / name).touch()
                return
            names = [
                (directory / name).relative_to(self._url).as_posix()
                for directory, file_names in self._walk(self._url)
                for name in file_names
                if name != TOKEN_NAME
            ]
            self._remote_files = dict.fromkeys(names)
            _map_concurrently(self._download_file, list(filter(self._is_committed, names)))
        self._remote_files |= self._list_local_files()

    def upload(self) -> None:
        """Upload new and changed files, then delete those that were deleted locally."""
        local_files = self._list_local_files()
        changed = [name for name, version in local_files.items() if self._remote_files.get(name) != version]
        deleted = sorted(self._remote_files.keys() - local_files.keys())
        with self._translate_errors("write"):
            self._require_ownership()
            for is_marker in (False, True):
                _map_concurrently(self._upload_file, _select_markers(changed, is_marker))
            for is_marker in (True, False):
                _map_concurrently(
                    lambda name: (self._url / name).unlink(), _select_markers(deleted, is_marker)
                )
        self._remote_files = dict(local_files)

    def _require_ownership(self) -> None:
        if not self._token:
            self._token = secrets.token_hex()
            (self._url / TOKEN_NAME).write_text(self._token)
        elif (self._url / TOKEN_NAME).read_text() != self._token:
            raise UserError(f"another trainer has taken over {self._url}, so this one stops")

    def _walk(self, directory: epath.Path) -> Iterator[tuple[epath.Path, list[str]]]:
        children = [child for child in directory.iterdir() if child.name not in ("", ".", "..")]
        subdirectories = [child for child in children if child.is_dir()]
        yield directory, [child.name for child in children if child not in subdirectories]
        for subdirectory in subdirectories:
            yield from self._walk(subdirectory)

    def _is_committed(self, name: str) -> bool:
        parts = name.split("/")
        return parts[0] != "checkpoints" or "/".join([*parts[:2], CHECKPOINT_MARKER]) in self._remote_files

    def _list_local_files(self) -> dict[str, tuple[int, int]]:
        """Return the size and modification time of each file, except the lock and unfinished checkpoints."""
        paths = {path.relative_to(self.directory).as_posix(): path for path in self.directory.rglob("*")}
        return {
            name: (path.stat().st_size, path.stat().st_mtime_ns)
            for name, path in paths.items()
            if path.is_file() and not re.match(r"\.|checkpoints/[^/]*-tmp", name)
        }

    def _download_file(self, name: str) -> None:
        (self.directory / name).parent.mkdir(parents=True, exist_ok=True)
        (self.directory / name).write_bytes((self._url / name).read_bytes())

    def _upload_file(self, name: str) -> None:
        (self._url / name).write_bytes((self.directory / name).read_bytes())

    @contextmanager
    def _translate_errors(self, action: str) -> Iterator[None]:
        try:
            yield
        except UserError:
            raise
        except Exception as error:  # gcsfs, aiohttp and google-auth have no common exception
            cause = (str(error).splitlines() or [""])[0]
            raise UserError(
                f"could not {action} {self._url} ({type(error).__name__}: {cause}). Check its name and "
                "your credentials. The same command resumes from the last checkpoint there"
            ) from None


def _select_markers(names: list[str], is_marker: bool) -> list[str]:
    return [name for name in names if name.endswith(CHECKPOINT_MARKER) == is_marker]


def _map_concurrently(function: Callable[[str], None], names: list[str]) -> None:
    with ThreadPoolExecutor(TRANSFER_THREAD_COUNT) as pool:
        list(pool.map(function, names))
