"""YOLOX-Tiny, fine-tuned from the published COCO weights.

python train.py --config configs/yolox_tiny.py --data DIRECTORY --minutes 5
"""

from yolojax import zoo
from yolojax.config import YOLOX_LOSS, Config, Optimizer


def get_config() -> Config:
    return Config(
        network=zoo.yolox_tiny(),
        data="tfds:voc/2007+2012",
        weights="yolox-tiny",
        loss=YOLOX_LOSS,
        optimizer=Optimizer(rate=1e-3),
    )
