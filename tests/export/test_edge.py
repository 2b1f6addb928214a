"""LiteRT, float16 and int8 exports, and running exported files as models."""

import json
import shutil

import numpy as np
import onnx
import pytest

import yolojax
from tests.darknet.samples import ANCHORED, ATTENTION, GRID, REGION, SMALL, build_random_model
from tests.export.runtimes import assert_outputs_close, run_yolojax
from tests.training.test_formats import DATA, FIXTURES
from yolojax.cli import main
from yolojax.data.synthetic import write_synthetic_dataset
from yolojax.errors import UserError
from yolojax.export.edge import SUFFIXES, export_edge_model
from yolojax.export.quantization import sensitivity
from yolojax.export.reduced_precision import ExportData
from yolojax.storage.model_loading import open_model

CFGS = {"anchored": ANCHORED, "grid": GRID, "attention": ATTENTION, "region": REGION}


@pytest.fixture(scope="module")
def dataset(tmp_path_factory):
    return write_synthetic_dataset(tmp_path_factory.mktemp("data") / "shapes", {"train": 8, "val": 4})


@pytest.mark.parametrize("format", SUFFIXES)
@pytest.mark.parametrize("name", CFGS)
def test_all_layer_types_run_in_each_precision(name, format, dataset, tmp_path, monkeypatch):
    monkeypatch.setattr(sensitivity, "MAX_DISTORTION", 1)
    model, records = build_random_model(CFGS[name]), yolojax.data.open_dataset(dataset)["train"]
    data = ExportData(records, records[:1], ("type 0", "type 1", "type 2"))
    images = np.stack(data.load_calibration_images(model.graph)[:2])
    expected = run_yolojax(model, images)
    for precision, tolerance in (("float32", 1e-4), ("float16", 0.01), ("int8", 0.06)):
        path = tmp_path / f"{precision}{SUFFIXES[format]}"
        export_edge_model(model, path, format, precision, data=data if precision == "int8" else None)
        actual = open_model(path).program.run(images)
        assert_outputs_close(actual, expected, box_tolerance=100 * tolerance, score_tolerance=tolerance)
        assert precision == "float32" or abs(actual[1] - expected[1]).max() > 1e-6


@pytest.mark.parametrize("format", SUFFIXES)
def test_exported_file_predicts_and_scores_as_its_run(format, tmp_path, capsys):
    run, path = FIXTURES / "format_4/run", tmp_path / f"model{SUFFIXES[format]}"
    assert main(["export", str(run), "--format", format, "--out", str(path)]) == 0
    documents = []
    for model in (run, path):
        assert main(["eval", str(model), "--data", str(DATA), "--json"]) == 0
        documents.append(json.loads(capsys.readouterr().out))
    assert documents[1]["coco_ap50"] == pytest.approx(documents[0]["coco_ap50"], abs=1e-4)
    image = np.random.default_rng(0).integers(0, 256, (90, 200, 3), np.uint8)
    expected, actual = (yolojax.load(model, score=0.001, max_detections=5)(image) for model in (run, path))
    assert (actual.class_names, len(actual)) == (expected.class_names, 5)
    np.testing.assert_allclose(actual.boxes, expected.boxes, atol=0.01)
    for call in (
        lambda: yolojax.load(path, image_size=96),
        lambda: yolojax.export_model(path, tmp_path / "a"),
    ):
        with pytest.raises(UserError, match="an exported file"):
            call()


def test_foreign_and_corrupt_files_are_named(tmp_path):
    (path,) = yolojax.export_model(build_random_model(SMALL), tmp_path / "a.onnx")
    proto = onnx.load(path)
    proto.ClearField("metadata_props")
    onnx.save(proto, path)
    for name, message in (
        ("a.onnx", "lacks yolojax's metadata"),
        ("b.onnx", "corrupt"),
        ("b.tflite", "corrupt"),
    ):
        (tmp_path / name).with_stem("b").write_bytes(b"junk")
        with pytest.raises(UserError, match=f"{name}: .*{message}"):
            yolojax.load(tmp_path / name)


def test_int8_of_a_pretrained_model_is_small_and_accurate(shared, tmp_path, capsys, monkeypatch):
    monkeypatch.setattr("yolojax.export.reduced_precision.MAX_CALIBRATION_IMAGES", 10)
    monkeypatch.setattr("yolojax.export.reduced_precision.MAX_EVALUATION_IMAGES", 10)
    monkeypatch.setattr(sensitivity, "MAX_DISTORTION", 1)
    weights, path = shared / "data/yolov4_tiny/yolov4-tiny.weights", tmp_path / "a.onnx"
    command = ["export", str(weights), "--format", "onnx", "--precision", "int8", "--out", str(path)]
    assert main(command) == 2
    assert "int8 needs calibration images. Give --data" in capsys.readouterr().err
    assert main([*command, "--data", str(shared / "data/coco_val2017"), "--max-ap-loss", "0.06"]) == 0
    assert "19 of 21 convolutions compute in int8" in (stderr := capsys.readouterr().err)
    assert all(f"  {precision:7}  AP 0." in stderr for precision in ("float32", "int8"))
    assert path.stat().st_size < 0.26 * weights.stat().st_size
    result = yolojax.load(path)(shared / "data/yolo_fastest/data/dog.jpg")
    assert {"dog", "bicycle"} <= set(result.class_names)


def test_int8_uses_the_runs_data_and_obeys_the_limit(tmp_path, monkeypatch, capsys):
    run = shutil.copytree(FIXTURES / "format_4/run", tmp_path / "run")
    monkeypatch.chdir(tmp_path)
    with pytest.raises(UserError, match="the run's dataset cannot be opened, so give `data`"):
        yolojax.export_model(run, "a.onnx", precision="int8")
    shutil.copytree(DATA, "data")
    with pytest.raises(UserError, match=r"more than `max_ap_loss=-1`, so nothing was written"):
        yolojax.export_model(run, "a.onnx", precision="int8", max_ap_loss=-1)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["data", "run"]
    assert yolojax.export_model(run, "a.onnx", precision="int8", max_ap_loss=-1, force=True)[0].is_file()


def test_sensitive_layer_stays_in_float_with_unlabelled_images(dataset, tmp_path, capsys):
    """One channel of layer 0 is 1,000 times larger than the others, and layer 2 undoes that."""
    model = build_random_model(SMALL)
    params = model.variables["params"]
    for name in ("scale", "bias"):
        params["layer000"][name][0] *= 1000
    params["layer002"]["kernel"][:, :, 0] /= 1000
    params["layer003"]["kernel"] *= 4
    (path,) = yolojax.export_model(
        model, tmp_path / "a.onnx", precision="int8", data=dataset / "train/images", force=True
    )
    assert "0 of 3 convolutions compute in int8" in (stderr := capsys.readouterr().err)
    assert "On 4 held-out images, against float32's detections" in stderr
    assert onnx.TensorProto.INT8 in {constant.data_type for constant in onnx.load(path).graph.initializer}
