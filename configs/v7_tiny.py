"""YOLOv7-tiny, fine-tuned from the published COCO weights.

python train.py --config configs/v7_tiny.py --data DIRECTORY --minutes 5
"""

from yolojax import zoo
from yolojax.config import Config, Optimizer


def get_config() -> Config:
    return Config(
        network=zoo.yolov7_tiny(),
        data="tfds:voc/2007+2012",
        weights="yolov7-tiny",
        optimizer=Optimizer(rate=1e-3),
    )
