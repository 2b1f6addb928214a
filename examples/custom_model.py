"""An NNX backbone and a box loss of your own, under YOLOv4's head.

python train.py --config examples/custom_model.py --out runs/custom
yolojax eval runs/custom --config examples/custom_model.py --data demo:shapes --split test
"""

import jax.numpy as jnp
from flax import nnx

from yolojax import loss, zoo
from yolojax.config import Config, Loss, Optimizer, Train


class Backbone(nnx.Module):
    def __init__(self, rngs: nnx.Rngs) -> None:
        self.stages = nnx.List()
        for inputs, filters, stride in [(3, 16, 2), (16, 24, 2), (24, 48, 2), (48, 64, 2), (64, 64, 1)]:
            conv = nnx.Conv(inputs, filters, (3, 3), stride, padding=1, use_bias=False, rngs=rngs)
            self.stages.append(nnx.Sequential(conv, nnx.BatchNorm(filters, rngs=rngs), nnx.relu))

    def __call__(self, x: jnp.ndarray) -> list[jnp.ndarray]:
        for stage in self.stages:
            x = stage(x)
        return [x]  # one feature map, at stride 16


def compute_box_loss(pred: jnp.ndarray, target: jnp.ndarray) -> jnp.ndarray:
    """GIoU, plus the L1 distance of the centers relative to the target's size. Boxes are [N, 4]."""
    return loss.giou(pred, target) + 0.5 * (abs(pred - target)[:, :2] / target[:, 2:]).sum(-1)


def get_config() -> Config:
    return Config(
        network=zoo.build_detector(Backbone(nnx.Rngs(0)), "v4", size=160, neck=False),
        data="demo:shapes",
        train=Train(steps=400, batch_size=16, image_size=160),
        loss=Loss(box=compute_box_loss),
        optimizer=Optimizer(rate=5e-3),
    )
