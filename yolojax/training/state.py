"""The arrays that a training step updates, and their serialisation as a flat dict for checkpoints."""

from collections.abc import Collection, Mapping
from typing import Any, NamedTuple

import jax
import numpy as np

from yolojax.errors import UserError
from yolojax.structs import Array, Variables

type Params = dict[str, dict[str, Array]]  # layer -> name -> array

_SERIALIZED_FIELD_NAMES = ("params", "average", "batch_stats", "optimizer")  # fixed by the run format


def is_named(key: str, name: str) -> bool:
    """Return whether `key`, which is a dotted path in a user's module, is that of an array called `name`."""
    return key.rpartition(".")[2] == name


class TrainState(NamedTuple):
    """Random keys and the position in the dataset are functions of the step index, so they are not here."""

    params: Params
    ema_params: Params
    batch_stats: Params  # an EMA too
    optimizer_state: Any

    @property
    def ema_variables(self) -> Variables:
        """The variables for inference."""
        return {"params": self.ema_params, "batch_stats": self.batch_stats}

    def select_layers(self, param_names: Collection[str], statistics_names: Collection[str]) -> TrainState:
        """Return the state with the weights and the statistics of the named layers only."""
        return TrainState(
            {name: self.params[name] for name in param_names},
            {name: self.ema_params[name] for name in param_names},
            {name: self.batch_stats[name] for name in statistics_names},
            self.optimizer_state,
        )

    def merge(self, updated: TrainState) -> TrainState:
        """Return the state with the layers and the optimizer state of `updated`."""
        return TrainState(
            self.params | updated.params,
            self.ema_params | updated.ema_params,
            self.batch_stats | updated.batch_stats,
            updated.optimizer_state,
        )


def serialize_state(state: TrainState) -> dict[str, np.ndarray]:
    """Return the leaves of `state`, in order, by dotted path."""
    return {
        f"{field_name}.{jax.tree_util.keystr(path, simple=True, separator='.')}": leaf
        for field_name, tree in zip(_SERIALIZED_FIELD_NAMES, state, strict=True)
        for path, leaf in jax.tree.leaves_with_path(tree)
    }


def deserialize_state(arrays: Mapping[str, np.ndarray], template: TrainState) -> TrainState:
    """Invert `serialize_state`. Shapes are compared with those of `template`, which Orbax does not do."""
    expected_arrays = serialize_state(template)
    for name, expected in expected_arrays.items():
        actual_shape = np.shape(arrays[name]) if name in arrays else "no such array"
        if actual_shape != expected.shape:
            raise UserError(
                f"checkpoint array {name!r}: config.json implies shape {expected.shape}, got {actual_shape}. "
                "Restore the matching config.json, or use a new `output_directory`"
            )
    return jax.tree.unflatten(jax.tree.structure(template), [arrays[name] for name in expected_arrays])
