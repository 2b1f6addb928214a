"""`export --format onnx`."""

import json

import numpy as np
import onnx
import pytest

import yolojax
from tests.darknet.samples import (
    ANCHORED,
    ATTENTION,
    GRID,
    REGION,
    SMALL,
    build_random_model,
    write_darknet_files,
)
from tests.export.runtimes import assert_outputs_close, run_onnx_runtime, run_opencv, run_yolojax
from yolojax.cli import main
from yolojax.errors import UserError
from yolojax.export.edge import export_edge_model
from yolojax.export.onnx.model import build_onnx_model


@pytest.mark.parametrize(
    "text", [ANCHORED, GRID, ATTENTION, REGION], ids=["anchored", "grid", "attention", "region"]
)
def test_all_layer_types_match_in_each_runtime_and_batch_size(tmp_path, text):
    model, path = build_random_model(text), tmp_path / "net.onnx"
    onnx.save(build_onnx_model(model), path)
    onnx.checker.check_model(path, full_check=True)
    graph = model.graph
    images = np.random.default_rng(1).random((3, graph.height, graph.width, graph.channels), np.float32)
    boxes, scores = run_yolojax(model, images)
    for run_model in (run_onnx_runtime, run_opencv):
        for batch_size in (1, 3):
            assert_outputs_close(
                run_model(path, images[:batch_size]), (boxes[:batch_size], scores[:batch_size])
            )


def test_metadata_describes_classes_and_preprocessing():
    proto = build_onnx_model(build_random_model(ANCHORED))
    metadata = {entry.key: entry.value for entry in proto.metadata_props}
    assert json.loads(metadata["names"]) == ["type 0", "type 1", "type 2"]
    assert [metadata[key] for key in ("resize", "pad_value", "nms")] == ["letterbox", "128", "diou"]
    assert "BatchNormalization" not in {node.op_type for node in proto.graph.node}


@pytest.mark.parametrize("rule", ["iou", "diou"])
def test_embedded_nms_matches_detector(tmp_path, rule):
    source, path = write_darknet_files(tmp_path, SMALL + "nms_kind=greedynms"), tmp_path / "net.onnx"
    options = ["--nms", "own" if rule == "diou" else rule, "--score", "0.3", "--nms-threshold", "0.2"]
    assert main(["export", str(source), "--format", "onnx", "--out", str(path), *options]) == 0
    pixels = np.random.default_rng(0).integers(0, 256, (2, 32, 64, 3), np.uint8)
    *_, detections = run_onnx_runtime(path, pixels / np.float32(255))
    for image_index, result in enumerate(
        yolojax.load(source, nms=rule, score=0.3, nms_threshold=0.2)(pixels)
    ):
        rows = detections[detections[:, 0] == image_index]
        rows = rows[np.argsort(-rows[:, 5])]
        assert len(result) > 3
        assert rows[:, 6].tolist() == result.labels.tolist()
        assert_outputs_close(
            (yolojax.boxes.clip(rows[:, 1:5], 64, 32), rows[:, 5]), (result.boxes, result.scores)
        )
        assert yolojax.load(path)(pixels[image_index]).labels.tolist() == result.labels.tolist()


def test_embedded_diou_nms_outputs_no_rows_without_candidates(tmp_path):
    model = build_random_model(SMALL + "nms_kind=diounms")
    (path,) = yolojax.export_model(model, tmp_path / "net.onnx", nms="own", score=1)
    assert run_onnx_runtime(path, np.zeros((1, 32, 64, 3), np.float32))[2].shape == (0, 7)
    assert "Mish" not in {node.op_type for node in onnx.load(path).graph.node}  # TensorRT 8 has none


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["onnx", "--score", "0.5"], "Add --nms own"),
        (["onnx", "--nms", "iou", "--score", "50"], "--score must be from 0 to 1"),
        (["darknet", "--nms", "iou"], "not in darknet"),
    ],
)
def test_invalid_nms_options_are_rejected(tmp_path, capsys, options, message):
    source = write_darknet_files(tmp_path, SMALL + "nms_kind=greedynms")
    assert main(["export", str(source), "--out", str(tmp_path / "out"), "--format", *options]) == 2
    assert message in capsys.readouterr().err
    assert sorted(path.name for path in tmp_path.iterdir()) == ["net.cfg", "net.weights"]


def test_failed_verification_preserves_existing_file(tmp_path, monkeypatch):
    monkeypatch.setattr("yolojax.export.onnx.network.LEAKY_SLOPE", 0.01)
    (tmp_path / "net.onnx").write_text("previous export")
    with pytest.raises(UserError, match="differs from the model"):
        export_edge_model(build_random_model(SMALL), tmp_path / "net.onnx", force=True)
    assert [path.read_text() for path in tmp_path.iterdir()] == ["previous export"]
