"""Size-limited reading of label files."""

import os
import re
from pathlib import Path

import msgspec

from yolojax.data.validation.problems import FatalProblemError

MAX_LABEL_BYTES = 64 << 20  # for a file with the labels of one image, or with the class names
PREFIX_BYTES = 1 << 16
MAX_SPLIT_FILE_BYTES = 4 << 30  # for a file that describes an entire split


def read_bytes(file: Path, max_bytes: int = MAX_LABEL_BYTES) -> bytes:
    """Return the contents of `file`. Raise `FatalProblemError` if it is unreadable or exceeds `max_bytes`."""
    try:
        with file.open("rb", buffering=0) as stream:
            if (byte_count := os.fstat(stream.fileno()).st_size) <= max_bytes:
                return stream.read()
    except OSError as error:
        raise FatalProblemError(file, None, f"the file cannot be read ({error.strerror}).") from None
    message = f"the file size of {byte_count:,} bytes exceeds the limit of {max_bytes >> 20:,} MiB."
    raise FatalProblemError(file, None, f"{message} Split it into smaller files.")


def read_text(file: Path, max_bytes: int = MAX_LABEL_BYTES) -> str:
    """Decode `file` as UTF-8, with or without a byte-order mark."""
    content = read_bytes(file, max_bytes)
    message = "the file is not UTF-8 text. Save it with the UTF-8 encoding."
    if b"\0" in content:  # UTF-16 text can be valid UTF-8, with a NUL after each character
        raise FatalProblemError(file, None, message)
    try:
        return content.decode("utf-8-sig")
    except UnicodeDecodeError as error:
        raise FatalProblemError(file, content.count(b"\n", 0, error.start) + 1, message) from None


def read_lines(file: Path, max_bytes: int = MAX_LABEL_BYTES) -> list[tuple[int, str]]:
    """Return (one-based line number, text) for each non-blank line, stripped of whitespace and quotes."""
    lines = (line.strip().strip('"') for line in read_text(file, max_bytes).splitlines())
    return [(line_number, line) for line_number, line in enumerate(lines, 1) if line]


def read_json[T](file: Path, schema: type[T], hint: str) -> T:
    """Parse `file` as `schema`, coercing "12" to 12. `hint` describes the schema in error messages."""
    text = read_text(file, MAX_SPLIT_FILE_BYTES)
    try:
        return msgspec.json.decode(text, type=schema, strict=False)
    except msgspec.ValidationError as error:
        raise FatalProblemError(file, None, f"{error}. {hint}") from None
    except (msgspec.DecodeError, RecursionError) as error:
        offset_match = re.search(r"\(byte (\d+)\)", str(error))
        line_number = text.encode().count(b"\n", 0, int(offset_match[1])) + 1 if offset_match else None
        raise FatalProblemError(file, line_number, f"{error}. Fix the JSON, or export it again.") from None


def read_prefix(file: Path) -> bytes:
    """Return the start of `file` for format detection, without NULs so that UTF-16 also matches."""
    try:
        with file.open("rb") as stream:
            return stream.read(PREFIX_BYTES).replace(b"\0", b"")
    except OSError:
        return b""
