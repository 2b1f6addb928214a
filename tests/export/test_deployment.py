"""Comparison of a trained model's outputs on real images across runtimes.

The model is the official YOLOv4-tiny with perturbed weights, unless `YOLOJAX_EXPORT_MODEL` is set.
"""

import os

import numpy as np
import pytest

from tests.export.runtimes import run_onnx_runtime, run_opencv, run_opencv_4, run_yolojax
from yolojax.export.darknet import export_darknet
from yolojax.export.edge import export_edge_model
from yolojax.graph import get_layer_name, scale_pixels, with_classes
from yolojax.images import read_image
from yolojax.models.model import Model
from yolojax.pipeline.resize import preprocess_image
from yolojax.storage.model_loading import open_model


def simulate_fine_tuning(model, classes):
    """Perturb every kernel of `model`, and restrict its heads to the labels in `classes`."""
    rng, params = np.random.default_rng(0), model.variables["params"]
    for layer in params.values():
        layer["kernel"] *= rng.uniform(0.95, 1.05, layer["kernel"].shape).astype(np.float32)
    channels = np.arange(255).reshape(3, 85)[:, [*range(5), *(5 + label for label in classes)]].ravel()
    for name in (get_layer_name(index - 1) for index in model.graph.heads):
        params[name] = {key: array[..., channels] for key, array in params[name].items()}
    names = tuple(model.names[label] for label in classes)
    return Model(with_classes(model.graph, len(classes)), model.variables, names)


@pytest.fixture(scope="module")
def exports(shared, tmp_path_factory):
    if source := os.environ.get("YOLOJAX_EXPORT_MODEL"):
        model = open_model(source)
    else:
        model = simulate_fine_tuning(
            open_model(shared / "data/yolov4_tiny/yolov4-tiny.weights"), classes=(16, 1, 7)
        )
    paths = [shared / "data/yolo_fastest/data/dog.jpg", min((shared / "data/bccd").rglob("*.jpg"))]
    images = scale_pixels(np.stack([preprocess_image(read_image(path), model.graph)[0] for path in paths]))
    directory = tmp_path_factory.mktemp("exports")
    files = {
        "onnx": export_edge_model(model, directory / "net.onnx"),
        "darknet": export_darknet(model, directory / "net"),
    }
    return files, images, run_yolojax(model, images)


@pytest.mark.parametrize(
    ("run_model", "export_format"),
    [(run_onnx_runtime, "onnx"), (run_opencv, "onnx"), (run_opencv_4, "darknet")],
)
def test_runtime_outputs_match_yolojax(exports, run_model, export_format):
    files, images, (boxes, scores) = exports
    actual_boxes, actual_scores = run_model(files[export_format][0], images)
    candidate_mask = scores.max(-1) > 0.001
    box_error = abs(actual_boxes - boxes)[candidate_mask].max()
    score_error = abs(actual_scores - scores).max()
    print(f"{candidate_mask.sum()} boxes, within {box_error:.1e} pixels and {score_error:.1e} in score")
    assert (scores > 0.25).sum() >= 3
    assert box_error < 0.1
    assert score_error < 1e-3
