"""A run on unsplit data stores its holdout, and a run on split data reports leaks."""

import json
import shutil
from pathlib import Path

import pytest
from PIL import Image

import yolojax
from tests.training.runs import assert_same_run
from yolojax.config import override
from yolojax.data import fingerprint, for_training, open_dataset
from yolojax.errors import UserError
from yolojax.storage.migrations import derive_format_3_holdout
from yolojax.training import train


@pytest.fixture(scope="module")
def result(config, tmp_path_factory):
    changes = {"splits": "train=train", "validation.hold_out": 0.25}
    return train(override(config, changes), tmp_path_factory.mktemp("run"))


@pytest.fixture(params=[3, 4], ids="format {}".format)
def run_directory(request, result, tmp_path):
    directory = shutil.copytree(result.output_directory, tmp_path / "run")
    if request.param == 3:
        manifest = json.loads((directory / "config.json").read_text())
        del manifest["holdout"]
        (directory / "config.json").write_text(json.dumps(manifest | {"format": 3}))
    return directory


def test_evaluation_scores_the_holdout(result, run_directory, dataset_directory):
    for split in (None, "val"):
        metrics = yolojax.evaluate_model(run_directory, dataset_directory, split, splits="train=train")
        assert (metrics.split, metrics.images, metrics.coco_ap) == (
            "val",
            3,
            pytest.approx(result.metrics.coco_ap),
        )
    assert yolojax.evaluate_model(run_directory, dataset_directory, "train", splits="train=train").images == 9


def test_loaded_model_keeps_its_holdout(result, dataset_directory):
    for model in (result.model, yolojax.load(result.output_directory)):
        assert yolojax.evaluate_model(model, dataset_directory, splits="train=train").images == 3


def test_other_unsplit_data_is_evaluated_entirely(run_directory, dataset_directory):
    assert yolojax.evaluate_model(run_directory, dataset_directory, splits="train=val").images == 5
    with pytest.raises(UserError, match="no val split"):
        yolojax.evaluate_model(run_directory, dataset_directory, "val", splits="train=val")


def test_resumed_run_keeps_its_holdout(result, run_directory, monkeypatch):
    monkeypatch.setattr("yolojax.training.run.select_holdout", None)
    shutil.rmtree(run_directory / "checkpoints/6")
    train(result.config, run_directory)
    assert_same_run(run_directory, result.output_directory)


def test_derived_holdout_has_the_fingerprint_that_release_0_4_4_stored():
    dataset = open_dataset(Path(__file__).parent / "format_1/data/train")
    dataset = for_training(dataset, hold_out=0.3, selector=derive_format_3_holdout)
    assert fingerprint(dataset) == "f64aa16f460887f090899b66821b0ba6fa7631da3a8cf50edbf33a6c335e7fa3"


def test_report_has_the_count_of_leaked_images(config, dataset_directory, tmp_path):
    data = shutil.copytree(dataset_directory, tmp_path / "data")
    copy = Image.open(data / "train/images/0000.jpg").transpose(Image.Transpose.FLIP_LEFT_RIGHT)
    copy.save(data / "val/images/0000.jpg")
    train(override(config, {"data": str(data)}), tmp_path / "run")
    assert "1 of the 5 val images are copies or near-duplicates" in (tmp_path / "run/report.html").read_text()
