"""Locks a run directory, and decides whether a command may resume the run in it."""

import logging
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from pathlib import Path

import filelock

from yolojax import __version__
from yolojax.config import Config, load_config
from yolojax.config.loading import LENGTH_KEYS, list_bundled_configs, unflatten_config
from yolojax.config.schema import LAYOUT_KEYS, flatten_config
from yolojax.errors import UserError
from yolojax.storage.run_directory import CHECKPOINTS, CONFIG, METRICS, Manifest, read_manifest

log = logging.getLogger(__name__)

# These do not affect the result. The dataset is compared by its fingerprint instead, so it may move.
MUTABLE_KEY_PREFIXES = ("data", *LAYOUT_KEYS, "tensorboard", "checkpoint.", "loader.")


@contextmanager
def lock_run_directory(directory: Path) -> Iterator[None]:
    """Create or open `directory` for one trainer. The OS releases the lock if the process dies."""
    if directory.is_file():
        raise UserError(f"{directory} is a file, but `output_directory` must be a directory")
    if (directory / CONFIG).exists():
        read_manifest(directory)
    elif any(directory.glob("[!.]*")):
        raise UserError(
            f"{directory} contains files that are not a run's. Choose an empty or new `output_directory`"
        )
    directory.mkdir(parents=True, exist_ok=True)
    try:
        lock = filelock.FileLock(directory / ".lock", blocking=False).acquire()
    except filelock.Timeout:
        raise UserError(
            f"another trainer is using {directory}. Stop it, or choose another `output_directory`"
        ) from None
    with lock:
        yield


def find_started_run(directory: Path, config: Config) -> Manifest | None:
    """Return the manifest of the run in `directory`, if that has taken a step."""
    has_metrics = any(path.stat().st_size for path in directory.glob(METRICS))
    is_started = has_metrics or any((directory / CHECKPOINTS).glob("*"))
    return read_manifest(directory, config.user_code) if is_started else None


def restore_config(
    directory: Path, manifest: Manifest, config: Config, explicit_keys: Collection[str] = ()
) -> Config:
    """Return the config that the run started with, updated with the mutable settings of `config`.

    Any other difference is an error, with one exception: another release may have had other defaults. So
    if the run is from one, a setting may differ where `config` has a value that this release supplies,
    unless the caller gave that value through one of `explicit_keys`.
    """
    requested = flatten_config(config)
    stored = flatten_config(unflatten_config(manifest.settings, str(directory / CONFIG), config.user_code))
    stored |= {key: value for key, value in requested.items() if key.startswith(MUTABLE_KEY_PREFIXES)}
    if manifest.batch_size and requested["train.batch_size"] == manifest.batch_size:
        requested["train.batch_size"] = None  # the run chose that size
    differing_keys = [key for key, value in requested.items() if value != stored[key]]
    default_keys = set()
    if differing_keys and manifest.release != __version__:
        default_keys = _find_default_keys(config) - set(explicit_keys)
        if not default_keys.issuperset(LENGTH_KEYS):  # the caller chose a length, so it must be the run's
            default_keys -= {"train.minutes", "train.steps"}
    for key in differing_keys:
        if key not in default_keys:
            difference = (
                "another network" if key == "network.layers" else f"{key}={stored[key]}, not {requested[key]}"
            )
            raise _build_conflict_error(directory, f"with {difference}. Repeat its command")
    if differing_keys:
        settings = ", ".join(f"{key}={stored[key]}" for key in differing_keys)
        log.info("This run was started by another release, and keeps its settings: %s.", settings)
    return unflatten_config(stored, str(directory / CONFIG))


def check_data_fingerprint(directory: Path, manifest: Manifest, fingerprint: str) -> None:
    if manifest.data_fingerprint != fingerprint:
        raise _build_conflict_error(directory, "on other images or labels. Restore them")


def _find_default_keys(config: Config) -> set[str]:
    """Return the keys whose value in `config` is the schema's, or a bundled config's for its network."""
    bundled = (load_config(name) for name in list_bundled_configs())
    defaults = [Config(config.network), *(other for other in bundled if other.network == config.network)]
    requested = flatten_config(config)
    return {
        key
        for default in defaults
        for key, value in flatten_config(default).items()
        if value == requested[key] and not key.startswith("network.")
    }


def _build_conflict_error(directory: Path, conflict: str) -> UserError:
    return UserError(
        f"{directory} contains a run {conflict} to resume it, or choose another `output_directory` "
        f'(with `weights="{directory}"` to start from it)'
    )
