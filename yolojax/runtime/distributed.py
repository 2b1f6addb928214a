"""Multi-process JAX: initialisation, and communication outside the training step."""

import logging
import os
import re
from collections.abc import Mapping

import jax
import numpy as np
from jax.experimental import multihost_utils

from yolojax.errors import UserError

HEARTBEAT_TIMEOUT_SECONDS = 30


def initialize_distributed(coordinator: str | None, processes: int | None, rank: int | None) -> None:
    """Connect to the other processes: at `coordinator`, or else those of the Slurm job or TPU pod."""
    if jax.distributed.is_initialized():
        return
    jax.config.update("jax_enable_preemption_service", False)  # it would replace the SIGTERM handler
    try:
        jax.distributed.initialize(
            coordinator,
            processes,
            rank,
            None if coordinator else select_slurm_device_ids(os.environ),
            cluster_detection_method="deactivate" if coordinator else None,
            coordinator_bind_address=coordinator,  # the default is every interface
            heartbeat_timeout_seconds=HEARTBEAT_TIMEOUT_SECONDS,
        )
    except ValueError as error:
        raise UserError(
            f"no cluster was detected ({error}). Give `coordinator`, `processes` and `rank`"
        ) from None
    if not is_primary_process():
        logging.getLogger("yolojax").setLevel(logging.ERROR)


def select_slurm_device_ids(environment: Mapping[str, str]) -> list[int] | None:
    """Return this task's indices among its visible GPUs, or None outside Slurm.

    JAX's default is the GPU `SLURM_LOCALID`. That does not exist if Slurm shows each task only its own, and
    leaves GPUs idle if a node has fewer tasks.
    """
    visible_devices, layout = (
        environment.get(name) for name in ("CUDA_VISIBLE_DEVICES", "SLURM_STEP_TASKS_PER_NODE")
    )
    if not (visible_devices and layout) or "JAX_LOCAL_DEVICE_IDS" in environment:
        return None
    task_counts = [  # from a list such as 2(x3),1
        int(count)
        for count, repeats in re.findall(r"(\d+)(?:\(x(\d+)\))?", layout)
        for _ in range(int(repeats or 1))
    ]
    device_count, task_count = len(visible_devices.split(",")), task_counts[int(environment["SLURM_NODEID"])]
    if "SLURM_GPUS_PER_TASK" in environment or device_count < task_count:
        return list(range(device_count))
    start = int(environment["SLURM_LOCALID"]) * (task_device_count := device_count // task_count)
    return list(range(start, start + task_device_count))


def is_primary_process() -> bool:
    """Return whether this process writes the run directory's logs, report and `config.json`."""
    return jax.process_index() == 0


def gather_from_processes(array: np.ndarray) -> np.ndarray:
    """Return every process's `array`, stacked in rank order. It blocks until all have called it."""
    return multihost_utils.process_allgather(array) if jax.process_count() > 1 else array[None]
