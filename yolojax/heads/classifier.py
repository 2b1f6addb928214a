"""A softmax classifier, treated as a detector whose one box is the entire image."""

from collections.abc import Sequence

import jax
import jax.numpy as jnp
import numpy as np
import optax

from yolojax.boxes import as_float
from yolojax.config import Loss
from yolojax.heads.base import Head, LossSums
from yolojax.layers import Softmax
from yolojax.structs import Array, GroundTruth


class ClassifierHead(Head[Softmax]):
    def compute_loss(self, outputs: Sequence[Array], ground_truth: GroundTruth, settings: Loss) -> LossSums:
        one_hot = jax.nn.one_hot(ground_truth.labels[0], self.graph.classes)
        targets = optax.smooth_labels(one_hot, settings.label_smoothing)
        cross_entropy = optax.softmax_cross_entropy(as_float(outputs[0], jnp).ravel(), targets)
        return LossSums({"cls": settings.cls * jnp.where(ground_truth.valid[0], cross_entropy, 0)})

    def decode(self, outputs: Sequence[Array]) -> tuple[Array, Array]:
        image_box = jnp.array([[0, 0, *self.image_size]], jnp.float32)
        return image_box, jax.nn.softmax(as_float(outputs[0], jnp).reshape(1, -1))

    def compute_prior_bias(self, layer: Softmax) -> np.ndarray:
        return np.zeros(layer.classes)
