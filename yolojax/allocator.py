"""Tunes glibc's allocator for XLA's temporary buffers. Elsewhere, each function does nothing."""

import ctypes
import platform

_GLIBC = ctypes.CDLL(None) if platform.libc_ver()[0] == "glibc" else None
_M_TRIM_THRESHOLD, _M_MMAP_MAX, _M_ARENA_MAX = -1, -4, -8  # from malloc.h
_NEVER_TRIM = -1


def reuse_freed_memory(*, on_all_threads: bool = True) -> None:
    """Keep freed memory in the process. XLA allocates its workspace on each call, which would page-fault.

    This changes the entire process. `on_all_threads` makes all threads share one arena. Set it to false
    where the main thread runs XLA, since other threads' allocations would fragment that arena.
    """
    if _GLIBC:
        _GLIBC.mallopt(_M_MMAP_MAX, 0)
        _GLIBC.mallopt(_M_TRIM_THRESHOLD, _NEVER_TRIM)
        if on_all_threads:
            _GLIBC.mallopt(_M_ARENA_MAX, 1)


def release_freed_memory() -> None:
    """Return freed pages to the OS, before a workload whose allocations would not reuse them."""
    if _GLIBC:
        _GLIBC.malloc_trim(0)
