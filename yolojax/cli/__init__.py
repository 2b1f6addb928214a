"""The `yolojax` command. Each subcommand parses its options, calls the library and prints the result.

An option's `dest` is the name of the library parameter that it sets.
"""

import argparse
import io
import os
import signal
import sys
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import NoReturn

from yolojax import __version__
from yolojax.cli import check, evaluate, export, predict, train
from yolojax.cli.messages import format_parameters_as_options
from yolojax.errors import UserError
from yolojax.runtime.credentials import redact_urls

COMMANDS = {"train": train, "eval": evaluate, "predict": predict, "check": check, "export": export}


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        super().error(redact_urls(message))


class _Terminated(KeyboardInterrupt):
    """SIGTERM, which unwinds as SIGINT does, to finalize output files and remove temporary ones."""


def build_parser() -> argparse.ArgumentParser:
    parser = _Parser(
        prog="yolojax", description="Train and run YOLO detectors in JAX.", suggest_on_error=True
    )
    parser.add_argument("--version", action="version", version=__version__)
    commands = parser.add_subparsers(dest="command", required=True)
    for name, module in COMMANDS.items():
        subparser = commands.add_parser(name, help=module.__doc__, description=module.__doc__)
        module.add_arguments(subparser)
        subparser.set_defaults(format_message=partial(format_parameters_as_options, subparser))
    return parser


def main(argv: Sequence[str] | None = None) -> int:
    """Run one command and return its exit status."""
    args = build_parser().parse_args(argv)
    from yolojax.runtime.console import log_to_console  # after parsing, so that --help does not import tqdm

    if isinstance(sys.stdout, io.TextIOWrapper):  # a pipe's encoding may lack a class name's characters
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        with log_to_console(args.format_message), _raise_on_sigterm():
            return COMMANDS[args.command].run(args) or 0
    except BrokenPipeError:  # as in `yolojax predict --json | head`
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141
    except (UserError, OSError) as error:
        print(f"yolojax {args.command}: {args.format_message(redact_urls(str(error)))}", file=sys.stderr)
        return 2
    except KeyboardInterrupt as interrupt:
        return 128 + (signal.SIGTERM if isinstance(interrupt, _Terminated) else signal.SIGINT)


@contextmanager
def _raise_on_sigterm() -> Iterator[None]:
    def raise_terminated(*_: object) -> NoReturn:
        raise _Terminated

    is_main_thread = threading.current_thread() is threading.main_thread()
    previous_handler = signal.signal(signal.SIGTERM, raise_terminated) if is_main_thread else None
    try:
        yield
    finally:
        if previous_handler is not None:
            signal.signal(signal.SIGTERM, previous_handler)
