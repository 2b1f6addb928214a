"""`export --format stablehlo`."""

import json

import jax
import numpy as np
import pytest

from tests.darknet.samples import ANCHORED, GRID, build_random_model, write_darknet_files
from tests.export.runtimes import assert_outputs_close, run_yolojax
from yolojax.cli import main


@pytest.mark.parametrize("text", [ANCHORED, GRID], ids=["anchored", "grid"])
def test_program_has_dynamic_batch_size(tmp_path, text):
    path, model = tmp_path / "net.stablehlo", build_random_model(text)
    assert (
        main(
            ["export", str(write_darknet_files(tmp_path, text)), "--format", "stablehlo", "--out", str(path)]
        )
        == 0
    )
    metadata = json.loads((tmp_path / "net.stablehlo.json").read_text())
    shape = (3, metadata["height"], metadata["width"], model.graph.channels)
    images = np.random.default_rng(1).random(shape, np.float32)
    assert_outputs_close(
        jax.export.deserialize(bytearray(path.read_bytes())).call(images), run_yolojax(model, images)
    )
