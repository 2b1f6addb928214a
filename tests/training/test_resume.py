"""An interrupted and resumed run equals an uninterrupted one."""

import json
import os
import random
import shutil
import signal
import time

import numpy as np
import pytest

import yolojax
from tests.training.runs import (
    CallAfterStep,
    assert_same_run,
    read_checkpoint,
    read_history,
    start_training,
    wait_for_exit,
    wait_for_step,
)
from yolojax.config import override
from yolojax.errors import UserError
from yolojax.training import train
from yolojax.training.resume import lock_run_directory


@pytest.fixture
def run_copy(reference_run, tmp_path):
    return shutil.copytree(reference_run, tmp_path / "copy")


def test_run_logs_each_step_and_selects_the_best_weights(reference_run):
    rows = read_history(reference_run)
    assert [row["step"] for row in rows] == [1, 2, 3, 4, 5, 6]
    assert all(row["loss"] > 0 for row in rows)
    scores = {row["step"]: row["val_coco_ap"] for row in rows if "val_coco_ap" in row}
    assert list(scores) == [2, 4, 6]
    assert scores[read_checkpoint(reference_run).progress["best_step"]] == max(scores.values())


@pytest.mark.parametrize("signal_number", [signal.SIGINT, signal.SIGTERM])
def test_signal_saves_and_the_resumed_run_is_identical(
    config, reference_run, tmp_path, monkeypatch, signal_number
):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("yolojax.training.trainer.get_max_pending_steps", lambda: 0)
    interrupt = CallAfterStep(2, lambda: signal.raise_signal(signal_number))
    assert not train(config, "relative", callbacks=[interrupt]).progress.done
    assert read_checkpoint(tmp_path / "relative").step == 3
    assert train(config, "relative").progress.done
    assert_same_run(tmp_path / "relative", reference_run)


def test_asynchronous_dispatch_gives_an_identical_run(config, tmp_path, monkeypatch):
    config = override(config, {"train.steps": 12, "validation.every_steps": 8, "checkpoint.every_steps": 9})
    train(config, tmp_path / "synchronous")
    monkeypatch.setattr("yolojax.training.trainer.get_max_pending_steps", lambda: 2)
    interrupt = CallAfterStep(1, lambda: signal.raise_signal(signal.SIGINT))
    result = train(config, tmp_path / "asynchronous", callbacks=[interrupt])
    assert result.progress.step == len(read_history(tmp_path / "asynchronous")) == 4
    train(config, tmp_path / "asynchronous")
    assert_same_run(tmp_path / "asynchronous", tmp_path / "synchronous")


def is_saving(directory):
    return any(directory.glob("checkpoints/*orbax-checkpoint-tmp*"))


def suspend_during_save(process, directory, rng):
    while process.poll() is None:
        if is_saving(directory):
            time.sleep(rng.uniform(0, 0.005))
            process.send_signal(signal.SIGSTOP)
            os.waitid(os.P_PID, process.pid, os.WSTOPPED)
            if is_saving(directory):
                return
            process.send_signal(signal.SIGCONT)
    pytest.fail("the run ended before a save could be interrupted")


def test_sigkill_at_random_times_gives_an_identical_run(dataset_directory, tmp_path, request):
    kill_count = request.config.getoption("--kills")
    steps, rng = 4 * kill_count + 4, random.Random(0)
    arguments = ("--data", dataset_directory, "--steps", steps, "--set", "checkpoint.every_steps=1", "--out")
    wait_for_exit(start_training(*arguments, tmp_path / "uninterrupted"))
    directory, interrupted_save_count = tmp_path / "killed", 0
    for kill_index in range(kill_count):
        process = start_training(*arguments, directory)
        wait_for_step(process, directory, 3 * kill_index + 2)
        if kill_index % 2:
            time.sleep(rng.uniform(0, 0.1))
        else:
            suspend_during_save(process, directory, rng)
        process.kill()
        wait_for_exit(process, -signal.SIGKILL)
        interrupted_save_count += is_saving(directory)
    wait_for_exit(start_training(*arguments, directory))
    assert interrupted_save_count >= kill_count / 2
    assert_same_run(directory, tmp_path / "uninterrupted")


@pytest.mark.parametrize("corruption", ["truncated", "bit_flip", "deleted"])
def test_corrupt_checkpoint_falls_back_to_the_previous(config, run_copy, reference_run, caplog, corruption):
    for file in (file for file in (run_copy / "checkpoints/6").rglob("*") if file.is_file()):
        content = bytearray(file.read_bytes())
        if corruption == "deleted":
            file.unlink()
        elif file.parent.name == "d":
            content[len(content) // 2] ^= 1
            file.write_bytes(content[:20] if corruption == "truncated" else content)
    train(config, run_copy)
    assert "checkpoints/6 is corrupt" in caplog.text
    assert_same_run(run_copy, reference_run)


def test_complete_run_is_unchanged_after_its_dataset_moves(
    config, run_copy, reference_run, dataset_directory, tmp_path
):
    moved = shutil.copytree(dataset_directory, tmp_path / "moved")
    result = train(override(config, {"data": str(moved), "loader.threads": 2}), run_copy)
    assert result.metrics.coco_ap == result.progress.best_score
    assert_same_run(run_copy, reference_run)


def test_resume_rejects_changed_settings_and_data(
    config, run_copy, reference_run, dataset_directory, tmp_path
):
    with pytest.raises(UserError, match=r"train.seed=0, not 1.*`output_directory`"):
        train(override(config, {"train.seed": 1}), run_copy)
    changed = shutil.copytree(dataset_directory, tmp_path / "changed")
    (changed / "train/labels/0003.txt").write_text("1 0.5 0.5 0.2 0.2\n")
    with pytest.raises(UserError, match="other images or labels"):
        train(override(config, {"data": str(changed)}), run_copy)
    assert_same_run(run_copy, reference_run)


def test_directory_with_unrelated_files_is_rejected(config, tmp_path):
    (tmp_path / "config.json").write_text('{"unrelated": true}')
    with pytest.raises(UserError, match="not a"):
        train(config, tmp_path)
    (tmp_path / "config.json").rename(tmp_path / "notes.txt")
    with pytest.raises(UserError, match="not a run's"):
        train(config, tmp_path)
    assert (tmp_path / "notes.txt").read_text() == '{"unrelated": true}'


def test_second_trainer_is_rejected(config, run_copy):
    with lock_run_directory(run_copy), pytest.raises(UserError, match="another trainer"):
        train(config, run_copy)


def test_newer_format_is_rejected_with_its_version(config, run_copy):
    (run_copy / "config.json").write_text(json.dumps({"format": 99}))
    for attempt in (lambda: yolojax.load(run_copy), lambda: train(config, run_copy)):
        with pytest.raises(UserError, match="run format 99"):
            attempt()


def test_run_directory_initializes_another_run(config, reference_run, tmp_path):
    result = train(
        override(config, {"weights": str(reference_run), "optimizer.rate": 0, "train.steps": 1}), tmp_path
    )
    initial_params = yolojax.load(reference_run).model.variables["params"]
    for name, layer in result.model.variables["params"].items():
        np.testing.assert_array_equal(layer["kernel"], initial_params[name]["kernel"])
