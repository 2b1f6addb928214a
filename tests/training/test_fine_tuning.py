"""Frozen layers, learning-rate factors, early stopping, and the choice of a recipe by the weights."""

import dataclasses
import itertools
import shutil

import jax
import numpy as np
import pytest

import yolojax
from tests.training.runs import assert_same_run, read_checkpoint, read_history
from yolojax import zoo
from yolojax.cli import main
from yolojax.config import load_config, override
from yolojax.config.selection import select_config
from yolojax.graph import get_layer_name, with_classes, with_image_size
from yolojax.models.pretrained import PRETRAINED_MODELS
from yolojax.storage.model_loading import open_model
from yolojax.storage.run_directory import read_manifest
from yolojax.training import train
from yolojax.training.fine_tuning import FineTuning, count_backbone_layers


def replace_scores(monkeypatch, **iterators):
    """Make each evaluation take the named metrics from `iterators`."""

    def compute_scores(*arguments):
        values = {name: next(iterator) for name, iterator in iterators.items()}
        return dataclasses.replace(yolojax.metrics.score(*arguments), **values)

    monkeypatch.setattr("yolojax.inference.evaluation.score", compute_scores)


def test_frozen_layers_keep_their_weights_and_statistics_and_the_run_resumes(config, reference_run, tmp_path):
    config = override(config, {"weights": str(reference_run), "train.freeze": 2})
    actual, initial = train(config, tmp_path / "run").model.variables, open_model(reference_run).variables
    for collection in ("params", "batch_stats"):
        is_equal = jax.tree.map(np.array_equal, actual[collection], initial[collection])
        assert all(is_equal.pop("layer000").values())
        assert not any(jax.tree.leaves(is_equal))
    state_names = read_checkpoint(tmp_path / "run").arrays["state"]
    assert not [name for name in state_names if name.startswith("optimizer") and "layer000" in name]

    shutil.rmtree(shutil.copytree(tmp_path / "run", tmp_path / "resumed") / "checkpoints/6")
    train(config, tmp_path / "resumed")
    assert_same_run(tmp_path / "resumed", tmp_path / "run")


def test_factors_scale_the_first_update_of_their_layers(config, reference_run, tmp_path):
    config = override(config, {"weights": str(reference_run), "train.steps": 1})
    factors = {"optimizer.backbone_factor": 0.1, "optimizer.neck_factor": 0.5}
    initial = open_model(reference_run).variables["params"]
    full = train(config, tmp_path / "full").model.variables["params"]
    scaled = train(override(config, factors), tmp_path / "scaled").model.variables["params"]
    for name, factor in {"layer000": 0.1, "layer002": 0.1, "layer004": 0.5, "layer005": 1}.items():
        actual, expected = (params[name]["kernel"] - initial[name]["kernel"] for params in (scaled, full))
        np.testing.assert_allclose(actual, factor * expected, atol=1e-6)
        assert abs(expected).max() > 1e-4


def test_random_layers_are_neither_frozen_nor_slowed(config, reference_run):
    assert read_manifest(reference_run).pretrained_layer_count == 0
    config = override(config, {"train.freeze": 100, "train.freeze_statistics": True})
    for pretrained_layer_count, indices in ((0, ()), (4, (0, 2)), (7, (0, 2, 4))):  # 5 is the predictor
        fine_tuning = FineTuning(config, config.network, pretrained_layer_count)
        assert fine_tuning.frozen_layers == fine_tuning.frozen_statistics == set(map(get_layer_name, indices))


def test_frozen_statistics_are_kept_while_their_layers_train(config, reference_run, tmp_path):
    config = override(config, {"weights": str(reference_run), "train.freeze_statistics": True})
    actual, initial = train(config, tmp_path).model.variables, open_model(reference_run).variables
    is_equal = jax.tree.map(np.array_equal, actual, initial)
    assert all(jax.tree.leaves(is_equal["batch_stats"]))
    assert not any(jax.tree.leaves(is_equal["params"]))


def test_relative_updates_are_proportional_to_each_filter(config):
    fine_tuning = FineTuning(override(config, {"optimizer.relative": True}), config.network, 7)
    layer = {"kernel": np.ones((3, 3, 2, 3)) * [0, -0.025, 0.1], "bias": np.zeros(3)}
    params = {"layer000": layer, "layer005": layer}
    scaled = fine_tuning.scale_updates(jax.tree.map(np.ones_like, params), params)
    np.testing.assert_allclose(scaled["layer000"]["kernel"][0, 0, 0], [0, 1, 4], rtol=1e-6)
    assert (scaled["layer000"]["bias"] == 1).all()
    assert (scaled["layer005"]["kernel"] == 1).all()


def test_initial_ap_lowers_the_rate_of_new_and_resumed_runs(config, reference_run, tmp_path, monkeypatch):
    replace_scores(monkeypatch, coco_ap50=itertools.chain([0.5], itertools.repeat(0.9)))
    config = override(config, {"weights": str(reference_run), "optimizer.initial_ap_factor": 0.04})
    train(config, tmp_path)
    shutil.rmtree(tmp_path / "checkpoints/6")
    train(config, tmp_path)
    actual, expected = ([row["rate"] for row in read_history(run)] for run in (tmp_path, reference_run))
    assert actual == pytest.approx(0.2 * np.array(expected))


@pytest.mark.parametrize(
    ("graph", "expected"), [(zoo.yolox_tiny(), 54), (zoo.yolov4_tiny(), 28), (zoo.yolov4(), 117)]
)
def test_backbone_ends_where_the_neck_starts(graph, expected):
    assert count_backbone_layers(graph) == expected


def test_early_stopping_completes_the_run_with_its_best_weights(config, tmp_path, monkeypatch):
    replace_scores(monkeypatch, coco_ap=iter([0.1, 0.05, 0.3, 0.2, 0.25, 0.9]))
    config = override(config, {"train.steps": 100, "validation.early_stopping": 2})
    result = train(config, tmp_path)
    assert (result.progress.done, result.progress.step, result.progress.best_step) == (True, 10, 6)
    assert result.metrics.coco_ap == 0.3
    assert train(config, tmp_path).progress.step == len(read_history(tmp_path)) == 10


@pytest.mark.parametrize("name", PRETRAINED_MODELS)
def test_each_pretrained_network_selects_its_own_config(name):
    graph = with_image_size(with_classes(PRETRAINED_MODELS[name].build_graph(), 3), 320)
    assert load_config(select_config(graph)).weights == name


def test_other_networks_select_a_config_with_their_head(config):
    assert select_config(config.network) == "v4_tiny"


def test_data_alone_selects_the_default_config(dataset_directory, monkeypatch):
    monkeypatch.setattr("yolojax.training.train", lambda *arguments, **options: arguments)
    config, directory = yolojax.train_model(data=dataset_directory)
    assert config == override(load_config("yolox_tiny"), {"data": str(dataset_directory)})
    assert directory.name == f"yolox_tiny-{dataset_directory.name}"


def test_weights_select_the_recipe(dataset_directory, reference_run, tmp_path):
    arguments = ["--data", dataset_directory, "--weights", reference_run, "--steps", 1, "--out", tmp_path]
    assert main(["train", *map(str, arguments)]) == 0
    manifest = read_manifest(tmp_path)
    assert manifest.settings["optimizer.backbone_factor"] == load_config("v4_tiny").optimizer.backbone_factor
    assert manifest.graph.layers[:-1] == read_manifest(reference_run).graph.layers[:-1]


def test_missing_data_is_reported(capsys):
    assert main(["train"]) == 2
    assert "--data" in capsys.readouterr().err
