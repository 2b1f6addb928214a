"""Two processes with two devices each, on loopback."""

import shutil
import signal
import socket

import jax
import numpy as np
import pytest

import yolojax
from tests.data.samples import write_files
from tests.training.runs import read_checkpoint, read_history, start_training, wait_for_exit, wait_for_step

pytestmark = pytest.mark.skipif(jax.default_backend() != "cpu", reason="simulates hosts with CPU devices")


def start_two_processes(*arguments):
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        cluster = ("--distributed", "--coordinator", f"127.0.0.1:{probe.getsockname()[1]}", "--processes", 2)
    return [start_training(*arguments, *cluster, "--rank", rank, device_count=2) for rank in (0, 1)]


def assert_close(directory, other):
    weights = [
        {k: v for k, v in read_checkpoint(run).arrays["state"].items() if "optimizer" not in k}
        for run in (directory, other)
    ]
    jax.tree.map(lambda *pair: np.testing.assert_allclose(*pair, rtol=1e-5, atol=1e-5), *weights)


def test_two_processes_equal_one_device_and_resume_on_any_count(dataset_directory, bucket, tmp_path):
    arguments = ("--data", dataset_directory, "--steps", 3, "--out")
    outputs = [wait_for_exit(process) for process in start_two_processes(*arguments, "gs://bucket/two")]
    write_files(tmp_path, bucket.objects)
    assert ["Trained for 3 steps" in output for output in outputs] == [True, False]
    wait_for_exit(start_training(*arguments, tmp_path / "one"))
    assert_close(tmp_path / "two", tmp_path / "one")

    scores = yolojax.evaluate_model(tmp_path / "two", dataset_directory)
    row = read_history(tmp_path / "two")[read_checkpoint(tmp_path / "two").progress["best_step"] - 1]
    assert scores.voc_map > 0
    assert (row["val_voc_map"], row["val_coco_ap"]) == pytest.approx((scores.voc_map, scores.coco_ap))

    for device_count in (1, 2):
        directory = shutil.copytree(tmp_path / "two", tmp_path / f"on{device_count}")
        shutil.rmtree(directory / "checkpoints/3")
        assert "from step 2" in wait_for_exit(
            start_training(*arguments, directory, device_count=device_count)
        )
        assert_close(directory, tmp_path / "one")


def test_killed_process_terminates_the_other_and_the_run_resumes(dataset_directory, tmp_path):
    arguments = ("--data", dataset_directory, "--steps", 10_000, "--out", tmp_path / "run")
    arguments += ("--set", "checkpoint.every_steps=50", "validation.every_steps=10000")
    first, second = start_two_processes(*arguments)
    wait_for_step(first, tmp_path / "run", 55)
    second.kill()
    wait_for_exit(second, -signal.SIGKILL)
    # The remaining process's step either fails, or blocks until the heartbeat timeout.
    output = first.communicate(timeout=120)[0]
    assert {2: "probably died", -signal.SIGABRT: "another task died"}[first.returncode] in output

    last_step = len(read_history(tmp_path / "run"))
    first, second = start_two_processes(*arguments)
    wait_for_step(first, tmp_path / "run", last_step + 2)
    second.terminate()  # pre-emption of either host saves both
    assert "Resuming" in wait_for_exit(first, 130)
    wait_for_exit(second, 130)
    steps = [row["step"] for row in read_history(tmp_path / "run")]
    assert steps == list(range(1, read_checkpoint(tmp_path / "run").step + 1))
