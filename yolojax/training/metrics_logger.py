"""The callbacks that write each step's metrics to `metrics.jsonl` and to TensorBoard."""

import json
import os
from itertools import islice
from pathlib import Path

from yolojax.errors import UserError
from yolojax.storage.run_directory import METRICS
from yolojax.training.trainer import Callback, Metrics, Trainer


class MetricsLogger(Callback):
    """Appends to `metrics.jsonl`, after dropping the rows beyond `resumed_step`, which will run again."""

    def __init__(self, directory: Path, resumed_step: int) -> None:
        self._file = (directory / METRICS).open("a+b")
        self._file.seek(0)
        self._file.truncate(sum(map(len, islice(self._file, resumed_step))))

    def on_step_end(self, trainer: Trainer, metrics: Metrics) -> None:
        # `default` converts the NumPy and JAX scalars that a user's callback may add.
        self._file.write(json.dumps(metrics, allow_nan=False, default=float).encode() + b"\n")
        self._file.flush()

    def close(self) -> None:
        self._file.close()


def sync_metrics_file(directory: Path) -> None:
    """Flush `metrics.jsonl` to disk. Called before a checkpoint, so that every saved step has its row."""
    with (directory / METRICS).open("ab") as file:
        os.fsync(file.fileno())


class TensorBoardLogger(Callback):
    def __init__(self, directory: Path, resumed_step: int) -> None:
        try:
            from tensorboardX import SummaryWriter
        except ImportError:
            raise UserError(
                "tensorboard=true needs the tensorboardX package: pip install tensorboardX"
            ) from None
        self._writer = SummaryWriter(str(directory.resolve() / "tensorboard"), purge_step=resumed_step + 1)

    def on_step_end(self, trainer: Trainer, metrics: Metrics) -> None:
        for name, value in metrics.items():
            if isinstance(value, float):
                self._writer.add_scalar(name, value, metrics["step"])

    def close(self) -> None:
        self._writer.close()
