"""Extraction of a zipped dataset into the cache."""

import hashlib
import logging
import lzma
import shutil
import tempfile
import zipfile
import zlib
from pathlib import Path

from yolojax.errors import UserError
from yolojax.runtime.cache import get_cache_directory

log = logging.getLogger(__name__)

MAX_EXPANSION_FACTOR = 200  # for archives whose contents exceed `UNCHECKED_BYTES`
UNCHECKED_BYTES = 1 << 30


def extract_archive(file: Path) -> Path:
    """Return a directory with the contents of the zip `file`, which is extracted only once."""
    try:
        with zipfile.ZipFile(file, metadata_encoding="utf-8") as archive:  # macOS omits the UTF-8 flag
            members = [(member.filename, member.CRC, member.file_size) for member in archive.infolist()]
            key = hashlib.sha256(repr(members).encode()).hexdigest()[:16]
            directory = get_cache_directory("archives").absolute() / key / file.stem
            if not directory.exists():
                _extract_members(archive, file, directory)
    except (zipfile.BadZipFile, zlib.error, lzma.LZMAError, EOFError) as error:
        raise UserError(f"{file} is truncated or corrupt ({error}). Download it again.") from None
    except UnicodeDecodeError:
        raise UserError(
            f"{file} has file names that are not UTF-8. Extract it, and pass the directory."
        ) from None
    except RuntimeError as error:  # encryption, or an unsupported compression method
        raise UserError(f"{file} cannot be read ({error}). Extract it, and pass the directory.") from None
    log.info("Reading %s from its copy in %s.", file.name, directory)
    return directory


def _extract_members(archive: zipfile.ZipFile, file: Path, directory: Path) -> None:
    byte_count = sum(member.file_size for member in archive.infolist())
    if byte_count > max(UNCHECKED_BYTES, MAX_EXPANSION_FACTOR * file.stat().st_size):
        raise UserError(
            f"{file} expands to {byte_count:,} bytes, over {MAX_EXPANSION_FACTOR} times its size. "
            "If you trust it, extract it, and pass the directory."
        )
    for member in archive.infolist():
        member.filename = member.filename.replace("\\", "/")  # as PowerShell 5 writes paths
    try:
        directory.parent.mkdir(parents=True, exist_ok=True)
        if byte_count > shutil.disk_usage(directory.parent).free:
            raise OSError(f"it needs {byte_count:,} bytes")
        with tempfile.TemporaryDirectory(prefix=".staging-", dir=directory.parent) as staging_directory:
            contents = Path(staging_directory, "contents")
            contents.mkdir()
            archive.extractall(contents, archive.infolist())  # which stays inside `contents`
            contents.rename(directory)
    except OSError as error:
        if not directory.exists():  # otherwise another process has extracted it
            hint = "Set YOLOJAX_CACHE to a writable directory with enough space."
            raise UserError(f"{file} cannot be extracted into {directory}: {error}. {hint}") from None
