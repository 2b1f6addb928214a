"""TFDS preparation with one progress bar in place of TFDS's nested bars and messages."""

import contextlib
import io
import logging
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import filelock
import tensorflow_datasets as tfds
from tensorflow_datasets.core.utils import temporary_assignment, tqdm_utils
from tqdm import tqdm

from yolojax.runtime.console import create_progress_bar

log = logging.getLogger(__name__)


def is_prepared(builder: tfds.core.DatasetBuilder) -> bool:
    """Return `builder.is_prepared()`, without the warning that TFDS logs for a missing directory."""
    return builder.data_path.exists() and builder.is_prepared()


def prepare_builders(
    name: str, builders: Sequence[tfds.core.DatasetBuilder], image_count: int | None
) -> None:
    """Prepare the `builders` of `tfds:NAME`, which generate `image_count` examples (None if unknown)."""
    description = f"Preparing tfds:{name}"
    with (
        create_progress_bar(total=image_count, desc=description, unit=" images") as progress_bar,
        # `tfds.disable_progress_bar` sets this flag, but TFDS has no public getter to restore it with.
        temporary_assignment(tqdm_utils, "_active", False),
        contextlib.redirect_stdout(io.StringIO()),
    ):
        if progress_bar.disable:
            log.info("%s%s.", description, f" ({image_count:,} images)" if image_count else "")
        for builder in builders:
            with filelock.FileLock(Path(builder.data_dir_root) / f".{builder.name}.lock"):
                if is_prepared(builder):  # by another process, since `builder` was constructed
                    builder.info.read_from_directory(builder.data_dir)
                    progress_bar.update(builder.info.splits.total_num_examples)
                else:
                    _prepare_builder(builder, progress_bar)


def _prepare_builder(builder: tfds.core.DatasetBuilder, progress_bar: tqdm) -> None:
    # TFDS has no progress callback, but it calls `encode_example` once for each generated example.
    features = builder.info.features
    encode_example = features.encode_example

    def encode_and_count(example: dict[str, Any]) -> Any:
        progress_bar.update()
        return encode_example(example)

    features.encode_example = encode_and_count
    try:
        builder.download_and_prepare(download_config=tfds.download.DownloadConfig(try_download_gcs=False))
    finally:
        del features.encode_example  # records pickle `features`, and a closure cannot be pickled
