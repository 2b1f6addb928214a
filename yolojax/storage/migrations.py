"""Upgrades the contents of an older `config.json` in memory. Reading it does not rewrite the file.

A format that adds a setting has a migration that fills in the value which disables it, so that older runs
resume with the behaviour that they had.
"""

import re
from collections.abc import Callable, Sequence
from typing import Any

from yolojax.data.holdout import compute_source_key, get_holdout_key
from yolojax.structs import Record

type Document = dict[str, Any]


def _migrate_format_1(document: Document) -> Document:
    """Format 2 stores every setting, and the graph's preprocessing and batch-norm parameters."""
    graph_fields: Document = {"letterbox_alignment": "center", "pad_value": 128}
    graph_fields |= {"input_mean": [0.0], "input_std": [1.0], "batch_norm_epsilon": 1e-5}
    # Format 1 omits these two if the run predates them. A value of 1 disables each.
    added_settings: Document = {"augment.after_mosaic": 1.0, "augment.growth": 1.0}
    added_settings |= {f"network.{name}": value for name, value in graph_fields.items()}
    return document | {
        "settings": added_settings | document["settings"],
        "graph": graph_fields | document["graph"],
    }


def _migrate_format_2(document: Document) -> Document:
    """Format 3 adds fine-tuning settings and stores the flip decision, which had followed the class names."""
    added_settings: Document = {
        "train.freeze": 0,
        "train.freeze_statistics": False,
        "optimizer.backbone_factor": 1.0,
        "optimizer.neck_factor": 1.0,
        "optimizer.relative": False,
        "optimizer.initial_ap_factor": 1.0,
        "augment.mosaic_start_epoch": 0.0,
        "augment.check_flip": True,
        "validation.early_stopping": None,
    }
    names = document["names"]
    words = re.findall(r"[a-z]+|[A-Z][a-z]+|[A-Z]+(?![a-z])", " ".join(names))
    has_directions = any(word.lower() in ("left", "right") for word in words)
    has_characters = sum(len(name) == 1 for name in names) >= 10
    return document | {
        "settings": added_settings | document["settings"],
        "pretrained_layer_count": 0,
        "initial_ap50": 0.0,
        "allows_flip": not (has_directions or has_characters),
    }


def _migrate_format_3(document: Document) -> Document:
    """Format 4 adds the dataset's layout settings, and stores the holdout: see `derive_format_3_holdout`."""
    added_settings: Document = dict.fromkeys(("format", "splits", "unlabeled"))
    return document | {"settings": added_settings | document["settings"], "holdout": None}


def _migrate_format_4(document: Document) -> Document:
    """Format 5 adds tiles, Darknet's resizing and custom code. New fields of layers have defaults."""
    graph_fields: Document = {"tile_size": 0, "resize": "bilinear"}
    added_settings: Document = {f"network.{name}": value for name, value in graph_fields.items()}
    return document | {
        "settings": {"loss.box_function": None} | added_settings | document["settings"],
        "graph": graph_fields | document["graph"],
    }


def derive_format_3_holdout(records: Sequence[Record], fraction: float) -> set[str]:
    """Return the holdout of a run in format 1 to 3, which stored only its `fraction`."""
    key_by_digest: dict[bytes | None, bytes] = {}
    groups: dict[bytes, list[Record]] = {}
    for record in records:
        groups.setdefault(key_by_digest.setdefault(record.digest, compute_source_key(record)), []).append(
            record
        )
    selected: list[Record] = []
    for _, group in sorted(groups.items()):
        if len(selected) < max(1, round(fraction * len(records))) and len(selected) + len(group) < len(
            records
        ):
            selected += group
    return set(map(get_holdout_key, selected))


_MIGRATIONS: dict[int, Callable[[Document], Document]] = {
    1: _migrate_format_1,
    2: _migrate_format_2,
    3: _migrate_format_3,
    4: _migrate_format_4,
}
FORMAT = max(_MIGRATIONS) + 1


def migrate_manifest(document: Document) -> Document:
    """Return `document` in the current `FORMAT`."""
    for version in range(document["format"], FORMAT):
        document = _MIGRATIONS[version](document) | {"format": version + 1}
    return document
