"""`export --format darknet`."""

from dataclasses import replace

import numpy as np
import pytest

from tests.darknet.samples import SMALL, build_low_variance_model, build_random_model, write_darknet_files
from tests.export.runtimes import assert_outputs_close, run_opencv_4, run_yolojax
from yolojax.cli import main
from yolojax.errors import UserError
from yolojax.export.darknet import export_darknet
from yolojax.export.verification import generate_probe_images
from yolojax.storage.model_loading import open_model


def run_export(source, output_path, *options):
    return main(["export", str(source), "--format", "darknet", "--out", str(output_path), *options])


def test_official_weights_round_trip_byte_for_byte(shared, tmp_path):
    source = shared / "data/yolov4_tiny/yolov4-tiny.weights"
    assert run_export(source, tmp_path / "new/tiny.weights") == 0
    assert (tmp_path / "new/tiny.weights").read_bytes()[20:] == source.read_bytes()[20:]
    original, reloaded = open_model(source), open_model(tmp_path / "new/tiny.weights")
    assert (reloaded.graph, reloaded.names, reloaded.category_ids) == (
        original.graph,
        original.names,
        original.category_ids,
    )


def test_export_preserves_outputs_names_and_category_ids(tmp_path):
    model = replace(build_low_variance_model(), names=("猫", "# a, b"), category_ids=(0, 7))
    weights, *_ = export_darknet(model, tmp_path / "v1.2")
    reloaded, images = open_model(weights), generate_probe_images(model.graph)
    assert (weights.name, reloaded.names, reloaded.category_ids) == ("v1.2.weights", model.names, (0, 7))
    assert_outputs_close(run_yolojax(reloaded, images), run_yolojax(model, images))


@pytest.mark.parametrize(
    "text",
    [SMALL, SMALL.replace("linear", "logistic").replace("scale_x_y=1.1", "scale_x_y=2\nnew_coords=1")],
    ids=["default", "new_coords"],
)
def test_variance_rescaling_compensates_for_opencv_4_epsilon(tmp_path, text):
    model = build_low_variance_model(text)
    images = generate_probe_images(model.graph)
    expected = run_yolojax(model, images)
    assert_outputs_close(run_opencv_4(export_darknet(model, tmp_path / "net")[0], images), expected)
    unscaled_outputs = run_opencv_4(
        export_darknet(replace(model, origin="darknet"), tmp_path / "unscaled")[0], images
    )
    assert np.abs(unscaled_outputs[1] - expected[1]).max() > 0.01


@pytest.mark.parametrize("existing_name", ["out.weights", "out.cfg", "out.names"])
def test_overwriting_requires_force(tmp_path, capsys, existing_name):
    source, directory = write_darknet_files(tmp_path), tmp_path / "out"
    directory.mkdir()
    (directory / existing_name).write_text("previous")
    assert run_export(source, directory / "out.weights") == 2
    assert "--force" in capsys.readouterr().err
    assert {path.name: path.read_text() for path in directory.iterdir()} == {existing_name: "previous"}
    assert run_export(source, directory / "out.weights", "--force", "--image-size", "96x64") == 0
    assert open_model(directory / "out.weights").graph.width == 96


def test_multiline_class_name_is_rejected(tmp_path):
    with pytest.raises(UserError, match="one class per line"):
        export_darknet(replace(build_random_model(SMALL), names=("a\nb", "c")), tmp_path / "net")
    assert not list(tmp_path.iterdir())
