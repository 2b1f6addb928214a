"""The optimizer and the learning-rate schedule."""

import math

import jax
import optax

from yolojax.config import Optimizer, Schedule
from yolojax.training.muon import scale_by_muon
from yolojax.training.state import Params, is_named

MAX_WARMUP_FRACTION = 0.1


def build_optimizer(settings: Optimizer) -> optax.GradientTransformation:
    """Map gradients to updates. The host supplies the learning rate, since it may depend on elapsed time."""
    decay = optax.add_decayed_weights(settings.weight_decay, mask=_build_kernel_mask)
    clip = [optax.clip_by_global_norm(settings.clip_norm)] if settings.clip_norm else []
    if settings.kind == "sgd":
        return optax.chain(*clip, decay, optax.trace(settings.momentum))  # Darknet's order
    adam = optax.scale_by_adam(settings.momentum, 0.99)
    return optax.chain(
        *clip, scale_by_muon(settings.momentum, adam) if settings.kind == "muon" else adam, decay
    )


def _build_kernel_mask(params: Params) -> dict[str, dict[str, bool]]:
    return jax.tree.map_with_path(lambda path, _: is_named(path[-1].key, "kernel"), params)


def compute_learning_rate_factor(settings: Schedule, step_index: int, completed_fraction: float) -> float:
    """Return the learning rate as a fraction of its peak, with `completed_fraction` of the run in [0, 1]."""
    warmup_fraction = max(
        (step_index + 1) / max(settings.warmup_steps, 1), completed_fraction / MAX_WARMUP_FRACTION
    )
    ramp = min(1.0, warmup_fraction) ** settings.warmup_power
    factor = settings.warmup_start + (1 - settings.warmup_start) * ramp
    if settings.kind == "steps":
        return factor * 0.1 ** sum(completed_fraction >= drop for drop in settings.drops)
    cosine = (1 + math.cos(math.pi * completed_fraction)) / 2
    decay = 1 - completed_fraction if settings.kind == "linear" else cosine
    return factor * (settings.final + (1 - settings.final) * decay)
