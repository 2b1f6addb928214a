"""Training. `yolojax.train_model` builds a config, sets up the process, and calls `train`."""

from yolojax.pipeline.loader import Batch, iterate_batches
from yolojax.training.initialization import initialize_variables
from yolojax.training.run import TrainingResult, train
from yolojax.training.state import TrainState
from yolojax.training.step import TrainStep
from yolojax.training.trainer import Callback, Trainer

__all__ = [
    "Batch",
    "Callback",
    "TrainState",
    "TrainStep",
    "Trainer",
    "TrainingResult",
    "initialize_variables",
    "iterate_batches",
    "train",
]
