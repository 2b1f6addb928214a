"""YOLOv4, fine-tuned from the published COCO weights.

With no flags it trains on all of VOC 2007 and 2012 trainval, and ends with an evaluation on 2007 test.

python train.py --config configs/v4.py
"""

from yolojax import zoo
from yolojax.config import Augment, Config, Optimizer, Train, Validation


def get_config() -> Config:
    return Config(
        network=zoo.yolov4(size=416),
        data="tfds:voc/2007+2012",
        weights="yolov4",
        train=Train(epochs=50, freeze=24, freeze_statistics=True),  # the layers at strides 1 to 4
        optimizer=Optimizer(backbone_factor=0.25, neck_factor=0.25, relative=True, initial_ap_factor=0.1),
        augment=Augment(mosaic_start_epoch=6, zoom=1.25),
        validation=Validation(hold_out=0.0),
    )
