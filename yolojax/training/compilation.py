"""Compiles a run's step before training, at the batch layout that the devices can hold."""

import math
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import jax
import numpy as np

from yolojax.pipeline.loader import Batch
from yolojax.runtime.memory import measure_device_memory
from yolojax.structs import GroundTruth
from yolojax.training.batch_size import (
    BatchLayout,
    divide_batch,
    fit_layout_to_memory,
    propose_layout,
    restore_layout,
)
from yolojax.training.interruptions import is_out_of_memory
from yolojax.training.parallel import ParallelStep
from yolojax.training.state import TrainState
from yolojax.training.step import TrainStep


def select_initial_layout(step: TrainStep, train_count: int, stored_batch_size: int | None) -> BatchLayout:
    """Return the layout of the explicit batch size, else of the one that the run stored, else a proposal."""
    settings, device_count = step.config.train, jax.device_count()
    if settings.batch_size:
        return divide_batch(settings.batch_size, device_count, settings.accumulate)
    if stored_batch_size:
        return restore_layout(stored_batch_size, settings.accumulate)
    return propose_layout(settings, train_count, device_count, is_accelerator=jax.default_backend() != "cpu")


def compile_step(
    step: TrainStep,
    state: TrainState,
    layout: BatchLayout,
    input_size: tuple[int, int],
    box_capacity: int,
    *,
    is_resumed: bool,
) -> ParallelStep:
    """Return the step, compiled for `input_size`. An automatic batch size is fitted to memory."""
    device_bytes = measure_device_memory()
    parallel_step = ParallelStep(step, state, layout)

    def measure_step_bytes(candidate: BatchLayout) -> float:
        parallel_step.layout = candidate
        row_count, (width, height) = candidate.batch_size // jax.process_count(), input_size
        shape = (row_count, box_capacity)
        ground_truth = GroundTruth(
            np.zeros((*shape, 4), np.float32), np.zeros(shape, np.int32), np.zeros(shape, bool)
        )
        batch = Batch(np.zeros((row_count, height, width, step.graph.channels), np.uint8), ground_truth)
        try:
            return parallel_step.compile(parallel_step.shard_batch(batch))
        except jax.errors.JaxRuntimeError as error:  # a GPU's autotuning allocates each operation's buffers
            if not is_out_of_memory(error):
                raise
            return math.inf

    if step.config.train.batch_size:
        measure_step_bytes(layout)
    else:
        fit_layout_to_memory(layout, measure_step_bytes, device_bytes, keeps_batch_size=is_resumed)
    return parallel_step


@contextmanager
def run_concurrently[Result](function: Callable[[], Result]) -> Iterator[Callable[[], Result]]:
    """Run `function` during the block, and yield a function that waits for its result.

    With several processes it runs at that call instead, since all must communicate in the same order.
    """
    if jax.process_count() > 1:
        yield function
        return
    pool = ThreadPoolExecutor(1)
    try:
        yield pool.submit(function).result
    finally:
        pool.shutdown(wait=False)  # so that an error or Ctrl-C is reported at once
