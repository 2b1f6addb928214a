"""YOLOv4's neck and heads, at half their width, on ResNet-18 from ImageNet weights.

python train.py --config configs/v4_resnet18.py --data DIRECTORY --minutes 10
"""

from yolojax import zoo
from yolojax.config import Augment, Config, Optimizer, Train


def get_config() -> Config:
    return Config(
        network=zoo.build_detector(zoo.resnet18(), "v4", size=320),
        data="tfds:voc/2007+2012",
        weights="timm/resnet18.a1_in1k",
        train=Train(epochs=50, freeze=16, freeze_statistics=True),  # the layers at strides 2 to 8
        optimizer=Optimizer(backbone_factor=0.05, relative=True),
        augment=Augment(mosaic_start_epoch=6, zoom=1.25),
    )
