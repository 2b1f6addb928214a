"""`yolojax.train_model`, which `yolojax train` calls."""

import hashlib
import os
import time
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from yolojax.config import Config, Train, override
from yolojax.config.loading import open_config
from yolojax.config.selection import BACKBONE_CONFIG, DEFAULT_CONFIG, select_config
from yolojax.darknet import read_cfg
from yolojax.data.discovery.explicit_splits import SplitsOption, format_splits_option
from yolojax.errors import UserError
from yolojax.runtime.console import log_to_console

if TYPE_CHECKING:
    from yolojax.models.model import Model
    from yolojax.storage.model_loading import ModelSource
    from yolojax.training import Callback, TrainingResult


@log_to_console()
def train_model(
    config: str | Path | Config | None = None,
    data: str | Path | None = None,
    *,
    weights: ModelSource | None = None,
    output_directory: str | Path | None = None,
    epochs: int | None = None,
    steps: int | None = None,
    minutes: float | None = None,
    batch_size: int | None = None,
    image_size: int | None = None,
    seed: int | None = None,
    images: str | Path | None = None,
    format: str | None = None,
    splits: SplitsOption | None = None,
    unlabeled: str | None = None,
    cfg: str | Path | None = None,
    names: str | Path | None = None,
    overrides: Mapping[str, Any] | None = None,
    callbacks: Sequence[Callback] = (),
    distributed: bool = False,
    coordinator: str | None = None,
    processes: int | None = None,
    rank: int | None = None,
) -> TrainingResult:
    """Train a detector, or resume the same run in `output_directory`. Omitted settings are the config's.

    Args:
        config: A bundled config's name, a Python file that defines `get_config()`, a `Config`, or a
            Darknet `.cfg` to train with the default recipe. By default the bundled config that suits
            `weights`, or without those "yolox_tiny".
        data: A dataset directory or description file, or a name such as "tfds:voc/2007".
        weights: The model to fine-tune, by path or name or as a loaded detector, or "none".
        output_directory: A directory or gs://BUCKET/RUN. By default runs/CONFIG, or runs/CONFIG-DATA.
        epochs: The run's length. Give at most one of `epochs`, `steps` and `minutes`.
        minutes: A time budget for the entire call.
        batch_size: Images per step, over all devices. By default it follows the data and the hardware.
        image_size: One square input size for the entire run.
        images: The image directory. See `yolojax.data.open_dataset` for this, `format`, `splits` and
            `unlabeled`, which replace what it would infer.
        cfg: The Darknet cfg of `weights`, if it is not in the same directory. Likewise `names`.
        overrides: Other settings by dotted key, such as `{"optimizer.rate": 1e-3}`.
        callbacks: Instances of `yolojax.training.Callback`.
        distributed: Connect to the other processes of a Slurm job or TPU pod. Elsewhere, also give process
            0's `coordinator` address as "host:port", the count of `processes`, and this one's `rank`.

    Returns:
        The selected model, its metrics and the run's progress. A run that was stopped by SIGINT, SIGTERM or
        a callback is saved, and has `progress.done` false.
    """
    start_time = time.monotonic()
    lengths = {"epochs": epochs, "steps": steps, "minutes": minutes}
    if sum(length is not None for length in lengths.values()) > 1:
        raise UserError("give only one of `epochs`, `steps` and `minutes`")
    _check_cluster_arguments(distributed, coordinator, processes, rank)
    is_loaded = weights is not None and not isinstance(weights, str | os.PathLike)
    paths = {
        "data": data,
        "images": images,
        "format": format,
        "splits": splits and format_splits_option(splits),
        "unlabeled": unlabeled,
        "weights": None if is_loaded else weights,
        "cfg": cfg,
        "names": names,
    }
    train_settings = lengths | {"batch_size": batch_size, "image_size": image_size, "seed": seed}
    changes: dict[str, Any] = {key: str(path) for key, path in paths.items() if path is not None}
    changes |= {f"train.{name}": value for name, value in train_settings.items() if value is not None}
    changes |= overrides or {}
    if config is None:
        if "data" not in changes:
            raise UserError("give `data`, such as a directory of labelled images, or a `config` that has it")
        config = _select_default_config(weights if is_loaded else changes.get("weights"), changes.get("cfg"))
    directory = output_directory or _get_default_directory(config, data)
    config = override(_open_config(config), changes)

    # Imported here, so that an invalid config fails before JAX loads, and `minutes` includes the imports.
    from yolojax.runtime.distributed import initialize_distributed
    from yolojax.runtime.process import configure_process

    if distributed:
        initialize_distributed(coordinator, processes, rank)
    configure_process(training=True)

    from yolojax.storage.model_loading import open_model
    from yolojax.training import train

    pretrained = open_model(weights) if weights and is_loaded else None
    if pretrained:
        changes["weights"] = _compute_weights_digest(pretrained)
        config = override(config, {"weights": changes["weights"]})
    return train(
        config,
        directory,
        callbacks=callbacks,
        pretrained=pretrained,
        explicit_keys=changes,
        start_time=start_time,
    )


def _select_default_config(weights: ModelSource | None, cfg: str | None) -> str:
    if cfg:
        return select_config(read_cfg(Path(cfg).expanduser()))
    if weights is None or (isinstance(weights, str) and weights.lower() == "none"):
        return DEFAULT_CONFIG
    from yolojax.models.timm_checkpoint import is_timm_checkpoint
    from yolojax.storage.model_loading import read_model_graph

    if is_timm_checkpoint(str(weights)):
        return BACKBONE_CONFIG
    return select_config(read_model_graph(weights))


def _open_config(source: str | Path | Config) -> Config:
    if not isinstance(source, Config) and Path(source).suffix.lower() == ".cfg":
        return Config(read_cfg(Path(source).expanduser()), train=Train(fit_input=False))
    return open_config(source)


def _check_cluster_arguments(
    distributed: bool, coordinator: str | None, processes: int | None, rank: int | None
) -> None:
    if (coordinator, processes, rank) == (None, None, None):
        return
    if not distributed or coordinator is None or processes is None or rank is None:
        raise UserError("give `distributed=True`, `coordinator`, `processes` and `rank` together")
    if not 0 <= rank < processes:
        raise UserError(f"`rank` must be from 0 to {processes - 1}, got {rank}")


def _get_default_directory(config: str | Path | Config, data: str | Path | None) -> Path:
    config_name = "custom" if isinstance(config, Config) else Path(config).stem
    if not data:
        return Path("runs", config_name)
    path = Path(data).resolve()
    if path.is_file():
        path = path.with_suffix("") if path.suffix.lower() == ".zip" else path.parent
    data_name = path.name.replace(":", "-")
    return Path("runs", f"{config_name}-{data_name}")


def _compute_weights_digest(model: Model) -> str:
    """Return the `weights` setting of a model that has no path, which a resumed run is compared by."""
    import jax
    import numpy as np

    digest = hashlib.sha256()
    for array in jax.tree.leaves(model.variables):
        digest.update(np.ascontiguousarray(array).data)
    return f"sha256:{digest.hexdigest()}"
