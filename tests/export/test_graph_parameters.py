"""Folding and export of a graph with non-default input normalisation, padding or batch-norm epsilon."""

import json
from dataclasses import replace

import jax
import numpy as np
import pytest

import yolojax
from tests.darknet.samples import ANCHORED, build_low_variance_model, replace_graph_fields
from tests.export.runtimes import assert_outputs_close, run_onnx_runtime, run_opencv, run_yolojax
from yolojax import network
from yolojax.darknet import format_cfg
from yolojax.errors import UserError
from yolojax.export.verification import generate_probe_images
from yolojax.models.batch_norm_folding import fold_batch_norm
from yolojax.storage.model_loading import open_model

IMAGENET_NORMALIZATION = {"input_mean": (0.485, 0.456, 0.406), "input_std": (0.229, 0.224, 0.225)}


def apply_network(graph, variables):
    apply = jax.jit(lambda variables, images: network.apply(graph, variables, images, fast=False)[0])
    with jax.default_matmul_precision("float32"):
        return np.asarray(apply(variables, generate_probe_images(graph)))


@pytest.mark.parametrize("epsilon", [1e-3, 1e-8])
@pytest.mark.parametrize("origin", [None, "darknet"])
def test_folding_and_darknet_export_reproduce_epsilon(tmp_path, epsilon, origin):
    default_model = replace(build_low_variance_model(), origin=origin)
    model = replace_graph_fields(default_model, batch_norm_epsilon=epsilon)
    expected = apply_network(model.graph, model.variables)
    assert abs(expected - apply_network(default_model.graph, model.variables)).max() > 0.01

    np.testing.assert_allclose(
        apply_network(*fold_batch_norm(model.graph, model.variables)), expected, atol=1e-5
    )
    reloaded = open_model(yolojax.export_model(model, tmp_path / "net", "darknet")[0])
    assert reloaded.graph == default_model.graph
    np.testing.assert_allclose(apply_network(reloaded.graph, reloaded.variables), expected, atol=1e-5)


@pytest.mark.parametrize(
    "fields",
    [IMAGENET_NORMALIZATION, {"input_mean": (1,), "input_std": (2,)}, {"batch_norm_epsilon": 1e-3}],
    ids=["per_channel", "scalar", "epsilon"],
)
def test_exports_apply_normalization_and_epsilon(tmp_path, fields):
    default_model = build_low_variance_model()
    model, images = replace_graph_fields(default_model, **fields), generate_probe_images(default_model.graph)
    expected = run_yolojax(model, images)
    assert abs(expected[1] - run_yolojax(default_model, images)[1]).max() > 0.01

    [onnx_path] = yolojax.export_model(model, tmp_path / "net.onnx")
    assert_outputs_close(run_onnx_runtime(onnx_path, images), expected)
    assert_outputs_close(run_opencv(onnx_path, images), expected)
    darknet_model = open_model(yolojax.export_model(model, tmp_path / "net", "darknet")[0])
    assert_outputs_close(run_yolojax(darknet_model, images), expected)
    program_path, _ = yolojax.export_model(model, tmp_path / "net.stablehlo", "stablehlo")
    assert_outputs_close(jax.export.deserialize(bytearray(program_path.read_bytes())).call(images), expected)


def test_metadata_has_pad_value_of_graph(tmp_path):
    model = replace_graph_fields(build_low_variance_model(), letterbox=True, pad_value=114)
    _, metadata_path = yolojax.export_model(model, tmp_path / "net.stablehlo", "stablehlo")
    assert json.loads(metadata_path.read_text())["pad_value"] == 114


def test_darknet_export_rejects_another_pad_value(tmp_path):
    model = replace_graph_fields(build_low_variance_model(ANCHORED), pad_value=114)
    with pytest.raises(UserError, match=r"Darknet cannot express .*pad_value=114"):
        yolojax.export_model(model, tmp_path / "net", "darknet")
    assert not list(tmp_path.iterdir())


def test_format_cfg_ignores_pad_value_without_letterbox():
    model = build_low_variance_model()
    assert format_cfg(replace_graph_fields(model, pad_value=114).graph) == format_cfg(model.graph)


def test_format_cfg_rejects_non_default_epsilon():
    with pytest.raises(UserError, match=r"batch_norm_epsilon=0\.001"):
        format_cfg(replace_graph_fields(build_low_variance_model(), batch_norm_epsilon=1e-3).graph)
