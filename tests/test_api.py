"""`train_model` and `evaluate_model` give what their commands give.

`tests/data/test_check.py` and `tests/export/` test the same for `check_dataset` and `export_model`.
"""

import json
import logging

import numpy as np
import pytest

import yolojax
from tests.training.runs import SMALL_CONFIG, assert_same_run
from yolojax.cli import main
from yolojax.data.synthetic import write_synthetic_dataset
from yolojax.errors import UserError


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    return write_synthetic_dataset(
        tmp_path_factory.mktemp("api") / "shapes", {"train": 12, "val": 5, "test": 3}
    )


@pytest.fixture(scope="module")
def result(data, tmp_path_factory):
    directory = tmp_path_factory.mktemp("run")
    overrides = {"optimizer.rate": 1e-2}
    return yolojax.train_model(
        SMALL_CONFIG, data, output_directory=directory, steps=4, seed=3, overrides=overrides
    )


def test_train_model_equals_the_command(data, result, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    arguments = ["--data", str(data), "--steps", "4", "--seed", "3", "--set", "optimizer.rate=1e-2"]
    assert main(["train", "--config", str(SMALL_CONFIG), *arguments]) == 0
    directory = tmp_path / "runs/small_config-shapes"
    assert_same_run(directory, result.output_directory)
    assert (directory / "config.json").read_text() == (result.output_directory / "config.json").read_text()
    assert result.metrics.table() in capsys.readouterr().out

    resumed = yolojax.train_model(SMALL_CONFIG, data, steps=4, seed=3, overrides={"optimizer.rate": 1e-2})
    assert resumed.output_directory.resolve() == directory
    assert resumed.metrics == result.metrics


@pytest.mark.parametrize(
    ("arguments", "options"),
    [
        ([], {}),
        (
            ["--split", "test", "--image-size", "64", "--score", "0.004"],
            {"split": "test", "image_size": 64, "score": 0.004},
        ),
    ],
)
def test_evaluate_model_equals_the_command(data, result, arguments, options, capsys):
    assert main(["eval", str(result.output_directory), "--data", str(data), "--json", *arguments]) == 0
    expected = json.loads(capsys.readouterr().out)
    assert sum(row["detections"] for row in expected["per_class"].values()) > 0
    assert yolojax.evaluate_model(result.output_directory, data, **options).as_json() == expected


def test_loaded_detector_is_evaluated_at_the_evaluation_threshold(data, result):
    detector = yolojax.load(result.output_directory, score=0.9, max_detections=1)
    assert yolojax.evaluate_model(detector, data) == result.metrics
    assert (detector.score, detector.max_detections) == (0.9, 1)

    detector = yolojax.load(result.output_directory, nms_threshold=0.1)
    expected = yolojax.evaluate_model(result.output_directory, data, nms_threshold=0.1)
    assert yolojax.evaluate_model(detector, data) == expected != result.metrics


def test_loaded_detector_serves_as_weights_and_the_run_resumes(data, result, tmp_path):
    detector = yolojax.load(result.output_directory)
    options = {"output_directory": tmp_path, "steps": 1, "overrides": {"optimizer.rate": 0}}
    tuned = yolojax.train_model(SMALL_CONFIG, data, weights=detector, **options)
    np.testing.assert_equal(tuned.model.variables["params"], detector.model.variables["params"])
    assert yolojax.train_model(SMALL_CONFIG, data, weights=detector, **options).progress.done
    with pytest.raises(UserError, match="weights=sha256:"):
        yolojax.train_model(SMALL_CONFIG, data, weights="none", **options)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"steps": 1, "minutes": 1}, "only one of `epochs`, `steps` and `minutes`"),
        ({"rank": 0}, "`distributed=True`, `coordinator`"),
        ({"batch_size": 0}, "train.batch_size"),
        ({"overrides": {"lr": 0.1}}, "Did you mean optimizer.rate"),
    ],
)
def test_errors_name_parameters(data, options, message, tmp_path):
    with pytest.raises(UserError, match=message):
        yolojax.train_model(SMALL_CONFIG, data, output_directory=tmp_path, **options)


def test_logging_is_restored_and_can_be_silenced(data, result, capsys):
    logger = logging.getLogger("yolojax")
    yolojax.evaluate_model(result.output_directory, data)
    assert "Evaluating the val split" in capsys.readouterr().err
    assert (logger.handlers, logger.level, logger.propagate) == ([], logging.NOTSET, True)
    logger.setLevel(logging.WARNING)
    yolojax.evaluate_model(result.output_directory, data)
    assert not capsys.readouterr().err
