"""Process-wide settings for speed. The commands and their API functions apply them; an import never does."""

import logging
import os
import shutil
from importlib.metadata import entry_points

import jax

from yolojax.allocator import reuse_freed_memory
from yolojax.runtime.compilation_cache import enable_compilation_cache

log = logging.getLogger(__name__)

LATEST_TESTED_JAX = (0, 12, 2)  # any release may remove a flag, and XLA aborts on an unknown one
CPU_FLAGS = "--xla_cpu_prefer_vector_width=512"  # 5% faster with AVX-512
# 20% less temporary memory. Detection is faster with the default, which runs branches concurrently.
TRAINING_CPU_FLAGS = f"{CPU_FLAGS} --xla_cpu_scheduler_type=CPU_SCHEDULER_TYPE_MEMORY_OPTIMIZED"


def configure_process(*, training: bool = False) -> None:
    """Tune the allocator, XLA and the compilation cache. XLA's flags apply only before JAX's first use."""
    reuse_freed_memory(on_all_threads=not training)
    _configure_cpu_backend(TRAINING_CPU_FLAGS if training else CPU_FLAGS)
    enable_compilation_cache()
    logging.getLogger("absl").setLevel(logging.ERROR)  # Orbax and Grain log routine events there
    if shutil.which("nvidia-smi") and not entry_points(group="jax_plugins"):
        log.warning(
            'This machine has NVIDIA\'s driver, but JAX is CPU-only. To use a GPU: pip install "jax[cuda12]"'
        )


def _configure_cpu_backend(flags: str) -> None:
    if jax.version.__version_info__ <= LATEST_TESTED_JAX:
        os.environ.setdefault("XLA_FLAGS", flags)
    jax.config.update("jax_cpu_enable_async_dispatch", False)  # every result is needed immediately
