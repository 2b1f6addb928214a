"""`yolojax.export_model`, and its equivalence to the `export` command."""

import shutil
from pathlib import Path

import onnx
import pytest

import yolojax
from tests.darknet.samples import SMALL, build_low_variance_model, write_darknet_files
from yolojax.cli import main
from yolojax.darknet import write_weights
from yolojax.errors import UserError

STORED_RUN = Path(__file__).parents[1] / "training/format_1/run"


def read_files(paths):
    return {path.name: path.read_bytes() for path in paths}


def read_onnx_metadata(path):
    return {entry.key: entry.value for entry in onnx.load(path).metadata_props}


@pytest.fixture
def weights_path(tmp_path):
    """Darknet weights with DIoU-NMS, and with variances that the export of a run would rescale."""
    path, model = write_darknet_files(tmp_path, SMALL + "nms_kind=greedynms"), build_low_variance_model()
    write_weights(path, model.graph, model.variables)
    return path


@pytest.mark.parametrize(
    ("export_format", "arguments", "options"),
    [
        ("darknet", "", {}),
        ("darknet", "--image-size 96x64", {"image_size": (96, 64)}),
        ("onnx", "", {}),
        ("onnx", "--nms iou", {"nms": "iou"}),
        ("onnx", "--nms iou --score 0 --nms-threshold 1", {"nms": "iou", "score": 0, "nms_threshold": 1}),
        ("stablehlo", "", {}),
    ],
)
def test_function_and_command_write_identical_bytes(
    tmp_path, weights_path, export_format, arguments, options
):
    command = ["export", str(weights_path), "--format", export_format, "--out", str(tmp_path / "cli/net")]
    assert main(command + arguments.split()) == 0
    paths = yolojax.export_model(str(weights_path), str(tmp_path / "api/net"), export_format, **options)
    assert sorted(paths) == sorted((tmp_path / "api").iterdir())
    assert read_files(paths) == read_files((tmp_path / "cli").iterdir())


@pytest.mark.parametrize("source_type", ["darknet", "run"])
def test_darknet_export_of_detector_equals_export_of_its_path(tmp_path, weights_path, source_type):
    source = weights_path if source_type == "darknet" else shutil.copytree(STORED_RUN, tmp_path / "run")
    expected = read_files(yolojax.export_model(source, tmp_path / "path/net", "darknet"))
    actual = read_files(yolojax.export_model(yolojax.load(source), tmp_path / "detector/net", "darknet"))
    assert actual == expected
    if source_type == "darknet":
        assert actual["net.weights"] == weights_path.read_bytes()


def test_detector_options_are_export_defaults(tmp_path, weights_path):
    options = {"image_size": (96, 64), "nms": "iou", "score": 0.3, "nms_threshold": 0.2}
    detector = yolojax.load(weights_path, **options)
    expected = read_files(yolojax.export_model(weights_path, tmp_path / "path/net.onnx", **options))
    assert read_files(yolojax.export_model(detector, tmp_path / "detector/net.onnx", nms="own")) == expected

    [path] = yolojax.export_model(detector, tmp_path / "override.onnx", nms="own", score=0.5)
    assert [read_onnx_metadata(path)[key] for key in ("width", "score", "nms_threshold")] == [
        "96",
        "0.5",
        "0.2",
    ]
    [path] = yolojax.export_model(detector, tmp_path / "without_nms.onnx")
    assert "detections" not in read_onnx_metadata(path)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"format": "tflite"}, "`format` must be 'onnx' or .* got 'tflite'"),
        ({"precision": "int4"}, "`precision` must be 'float32' or 'float16' or 'int8', got 'int4'"),
        ({"nms": True}, "`nms` must be 'iou' or .* got True"),
    ],
)
def test_invalid_choice_is_rejected(tmp_path, weights_path, options, message):
    with pytest.raises(UserError, match=message):
        yolojax.export_model(weights_path, tmp_path / "out/net", **options)
    assert not (tmp_path / "out").exists()
