"""The config that `run/` was trained with, from the directory `format_1`."""

from yolojax import loss
from yolojax.config import Augment, Checkpoint, Config, Loss, Optimizer, Train, Validation
from yolojax.graph import Graph
from yolojax.layers import Conv, Yolo


def get_config() -> Config:
    layers = (Conv(4, 3, 4, 1, batch_norm=True, activation="mish"), Conv(8), Yolo(3, ((8, 8),), (0,)))
    return Config(
        network=Graph(layers, 32, 32),
        weights="../format_4/run",
        train=Train(steps=6, fit_input=False, freeze=1),
        optimizer=Optimizer(initial_ap_factor=0.1),
        augment=Augment(mosaic_start_epoch=1),
        validation=Validation(every_steps=2),
        checkpoint=Checkpoint(every_steps=2),
        loss=Loss(box=lambda pred, target: loss.giou(pred, target) ** 2),
    )
