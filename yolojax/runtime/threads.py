"""Thread pools for image decoding, hashing and JAX calls, all of which release the GIL."""

from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor

import cv2

CPU_COUNT = cv2.getNumberOfCPUs()  # unlike `os.process_cpu_count`, this respects a container's CPU quota


def prefetch_map[Item, Result](
    function: Callable[[Item], Result], items: Iterable[Item], thread_count: int, prefetch_count: int
) -> Iterator[Result]:
    """Map `function` over `items` in order, with at most `prefetch_count` submitted beyond the next one."""
    with ThreadPoolExecutor(thread_count) as pool:
        yield from pool.map(function, items, buffersize=prefetch_count)
