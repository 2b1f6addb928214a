"""The settings that `run/` was trained with."""

from yolojax.config import Augment, Checkpoint, Config, Loss, Optimizer, Schedule, Train, Validation
from yolojax.graph import Graph
from yolojax.layers import Conv, Yolo


def get_config() -> Config:
    layers = (Conv(4, 3, 4, 1, batch_norm=True, activation="mish"), Conv(8), Yolo(3, ((8, 8),), (0,)))
    return Config(
        network=Graph(layers, 32, 32),
        train=Train(steps=6, batch_size=4, fit_input=False, fit_anchors=True, average=0.1),
        loss=Loss(coord=8.0, iou_target=True),
        optimizer=Optimizer("muon", rate=3e-3, momentum=0.9, weight_decay=0.05),
        schedule=Schedule("linear", final=0.01, warmup_steps=0),
        augment=Augment(1.0, 0.6, zoom=1.25, jitter=0.05, flip=0.5, hue=0.015, saturation=1.5, exposure=1.3),
        validation=Validation(every_steps=2),
        checkpoint=Checkpoint(every_steps=2),
    )
