"""Each kind of network trains with the same trainer."""

import json
from types import SimpleNamespace

import cv2
import jax
import numpy as np
import pytest
from msgspec.structs import replace

import yolojax
from tests.data.voc_archives import write_voc_archives
from tests.training.runs import ROOT, read_history, start_training, wait_for_exit
from yolojax.cli import main
from yolojax.config import load_config, override
from yolojax.darknet import format_cfg
from yolojax.graph import Graph
from yolojax.layers import AnchorFree, AvgPool, Conv, Dense, Dropout, Grid, Local, Softmax
from yolojax.training import Callback, train
from yolojax.training.initialization import initialize_model
from yolojax.training.parallel import ParallelStep
from yolojax.training.progress import EXIT_SECONDS
from yolojax.zoo import Builder


def assert_loss_falls(directory, factor):
    losses = [row["loss"] for row in read_history(directory)]
    third = len(losses) // 3
    assert np.mean(losses[-third:]) < factor * np.mean(losses[:third])


def build_small_network(*final_layers) -> Graph:
    net = Builder()
    for filters in (8, 16):
        net.conv(filters, 3, stride=2)
        net.pool()
    net.add(*final_layers)
    return Graph(tuple(net.layers), 64, 64)


def test_yolov4_trains_through_tfds(shared, tmp_path, monkeypatch):
    for name, value in write_voc_archives(shared, tmp_path / "archives").items():
        monkeypatch.setenv(name, value)
    # The loss mostly depends on the batch's object count, so each third of the run is one uncropped epoch.
    short = ("--steps", 6, "--batch-size", 40, "--image-size", 64, "--out", tmp_path / "run")
    uncropped = ("--set", "augment.mosaic=0", "augment.zoom=1", "augment.jitter=0")
    output = wait_for_exit(
        start_training("--weights", "none", *short, *uncropped, config=ROOT / "configs/v4.py")
    )
    assert all(text in output for text in ("162 layers", "80 images", "Metrics on test", "20 images"))
    assert_loss_falls(tmp_path / "run", 0.95)


def test_classifier_initializes_a_grid_detector_backbone(dataset_directory, tmp_path, capsys):
    rng = np.random.default_rng(0)
    for channel, name in enumerate(("blue", "green", "red")):
        (tmp_path / "colors" / name).mkdir(parents=True)
        for index in range(10):
            image = rng.integers(0, 100, (40, 50, 3), np.uint8) + 150 * np.eye(3, dtype=np.uint8)[channel]
            cv2.imwrite(str(tmp_path / "colors" / name / f"{index}.png"), image)
    short_run_settings = {"train.steps": 60, "train.batch_size": 8, "optimizer.rate": 0.01}

    config = replace(load_config("v1_pretrain"), network=build_small_network(AvgPool(), Dense(9), Softmax(9)))
    classifier = train(
        override(config, short_run_settings | {"data": str(tmp_path / "colors")}), tmp_path / "classifier"
    )
    assert main(["eval", str(tmp_path / "classifier"), "--data", str(tmp_path / "colors"), "--json"]) == 0
    assert json.loads(capsys.readouterr().out)["voc_map"] > 0.95

    final_layers = Local(8, 3, padding=1, activation="leaky"), Dropout(0.1), Dense(16 * 11), Grid(1, side=4)
    config = override(
        replace(load_config("v1"), network=build_small_network(*final_layers)), short_run_settings
    )
    config = override(config, {"data": str(dataset_directory), "weights": str(tmp_path / "classifier")})
    initial_model, *_ = initialize_model(config, yolojax.data.open_dataset(dataset_directory))
    np.testing.assert_equal(
        initial_model.variables["params"]["layer002"], classifier.model.variables["params"]["layer002"]
    )
    train(config, tmp_path / "detector")
    assert_loss_falls(tmp_path / "detector", 0.9)
    assert len(yolojax.load(tmp_path / "detector", score=0.01)(dataset_directory / "test/images/0000.jpg"))


