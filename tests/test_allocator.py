"""The allocator's settings last for the entire process, so they are tested in a subprocess."""

import platform
import subprocess
import sys

import pytest

PROGRAM = """
import mmap, sys
from pathlib import Path
from yolojax import allocator

BUFFER_BYTES = 50 << 20

def get_resident_bytes():
    return int(Path("/proc/self/statm").read_text().split()[1]) * mmap.PAGESIZE

def allocate_buffer():
    b"x" * BUFFER_BYTES

allocator.reuse_freed_memory(on_all_threads=sys.argv[1] == "True")
baseline_bytes = get_resident_bytes()
for action in (lambda: None, allocate_buffer, allocator.release_freed_memory):
    action()
    print((get_resident_bytes() - baseline_bytes) / BUFFER_BYTES)
"""


@pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="only glibc is tuned")
@pytest.mark.parametrize("on_all_threads", [True, False])
def test_freed_memory_is_kept_until_it_is_released(on_all_threads):
    fractions = subprocess.check_output([sys.executable, "-c", PROGRAM, str(on_all_threads)]).split()
    assert list(map(float, fractions)) == pytest.approx([0, 1, 0], abs=0.05)
