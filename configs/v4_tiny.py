"""YOLOv4-tiny, fine-tuned from the published COCO weights.

python train.py --config configs/v4_tiny.py --data DIRECTORY --minutes 5
"""

from yolojax import zoo
from yolojax.config import Augment, Config, Optimizer, Train


def get_config() -> Config:
    return Config(
        network=zoo.yolov4_tiny(),
        data="tfds:voc/2007+2012",
        weights="yolov4-tiny",
        train=Train(freeze=2, freeze_statistics=True),  # the two strided convolutions
        optimizer=Optimizer(backbone_factor=0.25, neck_factor=0.25, relative=True, initial_ap_factor=0.1),
        augment=Augment(mosaic_start_epoch=6, zoom=1.25),
    )
