"""Cached downloads with checksum verification."""

import logging
import time
from collections.abc import Sequence
from pathlib import Path

import filelock
import pooch
import pooch.hashes
import requests

from yolojax.errors import UserError
from yolojax.runtime.atomic_write import stage_files
from yolojax.runtime.console import create_progress_bar

log = logging.getLogger(__name__)

TIMEOUT_SECONDS = (10, 30)  # (connect, read)
MAX_ATTEMPTS = 3  # for each URL
RETRY_DELAY_SECONDS = 1.0

_TRANSIENT_ERRORS = (requests.ConnectionError, requests.ReadTimeout, requests.exceptions.ChunkedEncodingError)


def fetch_file(name: str, urls: Sequence[str], checksum: str, directory: Path, *, hint: str = "") -> Path:
    """Return `directory / name` after verifying its checksum, downloading it first if it does not exist.

    Args:
        urls: Mirrors of the file, tried in order. A download is renamed to `name` only after verification.
        checksum: The algorithm and digest, such as "sha256:7d8c…" or "sha1:451c…".
        hint: A sentence appended to error messages.
    """
    path = directory / name
    if not path.exists():
        try:
            directory.mkdir(parents=True, exist_ok=True)
            with filelock.FileLock(directory / f".{name}.lock"):
                if not path.exists():  # the previous lock owner may have downloaded it
                    _download_file(path, urls, checksum, hint)
                    return path
        except OSError as error:
            message = (
                f"{path} is missing, and cannot be written ({error.strerror}). Copy the file there manually."
            )
            raise UserError(f"{message} {hint}".rstrip()) from None
    if not pooch.hashes.hash_matches(str(path), checksum):
        raise UserError(
            f"{path} does not have the checksum {checksum}: it is truncated or a different file. "
            f"Remove it to download it again. {hint}".rstrip()
        )
    return path


def _download_file(path: Path, urls: Sequence[str], checksum: str, hint: str) -> None:
    failures = []
    for url in urls:
        log.info("Downloading %s to %s", url, path.parent)
        for attempt_index in range(MAX_ATTEMPTS):
            try:
                return _retrieve_url(url, path, checksum)
            except OSError as error:  # includes the exceptions of `requests`
                response = getattr(error, "response", None)
                if isinstance(error, _TRANSIENT_ERRORS) and attempt_index + 1 < MAX_ATTEMPTS:
                    log.info("The connection failed. Trying again.")
                    time.sleep(RETRY_DELAY_SECONDS * attempt_index)
                    continue
                cause = error.strerror or type(error).__name__
                failures.append(f"{url} ({cause if response is None else f'HTTP {response.status_code}'})")
            except ValueError:
                failures.append(f"{url} (checksum mismatch)")
            break
    failure_list = "".join(f"\n  {failure}" for failure in failures) or " no URL is configured."
    raise UserError(
        f"could not download {path.name}. Tried:{failure_list}\n"
        f"Download it manually ({checksum}) and save it as {path}. {hint}".rstrip()
    )


def _retrieve_url(url: str, path: Path, checksum: str) -> None:
    with (
        create_progress_bar(
            total=1, desc=path.name, unit="B", unit_scale=True, delay=0.5, leave=False
        ) as progress_bar,
        stage_files([path], force=True) as (temporary_path,),
    ):
        # `pooch.retrieve` would create the file with mode 0600, whatever the umask.
        downloader = pooch.HTTPDownloader(
            progressbar=progress_bar, chunk_size=1 << 18, timeout=TIMEOUT_SECONDS
        )
        downloader(url, str(temporary_path), None)
        pooch.hashes.hash_matches(str(temporary_path), checksum, strict=True)
