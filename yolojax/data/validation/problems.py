"""Dataset problems, and their reporting as errors and warnings."""

import logging
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import NamedTuple

from yolojax.errors import UserError

log = logging.getLogger(__name__)

FATAL = "Problems that stop training"
IMAGE_SKIPPED = "Images skipped"
SPLIT_SKIPPED = "Splits skipped"
MAX_REPORTED_PER_KIND = 5


class Problem(NamedTuple):
    """One problem in `file`. Reports group problems by `kind`; every kind except `FATAL` is recoverable."""

    file: Path
    line: int | None
    message: str
    kind: str = FATAL

    @property
    def fatal(self) -> bool:
        """Whether the dataset must be fixed before training."""
        return self.kind == FATAL

    def __str__(self) -> str:
        return f"{self.file}{f' line {self.line}' if self.line else ''}: {self.message}"


class FatalProblemError(UserError):
    """A fatal problem that aborts the parsing of `file`."""

    def __init__(self, file: Path, line: int | None, message: str) -> None:
        super().__init__(file, line, message)
        self.problem = Problem(file, line, message)

    def __str__(self) -> str:
        return str(self.problem)


def group_by_kind(problems: Iterable[Problem]) -> dict[str, list[Problem]]:
    """Group `problems` by `kind`, preserving their order."""
    groups: dict[str, list[Problem]] = {}
    for problem in problems:
        groups.setdefault(problem.kind, []).append(problem)
    return groups


def report_problems(problems: Iterable[Problem]) -> None:
    """Raise a `UserError` for the fatal `problems`. If there are none, log one warning per kind."""
    groups = group_by_kind(problems)
    if FATAL in groups:
        raise UserError("\n".join(_format_truncated(groups[FATAL])))
    for kind, group in groups.items():
        log.warning("%s (%d):\n  %s", kind, len(group), "\n  ".join(_format_truncated(group)))


def _format_truncated(problems: Sequence[Problem]) -> list[str]:
    lines = list(map(str, problems[:MAX_REPORTED_PER_KIND]))
    if omitted_count := len(problems) - len(lines):
        lines.append(f"and {omitted_count:,} more: `yolojax check` lists all.")
    return lines
