"""The error for an unknown config key, which names the setting that was probably meant."""

import difflib
from collections.abc import Sequence

from yolojax.errors import UserError

# Other libraries' names for each setting. They select the suggestion, and are not accepted as keys.
_FOREIGN_NAMES = {
    "optimizer.rate": ("lr", "lr0", "base_lr", "learning_rate"),
    "optimizer.kind": ("optimizer", "opt"),
    "optimizer.weight_decay": ("wd", "decay"),
    "optimizer.clip_norm": ("grad_clip", "max_grad_norm", "gradient_clip_val"),
    "schedule.kind": ("schedule", "scheduler", "lr_scheduler", "cos_lr"),
    "schedule.final": ("lrf", "min_lr"),
    "train.average": ("ema", "ema_decay", "use_ema"),
    "train.batch_size": ("batch", "bs"),
    "train.image_size": ("imgsz", "img_size", "input_size"),
    "train.accumulate": ("subdivisions", "gradient_accumulation_steps"),
    "train.precision": ("amp", "dtype"),
    "augment.flip": ("fliplr", "hflip"),
    "validation.hold_out": ("val_split", "validation_split"),
    "loader.threads": ("workers", "num_workers"),
}


class UnknownSettingError(UserError):
    def __init__(self, key: str, known_keys: Sequence[str]) -> None:
        super().__init__(f"there is no setting {key}. Did you mean {_suggest_key(key, known_keys)}?")


def _suggest_key(key: str, known_keys: Sequence[str]) -> str:
    name = key.rpartition(".")[2].lower().replace("-", "_")
    matches = [known for known in known_keys if known.rpartition(".")[2] == name]
    matches += [known for known, foreign_names in _FOREIGN_NAMES.items() if name in foreign_names]
    return difflib.get_close_matches(key, matches or known_keys, n=1, cutoff=0)[0]
