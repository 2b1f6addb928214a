"""YOLOv4 with the released model's recipe (Bochkovskiy et al., arXiv:2004.10934, and its `yolov4.cfg`).

Objectness has a binary target, anchors are the published ones, and SGD has burn-in and steps. Darknet's
`subdivisions=8` is `--set train.accumulate=8`. The box weight is not Darknet's: see docs/losses.md.

python train.py --config configs/v4_paper.py --data DIRECTORY
"""

from yolojax import zoo
from yolojax.config import V4_LOSS, Augment, Config, Optimizer, Schedule, Train


def get_config() -> Config:
    return Config(
        network=zoo.yolov4(size=608),
        data="tfds:voc/2007+2012",
        weights="yolov4",
        train=Train(
            epochs=270,
            batch_size=64,
            sizes=(480, 544, 608, 704, 800, 896),
            fit_input=False,
            fit_anchors=False,
        ),
        loss=V4_LOSS,
        optimizer=Optimizer("sgd", rate=0.0013, momentum=0.949, weight_decay=0.0005),
        schedule=Schedule("steps", drops=(0.8, 0.9), warmup_steps=1000, warmup_power=4.0),
        augment=Augment(
            mosaic=0.5,
            mosaic_until=1.0,
            zoom=1.0,
            jitter=0.3,
            hue=0.1,
            saturation=1.5,
            exposure=1.5,
            growth=1.0,
        ),
    )
