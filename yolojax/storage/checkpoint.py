"""Orbax checkpoints: one directory for each saved step, created atomically.

Each has the training `state`, the selected `model`, and `notes` with the progress and checksums. Arrays have
no device axis, so any number of devices can load them.
"""

import json
import logging
import shutil
import zlib
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import jax
import numpy as np
from orbax.checkpoint import v1 as ocp

from yolojax.errors import UserError
from yolojax.storage.error_filters import silence_secondary_errors

log = logging.getLogger(__name__)

RETAINED_COUNT = 2  # the newest, and a fallback in case that is corrupt
# This check ignores `active_processes`, so it would wait forever for the processes that do not save.
_COLLECTIVE_PATH_CHECK = "orbax.checkpoint.experimental.v1._src.saving.execution._check_directory_consistency"


class SavedCheckpoint(NamedTuple):
    step: int
    arrays: dict[str, Any]  # the requested items, as nested dicts
    progress: dict[str, Any]


def list_saved_steps(directory: Path) -> list[int]:
    """Return the steps that have a checkpoint, in ascending order."""
    return sorted(int(path.name) for path in directory.glob("*") if path.name.isdecimal())


def save_checkpoint(
    directory: Path, step: int, arrays: Mapping[str, Any], progress: Mapping[str, Any]
) -> None:
    """Write a checkpoint, then delete the oldest. Only one process may call this."""
    progress_json = json.dumps(progress)
    checksums = {
        name: _compute_checksum(tree) for name, tree in {**arrays, "progress": progress_json}.items()
    }
    notes = {"progress": progress_json, "checksums": checksums}
    try:
        with _configure_orbax():
            ocp.save_checkpointables(directory.resolve() / str(step), {**arrays, "notes": notes})
    except (OSError, ValueError) as error:  # TensorStore reports a full disk as a ValueError
        raise UserError(
            f"could not save step {step} in {directory}: {_summarize_error(error)}. If the disk is full, "
            "free some space. Earlier checkpoints are intact, and the same command resumes from the last"
        ) from None
    for old_step in list_saved_steps(directory)[:-RETAINED_COUNT]:
        # Orbax's retention deletes in place, so a kill could leave a partial checkpoint as a step.
        shutil.rmtree((directory / str(old_step)).rename(directory / f"{old_step}.old-tmp"))


def load_latest_checkpoint(directory: Path, item_names: tuple[str, ...]) -> SavedCheckpoint | None:
    """Return the items of the newest valid checkpoint, or None if `directory` has no checkpoint."""
    steps = list_saved_steps(directory)
    for step in reversed(steps):
        try:
            return _load_checkpoint(directory.resolve() / str(step), item_names)
        except Exception as error:  # Orbax and TensorStore have no common exception for corruption
            log.warning("The checkpoint %s is corrupt: %s.", directory / str(step), _summarize_error(error))
    if steps:
        raise UserError(f"every checkpoint in {directory} is corrupt. Restore a backup, or train a new run")
    return None


def discard_checkpoints_after(directory: Path, step: int) -> None:
    """Prepare to resume from `step`: delete unfinished saves, and rename later, corrupt checkpoints."""
    for temporary_directory in directory.glob("*-tmp*"):
        shutil.rmtree(temporary_directory)
    for corrupt_step in (saved_step for saved_step in list_saved_steps(directory) if saved_step > step):
        corrupt_count = len(list(directory.glob("*.corrupt*")))
        (directory / str(corrupt_step)).rename(directory / f"{corrupt_step}.corrupt{corrupt_count}")


@contextmanager
def _configure_orbax() -> Iterator[None]:
    """Every process has all arrays, so each saves or loads alone, and needs no file system in common."""
    silence_secondary_errors()
    context = ocp.Context()
    context.memory.deepcopy_host_arrays = False  # a save is synchronous
    with ExitStack() as stack:
        if jax.distributed.is_initialized():
            from unittest import mock

            index = jax.process_index()
            context.multiprocessing.primary_host, context.multiprocessing.active_processes = index, {index}
            context.multiprocessing.barrier_sync_key_prefix = f"process{index}"
            stack.enter_context(mock.patch(_COLLECTIVE_PATH_CHECK))
        stack.enter_context(context)
        yield


def _load_checkpoint(path: Path, item_names: tuple[str, ...]) -> SavedCheckpoint:
    with _configure_orbax():
        items = ocp.load_checkpointables(path, dict.fromkeys((*item_names, "notes")))
    notes = items.pop("notes")
    for name, tree in {**items, "progress": notes["progress"]}.items():
        if _compute_checksum(tree) != notes["checksums"][name]:
            raise ValueError(f"its {name} does not match its checksum")
    return SavedCheckpoint(int(path.name), items, json.loads(notes["progress"]))


def _compute_checksum(tree: Any) -> int:
    checksum = 0
    for leaf in jax.tree.leaves(tree):
        checksum = zlib.crc32(np.ascontiguousarray(leaf).data, checksum)
    return checksum


def _summarize_error(error: BaseException) -> str:
    while error.__cause__:  # Orbax reports any failure to load as an incompatible handler
        error = error.__cause__
    return (str(error).splitlines() or [type(error).__name__])[0].split(" [")[0][:400].rstrip(".")
