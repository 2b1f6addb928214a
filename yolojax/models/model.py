"""A network's graph, variables and class names."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple

from yolojax.graph import Graph
from yolojax.structs import Array, Variables


class ExportedProgram(NamedTuple):
    run: Callable[[Array], Sequence[Array]]  # images [B, H, W, C] in [0, 1] -> boxes and scores
    thresholds: Mapping[str, float]  # the `score` and `nms_threshold` of its own NMS, if it has one


@dataclass(frozen=True, eq=False)
class Model:
    graph: Graph
    variables: Variables  # {"params": ..., "batch_stats": ...}, keyed by `get_layer_name(index)`
    names: tuple[str, ...]
    category_ids: tuple[int, ...] | None = None  # each class's id in the COCO annotations used for training
    # "darknet" if `variables` were read from a `.weights` file, which a Darknet export then reproduces.
    origin: Literal["darknet"] | None = None
    holdout: tuple[str, ...] = ()  # the keys of the training images that its run validated on
    program: ExportedProgram | None = None  # replaces the layers and variables, for an exported file
