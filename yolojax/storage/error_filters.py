"""Reduces a failed Orbax save or load to the one exception that it raises.

Orbax has a task for each array. If one fails, the others fail too, and each would print a traceback: from its
thread, when asyncio collects it, or when TensorStore calls back into the closed event loop.
"""

import functools
import logging
import sys
import warnings


@functools.cache
def silence_secondary_errors() -> None:
    """Install the filters once. They stay, since those tasks may be collected at any later time."""
    for name in ("asyncio", "absl"):
        logging.getLogger(name).addFilter(_is_unrelated_to_storage)
    warnings.filterwarnings("ignore", r"coroutine '\w+Handler\._background", RuntimeWarning)
    previous_hook = sys.unraisablehook

    def report_unraisable(event: sys.UnraisableHookArgs) -> None:
        if event.object is not None or str(event.exc_value) != "Event loop is closed":
            previous_hook(event)

    sys.unraisablehook = report_unraisable


def _is_unrelated_to_storage(record: logging.LogRecord) -> bool:
    return not (record.exc_info and ("orbax" in record.pathname or "tensorstore" in str(record.exc_info[1])))
