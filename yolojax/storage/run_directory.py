"""A run directory: `config.json`, `metrics.jsonl`, `checkpoints/` and `report.html`. It is relocatable."""

import json
from collections.abc import Collection, Sequence
from pathlib import Path
from typing import Annotated, Any

import msgspec

from yolojax.errors import UserError
from yolojax.graph import Graph
from yolojax.layers import ModuleOutput
from yolojax.models.model import Model
from yolojax.runtime.atomic_write import write_atomically
from yolojax.storage.checkpoint import SavedCheckpoint, load_latest_checkpoint
from yolojax.storage.migrations import FORMAT, derive_format_3_holdout, migrate_manifest
from yolojax.structs import Record
from yolojax.user_code import UserCode, build_decode_hook

CONFIG, METRICS, CHECKPOINTS, REPORT = "config.json", "metrics.jsonl", "checkpoints", "report.html"


class Manifest(msgspec.Struct, frozen=True):
    """The contents of `config.json`. A model needs only this and a checkpoint, so no config file is run."""

    format: int
    settings: dict[str, Any]  # by dotted key
    data_fingerprint: str
    names: tuple[str, ...]
    category_ids: tuple[int, ...] | None
    crop_size: tuple[int, int] = msgspec.field(name="window")  # (width, height) of a training sample
    graph: Graph = msgspec.field()  # as trained: with the dataset's classes, input size and anchors
    pretrained_layer_count: int  # the leading layers that started from pretrained weights
    initial_ap50: float  # of those weights on training images, or 0 unless `initial_ap_factor` needed it
    allows_flip: bool  # false if `augment.check_flip` found that flips change labels
    release: str | None = None  # that started the run, if it recorded that
    holdout: tuple[str, ...] | None = ()  # the keys of the images held out from train; None before format 4
    batch_size: int | None = None  # that the run chose, if `train.batch_size` is not set
    rate_factor: float = 1.0  # multiplies `optimizer.rate`, for that batch size

    def select_holdout(self, records: Sequence[Record], fraction: float) -> Collection[str]:
        """Return the keys of the images that this run holds out from its training `records`."""
        return derive_format_3_holdout(records, fraction) if self.holdout is None else self.holdout


class _Version(msgspec.Struct):
    format: Annotated[int, msgspec.Meta(ge=1)]


class _Sections(msgspec.Struct):
    """What every format has, and migrations rely on."""

    settings: dict[str, Any]
    names: tuple[str, ...]
    graph: dict[str, Any]


def write_manifest(directory: Path, manifest: Manifest) -> None:
    write_atomically(
        directory / CONFIG, msgspec.json.format(msgspec.json.encode(manifest, enc_hook=str), indent=1)
    )


def read_manifest(directory: Path, user_code: Sequence[UserCode] = ()) -> Manifest:
    """Return the run's `config.json`, migrated to the current format. `user_code` resolves its names."""
    path = directory / CONFIG
    if not path.is_file():
        raise UserError(f"{directory} is not a run directory: it has no {CONFIG}. Give one that train wrote")
    try:
        document = msgspec.json.decode(path.read_text(encoding="utf-8-sig"))
        if (version := msgspec.convert(document, _Version).format) > FORMAT:
            raise UserError(
                f"{directory} has run format {version}; this yolojax reads up to {FORMAT}. Upgrade it"
            )
        msgspec.convert(document, _Sections)
        return msgspec.convert(migrate_manifest(document), Manifest, dec_hook=build_decode_hook(user_code))
    except (msgspec.DecodeError, UnicodeError) as error:
        raise UserError(f"{path} is corrupt, or is not a yolojax run's: {error}") from None


def read_model(directory: Path, user_code: Sequence[UserCode] = ()) -> Model:
    """Return the EMA weights with the best validation AP, or the latest if there is no val split."""
    manifest = read_manifest(directory, user_code)
    for code in manifest.graph.user_code:
        code.check_available()
    for layer in manifest.graph.layers:
        if (
            isinstance(layer, ModuleOutput)
            and not layer.level
            and layer.variable_shapes != layer.code.value.shapes
        ):
            raise UserError(f"{directory}: the config's {layer.code} has other variables than the run's")
    checkpoint = load_latest_checkpoint(directory / CHECKPOINTS, ("model",))
    if checkpoint is None:
        raise UserError(f"{directory} has no checkpoint yet. Wait for one, or resume its training")
    return restore_model(manifest, checkpoint)


def restore_model(manifest: Manifest, checkpoint: SavedCheckpoint) -> Model:
    variables = {"batch_stats": {}, **checkpoint.arrays["model"]}  # an empty collection is not stored
    return Model(
        manifest.graph, variables, manifest.names, manifest.category_ids, holdout=manifest.holdout or ()
    )


def read_metrics(directory: Path) -> list[dict[str, Any]]:
    """Return the complete rows of `metrics.jsonl`, one for each step."""
    with (directory / METRICS).open(encoding="utf-8") as lines:
        return [json.loads(line) for line in lines if line.endswith("\n")]
