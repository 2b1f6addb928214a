"""JAX's persistent cache of compiled programs."""

import os
from contextlib import suppress
from pathlib import Path

import filelock
import jax

from yolojax.runtime.cache import get_cache_directory

MAX_BYTES = 2 << 30
LOCK_TIMEOUT_SECONDS = 10


def enable_compilation_cache() -> None:
    """Store compiled programs in yolojax's cache, unless the user has chosen a directory for them."""
    # XLA partitions each loop by the core count at compile time, but JAX's cache key omits that count.
    directory = get_cache_directory("compiled").absolute() / f"{os.process_cpu_count()}-cores"
    configured_directory = jax.config.jax_compilation_cache_dir
    if "JAX_COMPILATION_CACHE_DIR" in os.environ or configured_directory not in (None, "", str(directory)):
        return
    if jax.distributed.is_initialized():
        # Only process 0 writes the cache. If it alone had a hit, the others would wait for its autotuning.
        jax.config.update("jax_enable_compilation_cache", False)
    elif not configured_directory and _is_writable(directory):  # otherwise JAX warns for each compilation
        discard_incomplete_entries(directory)
        jax.config.update("jax_compilation_cache_dir", str(directory))
        jax.config.update("jax_compilation_cache_max_size", MAX_BYTES)
        jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.05)


def discard_incomplete_entries(directory: Path) -> None:
    """Delete entries that a kill or a full disk truncated, which JAX would never rewrite.

    JAX writes an entry's access time after the entry, so that file is missing or older for such a one.
    """
    if not directory.is_dir():
        return
    # JAX holds this lock while it writes an entry.
    with (
        suppress(filelock.Timeout),
        filelock.FileLock(directory / ".lockfile", LOCK_TIMEOUT_SECONDS),
    ):
        for entry in directory.glob("*-cache"):
            access_file = entry.with_name(entry.name.removesuffix("cache") + "atime")
            access_status = access_file.stat() if access_file.exists() else None
            if not (
                access_status
                and access_status.st_size
                and access_status.st_mtime_ns >= entry.stat().st_mtime_ns
            ):
                entry.unlink()
                access_file.unlink(missing_ok=True)


def _is_writable(directory: Path) -> bool:
    return os.access(next(filter(Path.exists, (directory, *directory.parents))), os.W_OK)
