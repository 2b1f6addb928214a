"""Fast YOLO with batch norm, and a recipe that learns from scratch in minutes.

python train.py --config configs/v1_fast.py --data DIRECTORY --minutes 10
"""

from yolojax import zoo
from yolojax.config import V1_LOSS, Augment, Config, Optimizer, Train


def get_config() -> Config:
    return Config(
        network=zoo.yolov1_tiny(),
        data="tfds:voc/2007+2012",
        train=Train(epochs=135),
        loss=V1_LOSS,
        optimizer=Optimizer(rate=2e-3),
        # A dense head learns each cell separately, so strong augmentation would need many more steps.
        augment=Augment(mosaic=0.0, zoom=1.1, jitter=0.1, growth=1.0),
    )
