"""A cache of the images that have been decoded successfully, so that later commands need not read them."""

import hashlib
import os
import time
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import msgspec

from yolojax import __version__
from yolojax.images import ImageHeader
from yolojax.runtime.atomic_write import write_atomically
from yolojax.runtime.cache import get_cache_directory

MIN_AGE_NANOSECONDS = 2_000_000_000  # a newer file could change again without a new timestamp


class VerifiedImage(NamedTuple):
    version: str  # of the file when it was read
    header: ImageHeader
    digest: bytes
    thumbnail: bytes


type VerifiedImages = dict[bytes, VerifiedImage]  # by encoded path


def get_file_version(path: Path) -> str:
    """Return a string that changes with the file's contents, or "" if there is none."""
    try:
        status = path.stat()
    except OSError:
        return ""
    if time.time_ns() - status.st_ctime_ns < MIN_AGE_NANOSECONDS:
        return ""
    # Unlike the modification time, copying or extracting a file cannot preserve its change time.
    return f"{status.st_size}:{status.st_mtime_ns}:{status.st_ctime_ns}"


def load_cached[T](key: str, schema: type[T]) -> T | None:
    """Return the value that `store_cached` stored for `key`, unless it is missing or corrupt."""
    try:
        return msgspec.msgpack.decode(_get_cache_file(key).read_bytes(), type=schema)
    except OSError, msgspec.DecodeError:
        return None


def store_cached(key: str, value: object) -> None:
    """Store `value`, unless the cache is read-only or full."""
    with suppress(OSError):
        write_atomically(_get_cache_file(key), msgspec.msgpack.encode(value))


def load_verified_images(root: Path) -> VerifiedImages:
    return load_cached(f"images:{root}", dict[bytes, VerifiedImage]) or {}


def add_verified_images(root: Path, images: VerifiedImages) -> None:
    if images:
        store_cached(f"images:{root}", load_verified_images(root) | images)


def _get_cache_file(key: str) -> Path:
    return (
        get_cache_directory("verified") / hashlib.sha256(os.fsencode(f"{__version__}:{key}")).hexdigest()[:32]
    )
