"""`configure_process` affects the entire process, so it is tested in subprocesses."""

import os
import subprocess
import sys

import jax
import pytest

from yolojax.runtime.compilation_cache import enable_compilation_cache

PROGRAM = """
import os, sys
os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[: int(sys.argv[1])])

import jax, numpy
from yolojax.runtime.process import configure_process

configure_process()
jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)
print(jax.jit(jax.numpy.tanh).lower(numpy.ones((1000, 1000), "float32")).compile().as_text())
"""


@pytest.mark.skipif(
    sys.platform != "linux" or os.process_cpu_count() < 2, reason="needs CPU affinity and two cores"
)
def test_compilation_cache_is_keyed_by_core_count(tmp_path):
    settings = os.environ | {
        "YOLOJAX_CACHE": str(tmp_path),
        "JAX_PLATFORMS": "cpu",
        "JAX_NUM_CPU_DEVICES": "1",
    }

    def is_partitioned(cores):
        text = subprocess.check_output([sys.executable, "-c", PROGRAM, str(cores)], env=settings, text=True)
        return '"outer_dimension_partitions":["2"]' in text

    assert [is_partitioned(1), is_partitioned(2)] == [False, True]
    assert list(tmp_path.rglob("*tanh*"))


def test_distributed_processes_use_no_local_compilation_cache(monkeypatch):
    updates = {}
    monkeypatch.delenv("JAX_COMPILATION_CACHE_DIR", raising=False)
    monkeypatch.setattr(jax.distributed, "is_initialized", lambda: True)
    monkeypatch.setattr(jax.config, "update", updates.__setitem__)
    enable_compilation_cache()
    assert updates == {"jax_enable_compilation_cache": False}
