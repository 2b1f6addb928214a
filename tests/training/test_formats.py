"""Runs that earlier releases wrote still load and resume. Those fixtures must never change.

- `format_1/run` is from 0.1. `resumed_state.npz` is the state that 0.4.4 reached from its step 4.
- `format_1_giou/run` is from 0.4.4, where its config's `Loss` and `Augment` had other defaults.
- `format_2/run` is from 0.5.0.
- `format_3/run` is from 0.6.0, and has a frozen layer.
- `format_4/run` is from 0.7.0.
- `format_5/run` is from 0.8.0. All six use `format_1/data`.
"""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from msgspec.structs import replace

import yolojax
from tests.training.runs import assert_same_run, read_checkpoint, read_history
from yolojax.config import DEFAULT_LOSS, Augment, Optimizer, load_config, override
from yolojax.config.schema import list_setting_keys
from yolojax.errors import UserError
from yolojax.storage.migrations import FORMAT, migrate_manifest
from yolojax.storage.run_directory import read_manifest
from yolojax.training import train

FIXTURES = Path(__file__).parent
DATA = FIXTURES / "format_1/data"
FIXTURE_NAMES = ["format_1", "format_1_giou", "format_2", "format_3", "format_4", "format_5"]


def copy_unfinished_run(name, tmp_path):
    directory = shutil.copytree(FIXTURES / name / "run", tmp_path / "run")
    shutil.rmtree(directory / "checkpoints/6")
    return directory


def assert_state_close(directory, expected_state):
    actual_state = read_checkpoint(directory).arrays["state"]
    assert actual_state.keys() == expected_state.keys()
    for name, expected in expected_state.items():
        np.testing.assert_allclose(actual_state[name], expected, rtol=0.02, atol=0.02 * abs(expected).max())


@pytest.mark.parametrize(
    ("names", "allows_flip"),
    [
        (["turn_left", "stop"], False),
        (["stop", "keepRight"], False),
        (["LEFT HAND"], False),
        (list("0123456789"), False),
        (["0", "1"], True),
        (["upright", "leftover", "Bright"], True),
    ],
)
def test_older_run_keeps_the_flip_decision_of_its_class_names(names, allows_flip):
    document = json.loads((FIXTURES / "format_2/run/config.json").read_text())
    assert migrate_manifest(document | {"names": names})["allows_flip"] == allows_flip


def set_release(directory, release):
    manifest = json.loads((directory / "config.json").read_text())
    (directory / "config.json").write_text(json.dumps(manifest | {"release": release}))
    return manifest["release"]


@pytest.mark.parametrize("name", FIXTURE_NAMES)
def test_stored_run_reproduces_its_detections(name):
    result = yolojax.load(FIXTURES / name / "run", score=0.001, max_detections=3)(
        DATA / "val/images/0000.jpg"
    )
    expected = json.loads((FIXTURES / name / "detections.json").read_text())
    assert result.names == ("disc", "box", "triangle")
    np.testing.assert_allclose(
        np.column_stack([result.boxes, result.scores, result.labels]), expected, atol=1e-3
    )


@pytest.mark.parametrize("name", FIXTURE_NAMES)
def test_migrations_supply_every_setting(name):
    """A new setting needs a new format, whose migration gives older runs a value for it."""
    manifest = read_manifest(FIXTURES / name / "run")
    assert manifest.format == FORMAT
    assert manifest.settings.keys() == set(list_setting_keys())


@pytest.mark.parametrize(
    "changes", [{}, {"augment": Augment(), "loss": DEFAULT_LOSS}], ids=["explicit", "default"]
)
def test_first_release_run_resumes_with_its_recipe(tmp_path, changes):
    """Its config may state the settings, or rely on defaults that have since changed."""
    fixture, directory = FIXTURES / "format_1", copy_unfinished_run("format_1", tmp_path)
    config = replace(load_config(fixture / "config.py"), data=str(DATA), **changes)
    config = train(config, directory).config
    assert (config.loss.coord, config.loss.cls, config.augment.zoom, config.augment.growth) == (8, 1, 1.25, 1)
    assert read_history(directory)[:4] == read_history(fixture / "run")[:4]
    assert_state_close(directory, dict(np.load(fixture / "resumed_state.npz")))


@pytest.mark.parametrize("name", FIXTURE_NAMES[1:])
def test_same_command_resumes_to_the_uninterrupted_state(name, tmp_path):
    fixture, directory = FIXTURES / name, copy_unfinished_run(name, tmp_path)
    yolojax.train_model(fixture / "config.py", DATA, output_directory=directory)
    actual, expected = ([row["loss"] for row in read_history(run)] for run in (directory, fixture / "run"))
    assert actual == pytest.approx(expected, rel=0.01)
    assert_state_close(directory, read_checkpoint(fixture / "run").arrays["state"])
    assert (directory / "config.json").read_bytes() == (fixture / "run/config.json").read_bytes()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"overrides": {"loss.coord": 20}}, r"loss\.coord=3\.0, not 20"),  # today's default, but explicit
        ({"overrides": {"loss.box": "diou"}}, "loss.box=giou, not diou"),
        ({"epochs": 100}, "train.steps=6, not None"),
        ({"overrides": {"network.width": 64}}, "network.width=32, not 64"),
    ],
)
def test_older_run_rejects_conflicting_arguments(arguments, message, tmp_path):
    directory = copy_unfinished_run("format_1_giou", tmp_path)
    with pytest.raises(UserError, match=message):
        yolojax.train_model(
            FIXTURES / "format_1_giou/config.py", DATA, output_directory=directory, **arguments
        )


def test_older_run_rejects_an_edited_config(tmp_path):
    config = load_config(FIXTURES / "format_1_giou/config.py")
    config = replace(config, data=str(DATA), optimizer=Optimizer(rate=0.123))
    with pytest.raises(UserError, match=r"optimizer\.rate=0\.003, not 0\.123"):
        train(config, copy_unfinished_run("format_1_giou", tmp_path))


@pytest.mark.parametrize("release", [None, "0.4.4"])
def test_only_another_release_may_have_had_other_defaults(config, tmp_path, release):
    train(override(config, {"loss.cls": 1.0}), tmp_path / "complete")
    directory = shutil.copytree(tmp_path / "complete", tmp_path / "run")
    shutil.rmtree(directory / "checkpoints/6")
    with pytest.raises(UserError, match=r"loss\.cls=1"):
        train(config, directory)

    assert set_release(directory, release) == yolojax.__version__
    train(config, directory)
    assert_same_run(directory, tmp_path / "complete")


def test_run_keeps_its_recipe_after_the_bundled_config_changes(config, reference_run, tmp_path, monkeypatch):
    directory = shutil.copytree(reference_run, tmp_path / "run")
    shutil.rmtree(directory / "checkpoints/6")
    set_release(directory, "0.4.4")
    retuned = override(config, {"optimizer.rate": 1e-3, "augment.zoom": 2})
    monkeypatch.setattr("yolojax.training.resume.load_config", lambda name: retuned)
    train(retuned, directory)
    assert_same_run(directory, reference_run)
