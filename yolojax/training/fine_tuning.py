"""How the trainer treats pretrained layers: which it freezes, and how it scales the others' updates."""

from dataclasses import dataclass
from functools import cached_property

import jax.numpy as jnp
import optax

from yolojax.config import Config
from yolojax.graph import Graph, compute_variable_shapes, find_predictor_index, get_layer_name
from yolojax.layers import Upsample
from yolojax.training.state import Params

REFERENCE_FILTER_RMS = 0.025  # `optimizer.relative` leaves the update of such a filter unscaled


@dataclass(frozen=True)
class FineTuning:
    """The settings apply to the first `pretrained_layer_count` layers of `graph`, except the predictors."""

    config: Config
    graph: Graph
    pretrained_layer_count: int

    @cached_property
    def pretrained_layers(self) -> dict[str, int]:
        """The index of each weighted layer that the settings apply to, by name."""
        predictor_indices = {find_predictor_index(self.graph, index) for index in self.graph.heads}
        indices = compute_variable_shapes(self.graph).keys() - predictor_indices
        return {get_layer_name(index): index for index in indices if index < self.pretrained_layer_count}

    @property
    def frozen_layers(self) -> set[str]:
        return {name for name, index in self.pretrained_layers.items() if index < self.config.train.freeze}

    @property
    def frozen_statistics(self) -> set[str]:
        """The layers whose batch norm uses its stored statistics."""
        return set(self.pretrained_layers) if self.config.train.freeze_statistics else self.frozen_layers

    def scale_updates(self, updates: Params, params: Params) -> Params:
        """Apply the backbone's and the neck's factors, and `optimizer.relative`."""
        settings, backbone_layer_count = self.config.optimizer, count_backbone_layers(self.graph)
        scaled = dict(updates)
        # A set's order varies between processes, which would defeat the compilation cache.
        for name in sorted(updates.keys() & self.pretrained_layers):
            is_backbone = self.pretrained_layers[name] < backbone_layer_count
            factor = settings.backbone_factor if is_backbone else settings.neck_factor
            scaled[name] = optax.tree.scale(factor, updates[name])
            if settings.relative and "kernel" in params[name]:
                kernel = params[name]["kernel"]
                filter_rms = jnp.sqrt((kernel.reshape(-1, kernel.shape[-1]) ** 2).mean(0))
                scaled[name]["kernel"] *= filter_rms / REFERENCE_FILTER_RMS
        return scaled


def count_backbone_layers(graph: Graph) -> int:
    """Return the index of the layer that feeds the first upsampling or predictor, where the neck starts."""
    upsample_indices = [index for index, layer in enumerate(graph.layers) if isinstance(layer, Upsample)]
    return max(0, min([find_predictor_index(graph, min(graph.heads)), *upsample_indices]) - 1)
