"""The default batch size, on CPU devices with simulated memory."""

import shutil

import jax
import numpy as np
import pytest

from tests.training.runs import needs_four_devices, read_checkpoint, read_history
from yolojax.config import Optimizer, Train, load_config, override
from yolojax.storage.run_directory import read_manifest
from yolojax.training import train
from yolojax.training.batch_size import (
    MAX_MEMORY_FRACTION,
    BatchLayout,
    compute_batch_rate_factor,
    fit_layout_to_memory,
    propose_layout,
)
from yolojax.training.parallel import ParallelStep

GB = 10**9


@pytest.mark.parametrize(
    ("settings", "image_count", "device_count", "gigabytes", "expected"),
    [
        (Train(), 16_551, 1, 80, 64),
        (Train(), 16_551, 1, 16, 32),
        (Train(), 16_551, 1, 4, 8),
        (Train(), 16_551, 1, 1, 1),
        (Train(), 16_551, 3, 80, 192),
        (Train(), 16_551, 8, 80, 512),
        (Train(), 16_551, 8, 16, 256),
        (Train(), 16_551, 64, 80, 512),
        (Train(epochs=2), 16_551, 1, 80, 32),
        (Train(minutes=5), 1_000, 1, 80, 16),
        (Train(accumulate=4), 16_551, 1, 16, 128),
        (Train(), 205, 1, 80, 8),
        (Train(), 205, 16, 80, 16),
    ],
)
def test_batch_size_follows_the_data_and_the_accelerators(
    settings, image_count, device_count, gigabytes, expected
):
    layout = propose_layout(settings, image_count, device_count, is_accelerator=True)
    layout = fit_layout_to_memory(
        layout, lambda item: GB * (0.6 + 0.3 * item.image_count), gigabytes * GB, keeps_batch_size=False
    )
    assert layout.batch_size == expected


def test_batch_size_on_a_cpu_is_the_reference():
    sizes = [propose_layout(Train(), 16_551, count, is_accelerator=False).batch_size for count in (1, 3, 4)]
    assert sizes == [8, 9, 8]


def test_compilation_that_runs_out_of_memory_halves_the_microbatch():
    layout = fit_layout_to_memory(
        BatchLayout(2, 1, 64), lambda item: np.inf if item.image_count > 16 else 1, GB, keeps_batch_size=True
    )
    assert layout == BatchLayout(2, 4, 16)


def test_learning_rate_factor_and_the_batch_sizes_of_the_papers():
    assert [compute_batch_rate_factor(Optimizer(kind), 32) for kind in ("muon", "adamw", "sgd")] == [2, 2, 4]
    assert [load_config(name).train.batch_size for name in ("v1", "v4_paper")] == [64, 64]


@needs_four_devices
def test_run_keeps_its_batch_size_and_rate_on_other_hardware(config, tmp_path, monkeypatch):
    """The proposal of 4 × 8 images does not fit, so the run has 4 × 4."""
    config = override(config, {"train.batch_size": None})
    layouts = []

    def measure_step_bytes(self, batch):
        layouts.append(self.layout)
        return self.layout.image_count * GB

    def simulate_memory(image_count):
        monkeypatch.setattr(
            "yolojax.training.compilation.measure_device_memory",
            lambda: image_count * GB / MAX_MEMORY_FRACTION,
        )

    monkeypatch.setattr(ParallelStep, "compile", measure_step_bytes)
    monkeypatch.setattr("yolojax.training.compilation.propose_layout", lambda *_, **__: BatchLayout(4, 1, 8))
    simulate_memory(5)
    assert train(config, tmp_path / "run").config.train.batch_size == 16
    manifest, rates = read_manifest(tmp_path / "run"), [row["rate"] for row in read_history(tmp_path / "run")]
    assert (manifest.batch_size, rates[0]) == (16, pytest.approx(2**0.5 * config.optimizer.rate))

    monkeypatch.setattr(jax, "device_count", lambda: 3)
    monkeypatch.setattr(jax, "local_device_count", lambda: 3)
    for image_count, expected_layout in ((9, BatchLayout(2, 1, 8)), (5, BatchLayout(2, 2, 4))):
        directory = shutil.copytree(tmp_path / "run", tmp_path / f"resumed{image_count}")
        shutil.rmtree(directory / "checkpoints/6")
        simulate_memory(image_count)
        train(config, directory)
        assert (layouts[-1], [row["rate"] for row in read_history(directory)]) == (expected_layout, rates)
    actual, expected = (read_checkpoint(tmp_path / name).arrays["model"] for name in ("resumed9", "run"))
    jax.tree.map(lambda *pair: np.testing.assert_allclose(*pair, atol=1e-4), actual, expected)


def test_explicit_learning_rate_is_not_scaled(config, tmp_path, monkeypatch):
    monkeypatch.setattr("yolojax.training.batch_size.REFERENCE_BATCH_SIZE", 6)  # 4 devices make it 8
    config = override(config, {"train.batch_size": None})
    train(config, tmp_path, explicit_keys=["optimizer.rate"])
    assert read_history(tmp_path)[0]["rate"] == config.optimizer.rate
    assert train(
        override(config, {"train.batch_size": read_manifest(tmp_path).batch_size}), tmp_path
    ).progress.done
