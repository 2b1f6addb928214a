"""External causes that end a run early: signals, a full disk, insufficient memory, a failed host."""

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager

import jax

from yolojax.errors import UserError
from yolojax.training.batch_size import BatchLayout


@contextmanager
def handle_stop_signals(stop_requested: threading.Event) -> Iterator[None]:
    """Set `stop_requested` on SIGINT and SIGTERM. A second SIGINT raises `KeyboardInterrupt`."""
    is_main_thread = threading.current_thread() is threading.main_thread()

    def request_stop(signal_number: int, _: object) -> None:
        if stop_requested.is_set() and signal_number == signal.SIGINT:
            raise KeyboardInterrupt
        stop_requested.set()

    signal_numbers = (signal.SIGINT, signal.SIGTERM) if is_main_thread else ()
    previous_handlers = {number: signal.signal(number, request_stop) for number in signal_numbers}
    try:
        yield
    finally:
        for number, handler in previous_handlers.items():
            signal.signal(number, handler)


@contextmanager
def translate_runtime_errors(layout: BatchLayout) -> Iterator[None]:
    """Re-raise I/O, out-of-memory and multi-host errors as a `UserError` that says how to continue."""
    try:
        yield
    except OSError as error:
        raise UserError(
            f"could not write a file: {error}. If the disk is full, free some space. The same command "
            "resumes from the last checkpoint"
        ) from error
    except (jax.errors.JaxRuntimeError, MemoryError) as error:
        cause = (str(error).splitlines() or [""])[0]
        if is_out_of_memory(error):
            raise UserError(
                f"a step ran out of memory ({cause}). Try {_suggest_smaller_step(layout)}"
            ) from None
        if jax.process_count() > 1:
            raise UserError(
                f"a step across the hosts failed, so one has probably died ({cause}). "
                "Start the same command on all of them to resume from the last checkpoint"
            ) from None
        raise


def is_out_of_memory(error: Exception) -> bool:
    cause = (str(error).splitlines() or [""])[0]
    return isinstance(error, MemoryError) or "RESOURCE_EXHAUSTED" in cause or "out of memory" in cause.lower()


def _suggest_smaller_step(layout: BatchLayout) -> str:
    for microbatch_count in range(layout.microbatch_count + 1, layout.batch_size + 1):
        if layout.batch_size % (microbatch_count * layout.device_count) == 0:
            return f"`batch_size={layout.batch_size}` `train.accumulate={microbatch_count}`"
    return "a smaller `image_size`"
