"""ImageNet backbones against timm, and detectors on them in every export format."""

import os

import jax
import numpy as np
import pytest
import safetensors.numpy

import yolojax
from tests.darknet.samples import build_random_model
from tests.export.runtimes import assert_outputs_close, run_yolojax
from yolojax import network, zoo
from yolojax.config import load_config, override
from yolojax.data.synthetic import write_synthetic_dataset
from yolojax.errors import UserError
from yolojax.layers import Conv
from yolojax.models.timm_checkpoint import PRETRAINED_BACKBONES, load_backbone_variables
from yolojax.storage.model_loading import open_model
from yolojax.training.initialization import initialize_model

IMAGES = np.random.default_rng(0).random((1, 64, 96, 3), np.float32)
# From timm 1.1.0 with `features_only`: for each feature map, the maxima of 3 channels, then its mean.
TIMM_RESULTS = {
    "timm/resnet18.a1_in1k": [
        [2.504124, 3.298121, 0.931588, 1.318756],
        [0, 2.847438, 3.116734, 0.992982],
        [0, 0, 0.010622, 0.074241],
    ],
    "timm/resnet50.a1_in1k": [
        [1.538885, 4.978504, 3.759779, 1.397947],
        [0.041147, 0, 3.024919, 0.83222],
        [0.394679, 0, 0, 0.011641],
    ],
    "timm/mobilenetv4_conv_small.e2400_r224_in1k": [
        [0, 0, 3.119637, 0.900768],
        [3.173583, 0.169898, 4.305179, -0.353487],
        [0, 0, 0, 0.000672],
    ],
}


def download_variables(name):
    try:
        return load_backbone_variables(name)
    except UserError as error:
        if "could not download" in str(error) and os.environ.get("CI") != "true":
            pytest.skip("needs the Hugging Face hub")
        raise


@pytest.mark.parametrize("name", PRETRAINED_BACKBONES)
def test_feature_maps_match_timm(name):
    backbone = PRETRAINED_BACKBONES[name].build()
    apply = jax.jit(
        lambda v: network.apply(
            backbone.build_graph(), v, IMAGES, layers=backbone.feature_indices, fast=False
        )
    )
    feature_maps = jax.device_get(apply(download_variables(name)))
    actual = [[*x.max((0, 1, 2))[:3], x.mean()] for x in feature_maps]
    np.testing.assert_allclose(actual, TIMM_RESULTS[name], atol=1e-4)


@pytest.mark.parametrize("config_name", ["v1_resnet18", "v4_resnet18"])
def test_config_starts_from_the_backbone(config_name, tmp_path):
    expected = download_variables("timm/resnet18.a1_in1k")
    dataset = yolojax.data.open_dataset(write_synthetic_dataset(tmp_path, {"train": 4}))
    config = override(load_config(config_name), {"train.image_size": 96})
    initial = initialize_model(config, dataset)
    assert initial.pretrained_layer_count == len(zoo.resnet18().layers)
    for collection, layers in expected.items():
        jax.tree.map(
            np.testing.assert_array_equal,
            {name: initial.model.variables[collection][name] for name in layers},
            layers,
        )
    safetensors.numpy.save_file({"conv1.weight": np.zeros(3)}, tmp_path / "other.safetensors")
    for weights, message in (
        ("timm/resnet50.a1_in1k", r"zoo\.build_detector\(zoo\.resnet50\(\)\)"),
        (str(tmp_path / "other.safetensors"), r"has no conv1\.weight"),
    ):
        with pytest.raises(UserError, match=message):
            initialize_model(override(config, {"weights": weights}), dataset)


def test_convolutional_grid_on_a_normalizing_backbone_exports_to_every_format(tmp_path):
    backbone = zoo.resnet18()._replace(layers=(Conv(4, 7, 8, 3, batch_norm=True),), feature_indices=(0,))
    model = build_random_model(zoo.build_detector(backbone, "v1", classes=2, size=24, width=2))
    images = IMAGES[:, :24, :24]
    expected = run_yolojax(model, images)
    for format, suffix in (("onnx", "onnx"), ("litert", "tflite"), ("darknet", "weights")):
        exported = open_model(yolojax.export_model(model, tmp_path / f"a.{suffix}", format)[0])
        assert_outputs_close(
            exported.program.run(images) if exported.program else run_yolojax(exported, images), expected
        )
