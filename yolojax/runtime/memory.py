"""The memory that this process may still use, on the host and on its devices."""

import socket
import zlib
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import jax
import numpy as np
import psutil

from yolojax.runtime.distributed import gather_from_processes

_PROCESS_CGROUPS, _CGROUP_ROOT = Path("/proc/self/cgroup"), Path("/sys/fs/cgroup")


def measure_host_memory() -> int:
    """Return this process's share of its host's available bytes. Every process must call this."""
    host_ids = gather_from_processes(np.array(zlib.crc32(socket.gethostname().encode()), np.uint32))
    local_process_count = int((host_ids == host_ids[jax.process_index()]).sum())
    return min([psutil.virtual_memory().available, *_list_cgroup_limits()]) // local_process_count


def measure_device_memory() -> int:
    """Return the bytes that a step may use on the smallest device. Every process must call this."""
    limits = [(device.memory_stats() or {}).get("bytes_limit") for device in jax.local_devices()]
    host_bytes_per_device = measure_host_memory() // len(limits)  # CPU devices have no limit of their own
    mebibytes = min(limit or host_bytes_per_device for limit in limits) >> 20
    return int(gather_from_processes(np.array(mebibytes, np.int32)).min()) << 20


def _list_cgroup_limits() -> Iterator[int]:
    """Yield what the limits of a container or a Slurm job leave to this process, in cgroups v1 and v2."""
    used_bytes = psutil.Process().memory_info().rss  # a cgroup's own usage includes the page cache
    for line in _PROCESS_CGROUPS.read_text().splitlines() if _PROCESS_CGROUPS.exists() else ():
        _, controllers, group = line.split(":", 2)
        relative_path = Path(group.lstrip("/"))
        for directory in (relative_path, *relative_path.parents) if controllers in ("", "memory") else ():
            name = "memory.limit_in_bytes" if controllers else "memory.max"
            with suppress(OSError, ValueError):  # the root has no such file, and "max" is no limit
                yield max(0, int((_CGROUP_ROOT / controllers / directory / name).read_text()) - used_bytes)
