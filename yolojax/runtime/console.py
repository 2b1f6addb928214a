"""Progress bars and log messages on standard error, for terminals and notebooks."""

import logging
import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import Any

from tqdm import tqdm


def create_progress_bar(iterable: Iterable[Any] | None = None, **options: Any) -> tqdm:
    """Return a `tqdm` bar with `options`, which is disabled unless the output is a terminal or a notebook."""
    # A notebook's stream is not a TTY, but renders carriage returns. A text bar needs no ipywidgets.
    is_interactive = sys.stderr.isatty() or "ipykernel" in sys.modules
    return tqdm(iterable, disable=not is_interactive, **options)


class _ConsoleHandler(logging.Handler):
    """Writes each message above any active progress bar."""

    def __init__(self, format_message: Callable[[str], str]) -> None:
        super().__init__()
        self._format_message = format_message

    def emit(self, record: logging.LogRecord) -> None:
        tqdm.write(self._format_message(self.format(record)), sys.stderr)


@contextmanager
def log_to_console(format_message: Callable[[str], str] = str) -> Iterator[None]:
    """Print the `yolojax` logger's messages from level INFO, unless the application has configured it."""
    logger = logging.getLogger("yolojax")
    if logger.handlers or logger.level or logger.isEnabledFor(logging.INFO):
        yield
        return
    logger.handlers, logger.propagate = [_ConsoleHandler(format_message)], False
    logger.setLevel(logging.INFO)
    try:
        yield
    finally:
        logger.handlers, logger.propagate = [], True
        logger.setLevel(logging.NOTSET)
