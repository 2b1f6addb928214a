"""YOLOv4, YOLOv1 and their descendants as pure functions in JAX and Flax."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from yolojax import (
        boxes,
        config,
        data,
        decode,
        errors,
        graph,
        heads,
        loss,
        metrics,
        network,
        nms,
        targets,
        training,
        zoo,
    )
    from yolojax.api.check import check_dataset
    from yolojax.api.evaluate import evaluate_model
    from yolojax.api.export import export_model
    from yolojax.api.train import train_model
    from yolojax.inference.detector import load

__version__ = "0.8.0"
__all__ = [
    "boxes",
    "check_dataset",
    "config",
    "data",
    "decode",
    "errors",
    "evaluate_model",
    "export_model",
    "graph",
    "heads",
    "load",
    "loss",
    "metrics",
    "network",
    "nms",
    "targets",
    "train_model",
    "training",
    "zoo",
]

_FUNCTION_MODULES = {
    "check_dataset": "api.check",
    "evaluate_model": "api.evaluate",
    "export_model": "api.export",
    "load": "inference.detector",
    "train_model": "api.train",
}


def __getattr__(name: str) -> Any:
    """Import on first use, so that `import yolojax` is fast and initialises no accelerator."""
    if name in _FUNCTION_MODULES:
        return getattr(importlib.import_module(f"yolojax.{_FUNCTION_MODULES[name]}"), name)
    if name in __all__:
        return importlib.import_module(f"yolojax.{name}")
    raise AttributeError(f"module 'yolojax' has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