def test_anchor_free_network_trains_and_exports(dataset_directory, tmp_path):
    network = build_small_network(
        Conv(16, 3, padding=1, batch_norm=True, activation="swish"), Conv(6), AnchorFree(1)
    )
    config = replace(load_config("yolox_tiny"), network=network, weights="none")
    overrides = {"optimizer.rate": 0.01, "train.fit_input": False}
    result = yolojax.train_model(
        config, dataset_directory, output_directory=tmp_path / "run", steps=90, overrides=overrides
    )
    assert_loss_falls(tmp_path / "run", 0.9)
    assert yolojax.evaluate_model(tmp_path / "run", dataset_directory) == result.metrics
    for export_format in ("onnx", "stablehlo"):  # each export is verified against the model
        assert yolojax.export_model(tmp_path / "run", tmp_path / export_format, export_format)


@pytest.mark.parametrize("option", ["--config", "--cfg"])
def test_cfg_without_weights_is_the_trained_network(config, option, tmp_path):
    (tmp_path / "custom.cfg").write_text(format_cfg(config.network))
    arguments = ["--config", "v4_tiny", "--weights", "none", option, str(tmp_path / "custom.cfg")]
    assert (
        main(["train", *arguments, "--data", config.data, "--steps", "1", "--out", str(tmp_path / "run")])
        == 0
    )
    graph = yolojax.load(tmp_path / "run").model.graph
    assert (graph.layers[:-1], graph.width) == (config.network.layers[:-1], config.network.width)


def test_paper_recipe_trains_and_compiles_once_per_size(config, tmp_path, caplog):
    paper = replace(load_config("v4_paper"), network=config.network, data=config.data, weights="none")
    paper = override(
        paper, {"train.steps": 90, "train.batch_size": 8, "train.sizes": "32,64", "loss.label_smoothing": 0.1}
    )
    assert not paper.loss.iou_target
    with jax.log_compiles():
        train(paper, tmp_path)
    batch_type = f"uint8[{jax.device_count()},1,{8 // jax.device_count()},"
    assert sum("Compiling" in message and batch_type in message for message in caplog.messages) == 2
    assert_loss_falls(tmp_path, 0.95)


@pytest.mark.parametrize("stall_seconds", [0, 20])
def test_timed_run_uses_its_budget_and_completes_its_schedule(config, stall_seconds, tmp_path, monkeypatch):
    """The clock is simulated: compiling takes 10 s, a step 2 s, and a validation 0.5 s."""
    clock = SimpleNamespace(seconds=0.0, monotonic=lambda: clock.seconds)
    for module in ("progress", "trainer"):
        monkeypatch.setattr(f"yolojax.training.{module}.time", clock)
    dispatch_step = ParallelStep.__call__

    def run_slow_step(self, batch, step_index, *arguments):
        clock.seconds += 2 + {0: 10, 5: stall_seconds}.get(step_index, 0)
        return dispatch_step(self, batch, step_index, *arguments)

    class SlowValidation(Callback):
        def on_step_end(self, trainer, metrics):
            clock.seconds += 0.5 * ("val_coco_ap" in metrics)

    monkeypatch.setattr(ParallelStep, "__call__", run_slow_step)
    config = override(config, {"train.minutes": 1.25, "checkpoint.every_steps": 1000})
    progress = train(config, tmp_path, callbacks=[SlowValidation()], start_time=0.0).progress
    assert progress.completed_fraction == 1
    assert "val_coco_ap" in read_history(tmp_path)[-1]
    assert 60 <= clock.seconds <= 75 - EXIT_SECONDS


def test_scalars_are_written_to_tensorboard(config, tmp_path):
    pytest.importorskip("tensorboardX")
    train(override(config, {"tensorboard": True}), tmp_path)
    (events,) = (tmp_path / "tensorboard").iterdir()
    assert events.read_bytes().count(b"noobj") == 6
