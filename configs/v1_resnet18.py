"""YOLOv1's grid and loss, with a convolutional predictor, on ResNet-18 from ImageNet weights.

python train.py --config configs/v1_resnet18.py --data DIRECTORY --minutes 5
"""

from yolojax import zoo
from yolojax.config import V1_LOSS, Augment, Config, Loss, Optimizer, Train


def get_config() -> Config:
    return Config(
        network=zoo.build_detector(zoo.resnet18(), "v1", classes=20, size=224),
        data="tfds:voc/2007+2012",
        weights="timm/resnet18.a1_in1k",
        train=Train(epochs=50, freeze=16, freeze_statistics=True),  # the layers at strides 2 to 8
        loss=Loss(obj=2.0, cls=3.0).with_defaults(V1_LOSS),
        optimizer=Optimizer(rate=1.5e-3, backbone_factor=0.15, neck_factor=0.15, relative=True),
        augment=Augment(mosaic=0.0, zoom=1.1, jitter=0.1),
    )
