"""Expansion of paths, directories, glob patterns, URLs and camera indices into sources."""

import glob
import itertools
import os
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path, PurePosixPath
from typing import Literal

from yolojax.images import IMAGE_SUFFIXES
from yolojax.runtime.credentials import redact_url
from yolojax.runtime.directory_walk import walk_files

VIDEO_SUFFIXES = frozenset(
    {".3gp", ".avi", ".flv", ".m4v", ".mkv", ".mov", ".mp4", ".mpeg", ".mpg", ".mts", ".ts", ".webm", ".wmv"}
)
_URL_PREFIX = re.compile(r"[a-z][a-z0-9+.-]+://", re.IGNORECASE)

type SourcePattern = str | os.PathLike[str] | int


@dataclass(frozen=True)
class Source:
    """One image, video, stream or camera."""

    name: str  # for messages and results, so without credentials
    kind: Literal["image", "video", "stream"]  # a stream is a camera, or any URL but an image's
    location: Path | str | int = field(repr=False)  # a file, a URL or a camera index
    output_name: Path  # the path relative to the directory argument, or else the file name; without a suffix

    @classmethod
    def from_file(cls, path: Path, output_name: Path | None = None) -> Source:
        kind: Literal["image", "video"] = "video" if path.suffix.lower() in VIDEO_SUFFIXES else "image"
        return cls(str(path), kind, path, output_name or Path(path.stem))

    @property
    def path(self) -> Path:
        """The file, or for other sources a path that has only their name."""
        return Path(self.name)


def parse_single_source(pattern: SourcePattern) -> Source | None:
    """Return the one source that `pattern` names, or None for a directory, a glob or a missing file."""
    if isinstance(pattern, str) and _URL_PREFIX.match(pattern):
        name = redact_url(pattern)
        path = PurePosixPath(name.partition("://")[2].partition("?")[0].partition("/")[2])
        stem = path.stem if re.fullmatch(r"\w[\w.-]{0,99}", path.stem) else "stream"
        is_image = name.lower().startswith("http") and path.suffix.lower() in IMAGE_SUFFIXES
        return Source(name, "image" if is_image else "stream", pattern, Path(stem))
    # Files are checked before globbing, because a name may contain [ or *.
    if not isinstance(pattern, int) and (path_on_disk := Path(pattern).expanduser()).exists():
        return None if path_on_disk.is_dir() else Source.from_file(path_on_disk)
    if isinstance(pattern, int) or (isinstance(pattern, str) and re.fullmatch("[0-9]{1,3}", pattern)):
        return Source(f"camera {pattern}", "stream", int(pattern), Path(f"camera{pattern}"))
    return None


def find_sources(
    patterns: Sequence[SourcePattern], excluded_directory: Path | None = None
) -> tuple[list[Source], list[str]]:
    """Return the unique sources of `patterns`, in order, and a message per unmatched pattern or walk error.

    A search that starts outside `excluded_directory` does not enter it.
    """
    sources: dict[object, Source] = {}
    errors: list[str] = []

    def record_error(error: OSError) -> None:
        errors.append(f"{error.filename}: cannot read the directory ({error.strerror})")

    for pattern in patterns:
        path, single_source = Path(str(pattern)), parse_single_source(pattern)
        matches = [single_source] if single_source else list(_search(path, excluded_directory, record_error))
        if not matches:
            cause = "contains no image or video" if path.is_dir() else "no such image or video file"
            errors.append(f"{pattern}: {cause}. Pass files, directories or glob patterns")
        for source in matches:
            is_file = isinstance(source.location, Path)
            sources.setdefault(os.path.normpath(source.path.absolute()) if is_file else source, source)
    return list(sources.values()), errors


def _search(
    pattern: Path, excluded_directory: Path | None, on_error: Callable[[OSError], None]
) -> Iterator[Source]:
    walk = partial(walk_files, excluded_directory=excluded_directory, on_error=on_error)
    pattern = pattern.expanduser()
    matches = [pattern] if pattern.is_dir() else _match_glob(pattern, excluded_directory)
    for match in matches:
        if match.is_dir():
            for path in filter(_is_media_file, walk(match)):
                yield Source.from_file(path, path.relative_to(match).with_suffix(""))
        elif _is_media_file(match):
            yield Source.from_file(match)


def _match_glob(pattern: Path, excluded_directory: Path | None) -> list[Path]:
    matches = sorted(map(Path, glob.glob(str(pattern), recursive=True)))  # noqa: PTH207
    root = Path(*itertools.takewhile(lambda part: not glob.has_magic(part), pattern.parts))
    if not excluded_directory or root.resolve().is_relative_to(excluded := excluded_directory.resolve()):
        return matches
    return [match for match in matches if not match.resolve().is_relative_to(excluded)]


def _is_media_file(path: Path) -> bool:
    suffix = path.suffix.lower()
    return (suffix in IMAGE_SUFFIXES or suffix in VIDEO_SUFFIXES) and not path.name.startswith(".")
