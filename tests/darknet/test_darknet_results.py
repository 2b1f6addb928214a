"""YOLOv2's and the attention layers, and Darknet's resizing, against Darknet's own detections."""

from pathlib import Path

import jax
import numpy as np
import pytest

import yolojax
from tests.darknet.samples import RESULT_CFGS, RESULT_IMAGE, RESULT_SCORE, write_darknet_files
from yolojax.boxes import area, clip
from yolojax.config import Config, Optimizer
from yolojax.darknet import format_cfg, parse_cfg
from yolojax.pipeline.loader import Batch
from yolojax.storage.model_loading import open_model
from yolojax.structs import GroundTruth
from yolojax.training import TrainStep

RESULTS = np.load(Path(__file__).with_name("darknet_results.npz"))


@pytest.mark.parametrize("name", RESULT_CFGS)
def test_detections_match_darknet_for_an_image_that_needs_resizing(name, tmp_path):
    detector = yolojax.load(
        write_darknet_files(tmp_path, RESULT_CFGS[name]), resize="darknet", score=RESULT_SCORE
    )
    expected = RESULTS[name].copy()
    expected[:, :4] = clip(expected[:, :4], *RESULT_IMAGE.shape[1::-1])
    expected, result = expected[area(expected[:, :4]) > 0], detector(RESULT_IMAGE)
    assert len(expected) > 20
    np.testing.assert_allclose(
        np.column_stack([result.boxes, result.scores, result.labels]), expected, atol=1e-3
    )
    assert parse_cfg(format_cfg(detector.model.graph)).layers == detector.model.graph.layers


@pytest.mark.parametrize("name", ["attention", "region"])
def test_new_layers_are_fine_tuned_and_exported(name, tmp_path):
    model = open_model(write_darknet_files(tmp_path, RESULT_CFGS[name]))
    step = TrainStep(
        Config(model.graph, optimizer=Optimizer(relative=True)), model.graph, len(model.graph.layers)
    )
    images = np.random.default_rng(0).integers(0, 256, (2, 32, 48, 3), np.uint8)
    truth = GroundTruth(np.float32([[[8, 4, 24, 22]]] * 2), np.int32([[0], [1]]), np.ones((2, 1), bool))
    state, run_step, losses = step.create_state(model.variables), jax.jit(step), []
    for index in range(40):
        state, terms = run_step(state, Batch(images, truth), index, 0.01)
        losses.append(float(terms["loss"]))
    assert losses[-1] < 0.5 * losses[0]

    trained = yolojax.load(
        type(model)(model.graph, jax.device_get(state.ema_variables), model.names), score=0.01
    )
    exported = yolojax.load(yolojax.export_model(trained, tmp_path / "trained", "darknet")[0], score=0.01)
    np.testing.assert_allclose(exported(images[0]).boxes, trained(images[0]).boxes, atol=1e-3)
