"""User callbacks, progress output, and the warning for a run that takes days."""

import io
import itertools
import sys
import types

import jax
import numpy as np
import pytest

import yolojax
from tests.training.runs import SMALL_CONFIG, assert_same_run, read_checkpoint, read_history
from yolojax.cli import main
from yolojax.training import Callback, progress_display, train


class Recorder(Callback):
    def __init__(self):
        self.events, self.weights = [], {}

    def on_train_start(self, trainer):
        self.events.append("start")

    def needs_weights(self, trainer):
        return trainer.progress.step == 3

    def on_step_end(self, trainer, metrics):
        self.events.append((metrics["step"], "val_coco_ap" in metrics))
        metrics["double_loss"] = np.float32(2 * metrics["loss"])
        if metrics["step"] == 3:
            self.weights = trainer.get_current_model().variables

    def on_train_end(self, trainer):
        self.events.append("end")


def test_callback_sees_each_step_in_order_with_or_without_pending_steps(config, tmp_path, monkeypatch):
    recorders = {0: Recorder(), 2: Recorder()}
    for pending_count, recorder in recorders.items():
        monkeypatch.setattr(
            "yolojax.training.trainer.get_max_pending_steps", lambda count=pending_count: count
        )
        train(config, tmp_path / str(pending_count), callbacks=[recorder])
        assert recorder.events == ["start", *((step, step % 2 == 0) for step in range(1, 7)), "end"]
    jax.tree.map(np.testing.assert_array_equal, recorders[0].weights, recorders[2].weights)
    assert all(row["double_loss"] == pytest.approx(2 * row["loss"]) for row in read_history(tmp_path / "2"))


def test_callback_can_stop_a_resumable_run(config, reference_run, tmp_path):
    class Stop(Callback):
        def on_step_end(self, trainer, metrics):
            trainer.request_stop()

    result = train(config, tmp_path, callbacks=[Stop()])
    assert not result.progress.done
    assert 1 < result.progress.step == read_checkpoint(tmp_path).step < 6
    train(config, tmp_path)
    assert_same_run(tmp_path, reference_run)


def test_function_is_rejected_as_a_callback(config, tmp_path):
    with pytest.raises(TypeError, match=r"yolojax\.training\.Callback"):
        train(config, tmp_path, callbacks=[print])


@pytest.mark.parametrize("environment", ["terminal", "notebook", "file"])
def test_progress_is_a_bar_only_in_a_terminal_or_notebook(config, environment, tmp_path, monkeypatch):
    stream = io.StringIO()
    stream.isatty = lambda: environment == "terminal"
    monkeypatch.setattr(sys, "stderr", stream)
    if environment == "notebook":
        monkeypatch.setitem(sys.modules, "ipykernel", types.ModuleType("ipykernel"))
    yolojax.train_model(config, output_directory=tmp_path)
    assert all(text in stream.getvalue() for text in ("Training into", "100%", "step 6, loss", "val AP50"))
    assert ("\r100%|" in stream.getvalue()) == (environment != "file")


@pytest.mark.parametrize(("step_seconds", "expected_count"), [(30, 0), (86_400, 1)])
def test_run_of_days_is_announced_once(
    step_seconds, expected_count, dataset_directory, tmp_path, monkeypatch, capsys
):
    clock = itertools.count(0, step_seconds)
    monkeypatch.setattr(
        "yolojax.training.progress.time", types.SimpleNamespace(monotonic=lambda: next(clock))
    )
    monkeypatch.setattr(progress_display, "LARGE_MODEL_PARAMETER_COUNT", 0)
    assert (
        main(
            ["train", "--config", str(SMALL_CONFIG), "--data", str(dataset_directory), "--out", str(tmp_path)]
        )
        == 0
    )
    output = capsys.readouterr().err
    assert output.count(" days.") == expected_count
    assert output.count("--config yolox_tiny --weights yolox-tiny --minutes 60") == expected_count
