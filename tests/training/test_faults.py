"""Each fault ends in a clear message, and preserves the last valid checkpoint."""

import errno
import gc
import resource
import shutil

import jax
import numpy as np
import pytest

from tests.training.runs import (
    CallAfterStep,
    assert_same_run,
    needs_four_devices,
    read_checkpoint,
    read_history,
)
from yolojax.config import override
from yolojax.errors import UserError
from yolojax.pipeline.loader import Loader
from yolojax.training import train
from yolojax.training.parallel import ParallelStep


def assert_no_traceback(caplog):
    gc.collect()  # asyncio logs the error of a task when it is collected
    assert not [record for record in caplog.records if record.exc_info]


def test_truncated_checkpoint_gives_one_message(reference_run, tmp_path, caplog):
    directory = shutil.copytree(reference_run, tmp_path / "run")
    for file in directory.glob("checkpoints/6/**/d/*"):
        file.write_bytes(file.read_bytes()[:20])
    assert read_checkpoint(directory).step == 4
    assert caplog.text.count("is corrupt") == 1
    assert_no_traceback(caplog)


def test_failed_save_keeps_the_previous_checkpoint(config, reference_run, tmp_path, caplog):
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    # A file size limit simulates a full disk.
    fault = CallAfterStep(4, lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (2000, limits[1])))
    try:
        with pytest.raises(UserError, match=r"could not save step 4.*disk is full"):
            train(config, tmp_path, callbacks=[fault])
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert_no_traceback(caplog)
    assert read_checkpoint(tmp_path).step == 2
    train(config, tmp_path)
    assert_same_run(tmp_path, reference_run)


def test_full_disk_between_checkpoints_is_reported(config, tmp_path):
    def fail():
        raise OSError(errno.ENOSPC, "No space left on device")

    fault = CallAfterStep(3, fail)
    with pytest.raises(UserError, match=r"No space left.*resumes"):
        train(config, tmp_path, callbacks=[fault])
    assert read_checkpoint(tmp_path).step == 2


@pytest.mark.parametrize("split", ["train", "val"])
def test_missing_image_is_reported_and_the_run_resumes(
    config, dataset_directory, reference_run, tmp_path, monkeypatch, split
):
    data, out = shutil.copytree(dataset_directory, tmp_path / "data"), tmp_path / "run"
    config = override(config, {"data": str(data), "loader.cache_megabytes": 0})
    monkeypatch.setattr("yolojax.pipeline.image_cache.RECENT_IMAGE_COUNT", 0)
    image = data / split / "images/0002.jpg"
    fault = CallAfterStep(1, lambda: image.rename(tmp_path / "moved.jpg"))
    with pytest.raises(UserError, match=r"0002.jpg.*resumes"):
        train(config, out, callbacks=[fault])
    (tmp_path / "moved.jpg").rename(image)
    monkeypatch.undo()
    train(config, out)
    assert_same_run(out, reference_run)


def test_loader_exception_saves_a_checkpoint(config, tmp_path, monkeypatch):
    load_batch = Loader.load_batch
    monkeypatch.setattr(
        Loader, "load_batch", lambda self, step: load_batch(self, step) if step < 3 else 1 / 0
    )
    with pytest.raises(UserError, match=r"ZeroDivisionError.*resumes from step 3"):
        train(config, tmp_path)
    assert read_checkpoint(tmp_path).step == 3


def test_consecutive_non_finite_steps_stop_the_run(config, tmp_path):
    changes = {
        "optimizer.kind": "sgd",
        "optimizer.rate": 1e9,
        "train.steps": 200,
        "checkpoint.every_steps": 10,
    }
    with pytest.raises(UserError, match=r"not finite for 20 consecutive steps.*optimizer.rate="):
        train(override(config, changes | {"validation.every_steps": 1000}), tmp_path)
    assert all(row["skipped"] for row in read_history(tmp_path)[-20:])
    saved = read_checkpoint(tmp_path)
    assert saved.progress["skipped"] > 0
    assert all(np.isfinite(array).all() for array in jax.tree.leaves(saved.arrays))


def test_out_of_memory_error_suggests_valid_accumulation(config, tmp_path, monkeypatch):
    def raise_out_of_memory(*_):
        raise jax.errors.JaxRuntimeError("RESOURCE_EXHAUSTED: Out of memory allocating 99 bytes.")

    monkeypatch.setattr(ParallelStep, "__call__", raise_out_of_memory)
    with pytest.raises(UserError, match=r"`batch_size=8` `train.accumulate=2`"):
        train(config, tmp_path)
    monkeypatch.undo()
    assert train(override(config, {"train.accumulate": 2}), tmp_path).progress.done


@needs_four_devices
def test_indivisible_batch_size_is_rejected(config, tmp_path):
    with pytest.raises(UserError, match=r"6 is not divisible by 4 devices.*`batch_size=8`"):
        train(override(config, {"train.batch_size": 6}), tmp_path)
