"""The syntax of a `.cfg` file: sections of `key=value` lines, parsed as Darknet parses them."""

import logging
import re
from collections.abc import Collection
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from yolojax.errors import UserError

log = logging.getLogger(__name__)

MAX_TEXT_BYTES = 4 << 20
MAX_OPTION_VALUE = 1 << 20

# Darknet parses the numeric prefix of a value and ignores the remainder.
_INTEGER = re.compile(r"[+-]?[0-9]+")
_FLOAT = re.compile(r"[+-]?([0-9]+\.?[0-9]*|\.[0-9]+)([eE][+-]?[0-9]+)?")


class Option(NamedTuple):
    value: str
    line_number: int
    has_comment: bool


@dataclass
class Section:
    """One `[kind]` and its options. The getters validate values against the inclusive range `low`, `high`."""

    source: str
    line_number: int
    kind: str
    options: dict[str, Option] = field(default_factory=dict)

    def create_error(self, cause: str, key: str = "") -> UserError:
        """Return an error that names the line of option `key`, or of the section header if it is absent."""
        if option := self.options.get(key):
            return UserError(f"{self.source} line {option.line_number}: {key}={option.value[:80]} {cause}")
        return UserError(f"{self.source} line {self.line_number}: [{self.kind[:80]}] {cause}")

    def get_int(
        self, key: str, default: int | None = None, *, low: int = 1, high: int = MAX_OPTION_VALUE
    ) -> int:
        if key not in self.options and default is not None:
            return default
        return int(self._parse_number(key, self._get_value(key), _INTEGER, low, high))

    def get_float(self, key: str, default: float, *, low: float = 0, high: float = MAX_OPTION_VALUE) -> float:
        if key not in self.options:
            return default
        return self._parse_number(key, self._get_value(key), _FLOAT, low, high)

    def get_bool(self, key: str, default: bool = False) -> bool:
        return bool(self.get_int(key, default, low=0))

    def get_ints(self, key: str, *, low: int, high: int) -> tuple[int, ...]:
        return tuple(int(self._parse_number(key, item, _INTEGER, low, high)) for item in self._get_items(key))

    def get_floats(self, key: str, *, low: float, high: float = MAX_OPTION_VALUE) -> tuple[float, ...]:
        return tuple(self._parse_number(key, item, _FLOAT, low, high) for item in self._get_items(key))

    def get_choice(self, key: str, default: str, choices: Collection[str]) -> str:
        if not (option := self.options.get(key)):
            return default
        if option.value not in choices:
            raise self.create_error(f"is not supported. Use one of: {', '.join(choices)}", key)
        if option.has_comment:
            cause = "is read without its trailing comment, which Darknet would parse as part of the value"
            log.warning("%s", self.create_error(cause, key))
        return option.value

    def _get_value(self, key: str) -> str:
        if key not in self.options:
            raise self.create_error(f"has no {key}=. Add it")
        return self.options[key].value

    def _get_items(self, key: str) -> list[str]:
        return self._get_value(key).removesuffix(",").split(",")

    def _parse_number(self, key: str, text: str, pattern: re.Pattern[str], low: float, high: float) -> float:
        match = pattern.match(text)
        if not match or not low <= float(match[0]) <= high:
            expected_type = "integers" if pattern is _INTEGER else "numbers"
            raise self.create_error(f"is out of range: expected {expected_type} from {low} to {high}", key)
        return float(match[0])


def read_text(path: Path, *, errors: str = "strict") -> str:
    """Read a UTF-8 file. The size limit avoids loading a weights file that was passed by mistake."""
    if not path.is_file():
        raise UserError(f"{path}: no such file. Check the path")
    if (size := path.stat().st_size) > MAX_TEXT_BYTES:
        raise UserError(
            f"{path}: {size:,} bytes exceeds the limit of {MAX_TEXT_BYTES:,} for a text file. Check the path"
        )
    try:
        return path.read_text(encoding="utf-8-sig", errors=errors)
    except UnicodeDecodeError:
        raise UserError(f"{path}: is not UTF-8 text. Save it as UTF-8") from None


def split_sections(text: str, source: str) -> list[Section]:
    """Split `text` into sections. Whitespace is ignored, and a duplicate key keeps its first value."""
    sections: list[Section] = []
    for line_number, raw_line in enumerate(text.split("\n"), start=1):
        line, *comment = re.split("[#;]", "".join(raw_line.split()), maxsplit=1)
        key, _, value = line.partition("=")
        if line.startswith("["):
            sections.append(Section(source, line_number, line[1:].removesuffix("]")))
        elif line and not sections:
            raise UserError(
                f"{source} line {line_number}: expected [net]. Is this a Darknet .cfg, saved as UTF-8?"
            )
        elif value:
            sections[-1].options.setdefault(key, Option(value, line_number, bool(comment)))
        elif line:
            log.warning(
                "%s line %d: skipped, as in Darknet, because it is not key=value", source, line_number
            )
    return sections
