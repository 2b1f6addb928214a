"""A narrow YOLOv4-tiny, from scratch, on a synthetic dataset. `make demo` runs it."""

from yolojax import zoo
from yolojax.config import Config, Optimizer, Train


def get_config() -> Config:
    return Config(
        network=zoo.yolov4_tiny(size=160, width=8),
        data="demo:shapes",
        train=Train(steps=400, batch_size=16),
        optimizer=Optimizer(rate=5e-3),
    )
