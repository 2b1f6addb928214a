"""YOLOX-S, fine-tuned from the published COCO weights.

python train.py --config configs/yolox_s.py --data DIRECTORY --minutes 5
"""

from yolojax import zoo
from yolojax.config import YOLOX_LOSS, Augment, Config, Loss, Optimizer, Train


def get_config() -> Config:
    return Config(
        network=zoo.yolox_s(),
        data="tfds:voc/2007+2012",
        weights="yolox-s",
        train=Train(freeze=10, freeze_statistics=True),  # the layers at strides 2 and 4
        loss=Loss(cls=3.0).with_defaults(YOLOX_LOSS),
        optimizer=Optimizer(
            rate=1.2e-3, momentum=0.8, backbone_factor=0.5, neck_factor=0.5, initial_ap_factor=0.1
        ),
        augment=Augment(mosaic_start_epoch=6, zoom=1.25),
    )
