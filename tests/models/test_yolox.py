"""YOLOX's official checkpoints: parity with PyTorch, and rejection of invalid files."""

import pickle
import shutil
import zipfile
from functools import partial

import jax
import numpy as np
import pytest

import yolojax
from yolojax import network, zoo
from yolojax.boxes import xyxy_to_cxcywh
from yolojax.errors import UserError
from yolojax.graph import scale_pixels, with_image_size
from yolojax.heads import build_head
from yolojax.models.pretrained import COCO_IDS, COCO_NAMES, PRETRAINED_MODELS
from yolojax.pipeline.resize import preprocess_image
from yolojax.storage.model_loading import open_model


@pytest.fixture
def nano_path(shared):
    return shared / "data/yolox/yolox_nano.pth"


def copy_archive(source, target, transform):
    """Copy a zip archive, with each member's content replaced by `transform(name, content)`."""
    with zipfile.ZipFile(source) as original, zipfile.ZipFile(target, "w") as modified:
        for name in original.namelist():
            modified.writestr(name, transform(name, original.read(name)))
    return target


@pytest.mark.parametrize(("name", "graph"), [("nano", zoo.yolox_nano()), ("tiny", zoo.yolox_tiny())])
def test_outputs_match_the_official_implementation(shared, name, graph):
    golden = np.load(shared / f"golden/pretrained/yolox-{name}.npz")
    model = open_model(shared / f"data/yolox/yolox_{name}.pth")
    assert (model.graph, model.names, model.category_ids) == (graph, COCO_NAMES, COCO_IDS)
    size = golden["image"].shape[1::-1]
    apply = jax.jit(partial(network.apply, graph, fast=False))  # the fast paths take longer to compile
    with jax.default_matmul_precision("float32"):
        outputs = jax.device_get(apply(model.variables, scale_pixels(golden["image"][None])))
    for level, (actual,) in enumerate(outputs):
        expected = [golden[f"{field}{level}"] for field in ("box", "objectness", "classes")]
        np.testing.assert_allclose(actual, np.concatenate(expected, -1), atol=1e-3)
    boxes, _ = build_head(with_image_size(graph, size)).decode([output[0] for output in outputs])
    np.testing.assert_allclose(xyxy_to_cxcywh(boxes), golden["decoded_boxes"], rtol=1e-3, atol=1e-2)


def test_name_loads_the_cached_official_file(nano_path, tmp_path, monkeypatch):
    monkeypatch.setenv("YOLOJAX_CACHE", str(tmp_path))
    offline_model = PRETRAINED_MODELS["yolox-nano"]._replace(url="nowhere:/yolox_nano.pth")
    monkeypatch.setitem(PRETRAINED_MODELS, "yolox-nano", offline_model)
    (tmp_path / "models").mkdir()
    shutil.copy(nano_path, tmp_path / "models")
    assert open_model("yolox-nano").graph == zoo.yolox_nano()


def test_images_are_letterboxed_to_the_top_left():
    pixels, transform = preprocess_image(np.zeros((100, 200, 3), np.uint8), zoo.yolox_tiny())
    assert (pixels[:208] == 0).all()
    assert (pixels[208:] == 114).all()
    assert transform.restore_boxes(np.array([[0, 0, 208, 104]])).tolist() == [[0, 0, 100, 50]]


def test_darknet_export_is_rejected(nano_path, tmp_path):
    with pytest.raises(UserError, match="Darknet cannot express"):
        yolojax.export_model(nano_path, tmp_path / "nano.weights", format="darknet")


def test_checkpoint_cannot_run_code(nano_path, tmp_path):
    marker = tmp_path / "marker"

    class CreateMarker:
        def __reduce__(self):
            return open, (str(marker), "w")

    payload = pickle.dumps({"model": CreateMarker()})
    path = copy_archive(
        nano_path, tmp_path / "a.pth", lambda name, data: payload if name.endswith(".pkl") else data
    )
    with pytest.raises(UserError, match=r"refers to _?io\.open"):
        open_model(path)
    assert not marker.exists()


@pytest.mark.parametrize(
    ("transform", "message"),
    [
        (lambda name, data: b"" if "/data/" in name else data, "is corrupt"),
        (lambda name, data: data[:-4] if "/data/" in name else data, "is corrupt"),
        (lambda name, data: b"\xff" * len(data) if "/data/" in name else data, "non-finite"),
        (lambda name, data: data[:999] if name.endswith(".pkl") else data, "not a PyTorch state dict"),
        (lambda name, data: pickle.dumps({}) if name.endswith(".pkl") else data, "not a YOLOX checkpoint"),
        (lambda name, data: data.replace(b"obj_preds", b"iou_preds"), "obj_preds.0.weight.*no such tensor"),
    ],
)
def test_invalid_checkpoint_is_rejected(nano_path, tmp_path, transform, message):
    with pytest.raises(UserError, match=message):
        open_model(copy_archive(nano_path, tmp_path / "invalid.pth", transform))


def test_truncated_file_is_rejected(nano_path, tmp_path):
    (tmp_path / "partial.pth").write_bytes(nano_path.read_bytes()[:100_000])
    with pytest.raises(UserError, match="is truncated"):
        open_model(tmp_path / "partial.pth")
