"""Starts training runs, and reads their run directories."""

import os
import subprocess
import sys
import time
from pathlib import Path

import jax
import numpy as np
import pytest

from yolojax.storage.checkpoint import SavedCheckpoint, load_latest_checkpoint
from yolojax.storage.run_directory import read_metrics
from yolojax.training import Callback

ROOT = Path(__file__).resolve().parents[2]
SMALL_CONFIG = ROOT / "tests/training/small_config.py"
needs_four_devices = pytest.mark.skipif(jax.device_count() != 4, reason="needs four devices")


class CallAfterStep(Callback):
    def __init__(self, step, action):
        self.step, self.action = step, action

    def on_step_end(self, trainer, metrics):
        if metrics["step"] == self.step:
            self.action()


def start_training(*arguments, device_count=1, config=SMALL_CONFIG) -> subprocess.Popen:
    """Run `python train.py` in a subprocess."""
    command = [sys.executable, ROOT / "train.py", "--config", config, *arguments]
    environment = os.environ | {"JAX_NUM_CPU_DEVICES": str(device_count)}
    return subprocess.Popen(
        list(map(str, command)),
        env=environment,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    )


def wait_for_exit(process: subprocess.Popen, expected_status=0) -> str:
    try:
        output = process.communicate(timeout=300)[0]
    finally:
        process.kill()
    assert process.returncode == expected_status, output
    assert "Traceback" not in output, output
    return output


def wait_for_step(process: subprocess.Popen, directory: Path, step: int) -> None:
    deadline = time.monotonic() + 200
    while not (directory / "metrics.jsonl").exists() or len(read_metrics(directory)) < step:
        assert process.poll() is None, process.stdout.read()
        assert time.monotonic() < deadline
        time.sleep(0.01)


def read_checkpoint(directory: Path) -> SavedCheckpoint:
    return load_latest_checkpoint(directory / "checkpoints", ("state", "model"))


def read_history(directory: Path) -> list[dict]:
    """Return the metrics rows without their timing fields."""
    return [
        {key: row[key] for key in row.keys() - {"seconds", "data_wait"}} for row in read_metrics(directory)
    ]


def assert_same_run(directory: Path, expected_directory: Path) -> None:
    actual, expected = read_checkpoint(directory), read_checkpoint(expected_directory)
    jax.tree.map(np.testing.assert_array_equal, actual.arrays, expected.arrays)
    assert actual.progress | {"seconds": 0} == expected.progress | {"seconds": 0}
    assert read_history(directory) == read_history(expected_directory)
