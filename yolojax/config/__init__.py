"""Training settings: frozen records, read from a Python file and changed by dotted keys."""

from yolojax.config.loading import load_config, override
from yolojax.config.schema import (
    DEFAULT_LOSS,
    MAX_JITTER,
    V1_LOSS,
    V4_LOSS,
    YOLOX_LOSS,
    Augment,
    Checkpoint,
    Config,
    Loader,
    Loss,
    Optimizer,
    Schedule,
    Train,
    Validation,
)

__all__ = [
    "DEFAULT_LOSS",
    "MAX_JITTER",
    "V1_LOSS",
    "V4_LOSS",
    "YOLOX_LOSS",
    "Augment",
    "Checkpoint",
    "Config",
    "Loader",
    "Loss",
    "Optimizer",
    "Schedule",
    "Train",
    "Validation",
    "load_config",
    "override",
]
