"""One training step, as a pure function of one device's shard of a batch."""

from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import Array, lax
from msgspec.structs import replace

from yolojax import network
from yolojax.config import Config
from yolojax.graph import Graph, scale_pixels, with_logits
from yolojax.heads import build_head
from yolojax.pipeline.loader import Batch
from yolojax.structs import Variables
from yolojax.training.fine_tuning import FineTuning
from yolojax.training.optimizer import build_optimizer
from yolojax.training.state import Params, TrainState


@dataclass(frozen=True)
class TrainStep:
    """The loss, optimizer and weight averaging of `config`, for `graph`. A call is a pure function."""

    config: Config
    graph: Graph
    pretrained_layer_count: int = 0
    axis_name: str | None = None  # of the `pmap` or `shard_map` whose devices share the batch

    @cached_property
    def fine_tuning(self) -> FineTuning:
        return FineTuning(self.config, self.graph, self.pretrained_layer_count)

    @property
    def compute_dtype(self) -> np.dtype:
        if (precision := self.config.train.precision) == "auto":
            return jnp.dtype("float32" if jax.default_backend() == "cpu" else "bfloat16")
        return jnp.dtype(precision)

    def create_state(self, variables: Variables) -> TrainState:
        """Return the state before the first step, as host arrays."""
        params = variables["params"]
        abstract_state = jax.eval_shape(
            build_optimizer(self.config.optimizer).init, self._select_trainable(params)
        )
        optimizer_state = jax.tree.map(lambda leaf: np.zeros(leaf.shape, leaf.dtype), abstract_state)
        return TrainState(params, params, variables["batch_stats"], optimizer_state)

    def __call__(
        self, state: TrainState, batch: Batch, step_index: Array, learning_rate: Array
    ) -> tuple[TrainState, dict[str, Array]]:
        """Return the new state and loss terms, for leading `batch` axes [images] or [microbatches, images].

        If the loss, a gradient or a statistic is not finite, the state is unchanged and `loss` is NaN.
        """
        batch = jax.tree.map(lambda array: array[None], batch) if batch.images.ndim == 4 else batch
        key = jax.random.fold_in(jax.random.key(self.config.train.seed), step_index)
        # For float32 operands, an accelerator would otherwise multiply in TF32 or bfloat16.
        with jax.default_matmul_precision("float32" if self.compute_dtype == jnp.float32 else None):
            gradients, (terms, batch_stats) = self._average_over_devices(
                self._compute_gradients(state, batch, key)
            )
        loss = sum(terms.values())
        is_finite = jnp.isfinite(loss + optax.tree.norm((gradients, batch_stats)))
        select_if_finite = partial(jax.tree.map, partial(jnp.where, is_finite))

        old = state.select_layers(gradients, batch_stats)
        optimizer = build_optimizer(self.config.optimizer)
        updates, optimizer_state = optimizer.update(gradients, old.optimizer_state, old.params)
        updates = self.fine_tuning.scale_updates(updates, old.params)
        params = optax.tree.add_scale(old.params, -learning_rate, updates)
        # Without the barrier, XLA recomputes the update for the EMA, from a copy of the old weights.
        params = lax.optimization_barrier(select_if_finite(params, old.params))

        # The EMA's horizon grows with the step index, so one setting serves short and long runs.
        ema_step_size = 1 / (1 + self.config.train.average * step_index)
        ema_params = optax.incremental_update(params, old.ema_params, ema_step_size)
        batch_stats = optax.incremental_update(batch_stats, old.batch_stats, ema_step_size)
        new = TrainState(params, *select_if_finite((ema_params, batch_stats, optimizer_state), old[1:]))
        return state.merge(new), {"loss": jnp.where(is_finite, loss, jnp.nan), **terms}

    def _select_trainable(self, params: Params) -> Params:
        frozen_layers = self.fine_tuning.frozen_layers
        return {name: arrays for name, arrays in params.items() if name not in frozen_layers}

    def _compute_gradients(self, state: TrainState, batch: Batch, key: Array) -> Any:
        """Return `(gradients, (terms, batch_stats))`, averaged over the microbatches."""
        params = self._select_trainable(state.params)

        def differentiate(microbatches: Batch, indices: Array) -> Any:
            microbatch, index = jax.tree.map(lambda array: array[0], (microbatches, indices))
            compute_gradients = jax.grad(self._compute_loss, has_aux=True)
            return compute_gradients(params, state, microbatch, jax.random.fold_in(key, index))

        indices = jnp.arange(len(batch.images))
        if len(indices) == 1:  # an accumulator would be a second copy of the gradients
            return differentiate(batch, indices)
        mean = optax.microbatching.AccumulationType.MEAN
        return optax.microbatch(differentiate, (0, 1), 1, mean)(batch, indices)

    def _compute_loss(self, params: Params, state: TrainState, batch: Batch, key: Array) -> tuple[Array, Any]:
        settings = self.config.train
        outputs, batch_stats = network.apply_training(
            with_logits(self.graph),
            {"params": state.params | params, "batch_stats": state.batch_stats},
            scale_pixels(batch.images),
            key,
            axis_name=self._get_reduction_axis(),
            dtype=self.compute_dtype,
            fast=settings.fast_paths,
            frozen_statistics=self.fine_tuning.frozen_statistics,
        )
        image_count, height, width, _ = batch.images.shape
        head = build_head(replace(self.graph, height=height, width=width))
        sums = jax.vmap(partial(head.compute_loss, settings=self.config.loss))(outputs, batch.ground_truth)
        # Both are means over images, so their ratio is that of the sums over all devices.
        normalizer = self._average_over_devices(lax.stop_gradient(sums.normalizer).mean())
        normalizer = jnp.maximum(normalizer, 1 / (image_count * self._count_devices()))
        terms = {name: values.mean() / normalizer for name, values in sums.terms.items()}
        return optax.tree.sum(terms), (terms, batch_stats)

    def _count_devices(self) -> int:
        return lax.axis_size(self.axis_name) if self.axis_name else 1

    def _get_reduction_axis(self) -> str | None:
        """Return None on a single device, where XLA would still copy every all-reduced array."""
        return self.axis_name if self._count_devices() > 1 else None

    def _average_over_devices[Tree](self, tree: Tree) -> Tree:
        return lax.pmean(tree, self.axis_name) if self._get_reduction_axis() else tree
