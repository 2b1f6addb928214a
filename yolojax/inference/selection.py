"""The settings that select detections. They are not compiled into the program, so any call can set them."""

import difflib
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np

from yolojax.errors import UserError
from yolojax.metrics.names import match_class_names

MIN_TILE_SIZE = 32

type Classes = str | int | Iterable[str | int]


@dataclass(frozen=True)
class Selection:
    score: float
    nms_threshold: float
    max_detections: int | None
    labels: tuple[int, ...] | None  # None selects every class
    tile_size: int  # 0 disables tiles

    def __post_init__(self) -> None:
        for name, threshold in (("score", self.score), ("nms_threshold", self.nms_threshold)):
            if not 0 <= threshold <= 1:
                raise UserError(f"`{name}` must be from 0 to 1, got {threshold}")
        if self.max_detections is not None and self.max_detections < 1:
            raise UserError(f"`max_detections` must be at least 1, got {self.max_detections}")
        if self.tile_size and self.tile_size < MIN_TILE_SIZE:
            raise UserError(f"`tile_size` must be at least {MIN_TILE_SIZE}, or 0, got {self.tile_size}")

    def mask_labels(self, labels: np.ndarray) -> np.ndarray:
        """Return which of `labels` [N] are selected."""
        return np.ones(len(labels), bool) if self.labels is None else np.isin(labels, self.labels)


def find_labels(classes: Classes | None, names: Sequence[str]) -> tuple[int, ...] | None:
    """Return the index in `names` of each of `classes`, which are names in any known spelling, or indices."""
    if classes is None:
        return None
    items = classes if isinstance(classes, Iterable) and not isinstance(classes, str) else [classes]
    return tuple(_find_label(item, names) for item in items)


def _find_label(item: str | int, names: Sequence[str]) -> int:
    if isinstance(item, str) and (label := match_class_names([item], names)[0]) >= 0:
        return int(label)
    if str(item).isdecimal() and int(item) < len(names):
        return int(item)
    similar_names = difflib.get_close_matches(str(item), names) or names[:20]
    raise UserError(
        f"`classes`: the model has no class {item!r}. Its classes include {', '.join(similar_names)}"
    )
