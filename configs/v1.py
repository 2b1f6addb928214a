"""YOLOv1 with the paper's recipe, on VOC 2007 and 2012 trainval (Redmon et al., arXiv:1506.02640).

The paper starts from an ImageNet classifier: pass a Darknet backbone, or a run of `v1_pretrain`.

python train.py --config configs/v1.py --weights extraction.conv.weights
"""

from yolojax import zoo
from yolojax.config import V1_LOSS, Augment, Config, Optimizer, Schedule, Train, Validation


def get_config() -> Config:
    return Config(
        network=zoo.yolov1(),
        data="tfds:voc/2007+2012",
        train=Train(epochs=135, batch_size=64),
        loss=V1_LOSS,
        # The paper's rate of 0.01 and decay of 0.0005 apply to half of its loss, so these are equivalent.
        # The clip is not the paper's. Without batch norm, one exploding gradient would make the run diverge.
        optimizer=Optimizer("sgd", rate=0.005, momentum=0.9, weight_decay=0.001, clip_norm=10.0),
        schedule=Schedule("steps", drops=(75 / 135, 105 / 135), warmup_steps=600, warmup_start=0.1),
        augment=Augment(mosaic=0.0, zoom=1.0, jitter=0.2, hue=0.0, saturation=1.5, exposure=1.5, growth=1.0),
        validation=Validation(hold_out=0.0),
    )
