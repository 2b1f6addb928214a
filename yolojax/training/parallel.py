"""Runs the training step on every device of every process, with `pmap`."""

import dataclasses
from typing import Any

import jax
import numpy as np
from jax import Array, lax
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from yolojax.allocator import release_freed_memory
from yolojax.pipeline.loader import Batch
from yolojax.training.batch_size import BatchLayout
from yolojax.training.progress import TimingEstimate
from yolojax.training.state import TrainState
from yolojax.training.step import TrainStep

AXIS = "devices"
SIGNAL_COUNT = 1 + len(TimingEstimate._fields)  # a stop request, and the timing


class ParallelStep:
    """A `TrainStep` with a replica of its `state` on each device."""

    def __init__(self, step: TrainStep, state: TrainState, layout: BatchLayout) -> None:
        step = dataclasses.replace(step, axis_name=AXIS)
        self.layout = layout  # all but its device count may change
        self.step_bytes = 0  # on each device, for the input that was compiled last
        devices = jax.local_devices()[: layout.device_count]
        self._device_count = len(devices)
        self._sharding = NamedSharding(Mesh(np.array(devices), (AXIS,)), PartitionSpec(AXIS))
        # The state's buffers are donated, so they must not alias the caller's arrays.
        self.state: TrainState = jax.device_put(
            state, self._sharding.update(spec=PartitionSpec()), may_alias=False
        )

        def run_replica(state: TrainState, batch: Batch, index: Array, rate: Array, signals: Array) -> Any:
            return *step(state, batch, index, rate), lax.pmax(signals, AXIS)

        subset = devices if layout.device_count < jax.device_count() else None
        self._step = jax.pmap(
            run_replica,
            AXIS,
            in_axes=(None, 0, None, None, 0),
            out_axes=None,
            devices=subset,
            donate_argnums=0,
        )
        self._compiled_shapes: set[tuple[int, ...]] = set()
        self._used_shapes: set[tuple[int, ...]] = set()

    def shard_batch(self, batch: Batch) -> Batch:
        """Transfer this process's rows to its devices, as [devices, microbatches, images, ...]."""
        leading_shape = self._device_count, self.layout.microbatch_count, -1
        shards = jax.tree.map(lambda array: array.reshape(*leading_shape, *array.shape[1:]), batch)
        return jax.device_put(shards, self._sharding)

    def compile(self, batch: Batch) -> int:
        """Compile the step for a sharded `batch`, and return the bytes that it needs on each device."""
        arguments = self._build_arguments(batch, 0, 0.0, np.zeros(SIGNAL_COUNT, np.float32))
        usage = self._step.lower(self.state, *arguments).compile().memory_analysis()
        self._compiled_shapes.add(batch.images.shape)
        release_freed_memory()  # the compiler's, before the step allocates its own
        self.step_bytes = usage.temp_size_in_bytes + usage.argument_size_in_bytes if usage else 0
        return self.step_bytes

    def __call__(self, batch: Batch, step_index: int, learning_rate: float, signals: np.ndarray) -> Any:
        """Dispatch a step on a sharded `batch`, without waiting for it.

        `copy_to_host` of the result gives the loss terms, and the maximum of `signals` [SIGNAL_COUNT] over
        all processes.
        """
        if (shape := batch.images.shape) not in self._compiled_shapes:
            self.compile(batch)
        self.state, *result = self._step(
            self.state, *self._build_arguments(batch, step_index, learning_rate, signals)
        )
        if shape not in self._used_shapes:  # the first call may fragment the heap for the second's workspace
            self._used_shapes.add(shape)
            release_freed_memory()
        return jax.copy_to_host_async(result)

    def _build_arguments(
        self, batch: Batch, step_index: int, learning_rate: float, signals: np.ndarray
    ) -> Any:
        return (
            batch,
            np.int32(step_index),
            np.float32(learning_rate),
            np.tile(signals, (self._device_count, 1)),
        )


def get_max_pending_steps() -> int:
    """Return how many steps the host dispatches ahead, so that an accelerator never waits for it."""
    return 0 if jax.default_backend() == "cpu" else 2


def copy_to_host(replicas: Any, *, copy: bool | None = True) -> Any:
    """Return one replica as NumPy arrays. With `copy=None` they may be views, valid until the next step."""
    return jax.tree.map(lambda array: np.array(array.addressable_data(0), copy=copy), replicas)


def compute_local_rows(layout: BatchLayout) -> list[int]:
    """Return the rows of each global batch that this process loads, by device, microbatch and image.

    A microbatch has the same rows, and so the same batch-norm statistics, for any device count.
    """
    rows = np.arange(layout.batch_size).reshape(
        layout.microbatch_count, jax.process_count(), -1, layout.image_count
    )
    return rows[:, jax.process_index()].swapaxes(0, 1).ravel().tolist()
