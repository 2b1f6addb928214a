"""YOLOv1's first stage: its first 20 convolutions as a classifier, on a directory per class or TFDS.

python train.py --config configs/v1_pretrain.py --data DIRECTORY --out runs/backbone
python train.py --config configs/v1.py --weights runs/backbone
"""

from yolojax import zoo
from yolojax.config import Augment, Config, Optimizer, Train


def get_config() -> Config:
    return Config(
        network=zoo.yolov1_classifier(),
        train=Train(epochs=90, batch_size=16),
        optimizer=Optimizer("adamw", rate=1e-4),
        augment=Augment(mosaic=0.0, zoom=1.15, jitter=0.1, growth=1.0),
    )
