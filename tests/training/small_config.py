"""A network that compiles quickly, with batch norm, dropout and a pool."""

from yolojax.config import Checkpoint, Config, Schedule, Train, Validation
from yolojax.graph import Graph
from yolojax.layers import Dropout, Yolo
from yolojax.zoo import Builder


def get_config() -> Config:
    net = Builder("mish")
    net.conv(8, 3, stride=2)
    net.pool()
    net.conv(8, 3, stride=2)
    net.add(Dropout(0.1))
    net.anchor_head(8, Yolo(3, ((8, 8), (14, 14)), (0, 1)))
    return Config(
        network=Graph(tuple(net.layers), 32, 32),
        train=Train(steps=6, batch_size=8, fit_input=False),
        schedule=Schedule(warmup_steps=0),
        validation=Validation(every_steps=2),
        checkpoint=Checkpoint(every_steps=2),
    )
