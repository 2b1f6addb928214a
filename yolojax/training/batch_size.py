"""The default batch size, from the dataset, the devices and their memory, and its learning-rate factor."""

import logging
import math
from collections.abc import Callable
from typing import NamedTuple

import jax

from yolojax.config import Optimizer, Train
from yolojax.errors import UserError

log = logging.getLogger(__name__)

REFERENCE_BATCH_SIZE = 8  # the configs' learning rates are for this. A CPU gains nothing from more
MAX_IMAGES_PER_ACCELERATOR = 64
MIN_STEPS_PER_EPOCH, MIN_STEP_COUNT = 32, 1000  # a batch grows only while a run keeps these
MAX_MEMORY_FRACTION = 0.8  # validation and prefetched batches need the rest


class BatchLayout(NamedTuple):
    """The division of a global batch."""

    device_count: int  # over all processes
    microbatch_count: int
    image_count: int  # in one device's microbatch

    @property
    def batch_size(self) -> int:
        return self.device_count * self.microbatch_count * self.image_count


def propose_layout(
    settings: Train, train_count: int, device_count: int, *, is_accelerator: bool
) -> BatchLayout:
    """Return the layout of a new run on `train_count` images, before memory is considered."""
    divisor = device_count * settings.accumulate
    image_count = math.ceil(REFERENCE_BATCH_SIZE / divisor)
    max_batch_size = train_count / MIN_STEPS_PER_EPOCH
    if not (settings.steps or settings.minutes):
        max_batch_size = min(max_batch_size, settings.epochs * train_count / MIN_STEP_COUNT)
    if is_accelerator:
        largest_count = min(MAX_IMAGES_PER_ACCELERATOR, int(max_batch_size / divisor))
        image_count = max(image_count, _round_down_to_power_of_2(largest_count))
    return BatchLayout(device_count, settings.accumulate, image_count)


def restore_layout(batch_size: int, microbatch_count: int) -> BatchLayout:
    """Return a layout for the `batch_size` that a run chose on other hardware. Some devices may be idle."""
    device_count = jax.device_count()
    while jax.process_count() == 1 and batch_size % (device_count * microbatch_count):
        device_count -= 1
    return divide_batch(batch_size, device_count, microbatch_count)


def divide_batch(batch_size: int, device_count: int, microbatch_count: int) -> BatchLayout:
    if batch_size % (divisor := device_count * microbatch_count):
        raise UserError(
            f"a batch of {batch_size} is not divisible by {device_count} devices × "
            f"{microbatch_count} microbatches. Use `batch_size={math.ceil(batch_size / divisor) * divisor}`"
        )
    return BatchLayout(device_count, microbatch_count, batch_size // divisor)


def fit_layout_to_memory(
    layout: BatchLayout,
    measure_step_bytes: Callable[[BatchLayout], float],
    device_bytes: int,
    *,
    keeps_batch_size: bool,
) -> BatchLayout:
    """Shrink the microbatch until the compiled step fits. With `keeps_batch_size`, accumulate more."""
    budget = MAX_MEMORY_FRACTION * device_bytes
    while (step_bytes := measure_step_bytes(layout)) > budget and layout.image_count > 1:
        # Memory is at most proportional to the image count. It is infinite if compiling ran out of memory.
        max_count = max(1, layout.image_count * (budget / step_bytes or 0.5))
        image_count = next(count for count in range(int(max_count), 0, -1) if layout.image_count % count == 0)
        factor = layout.image_count // image_count if keeps_batch_size else 1
        layout = BatchLayout(layout.device_count, layout.microbatch_count * factor, image_count)
        log.info(
            "The step does not fit in %.1f GB. Trying microbatches of %d images.", budget / 1e9, image_count
        )
    return layout


def compute_batch_rate_factor(settings: Optimizer, batch_size: int) -> float:
    """Scale SGD's learning rate linearly, and that of normalised updates by the square root."""
    return (batch_size / REFERENCE_BATCH_SIZE) ** (1 if settings.kind == "sgd" else 0.5)


def _round_down_to_power_of_2(count: int) -> int:
    return 1 << count.bit_length() >> 1
