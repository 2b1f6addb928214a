"""Folding batch norm."""

import pytest

from tests.darknet.samples import ANCHORED, GRID, assert_trees_equal, build_random_model
from tests.export.runtimes import assert_outputs_close, run_yolojax
from yolojax.export.verification import generate_probe_images
from yolojax.models.batch_norm_folding import fold_batch_norm
from yolojax.models.model import Model


@pytest.mark.parametrize("text", [ANCHORED, GRID], ids=["anchored", "grid"])
def test_folding_preserves_outputs_and_does_not_modify_arguments(text):
    model = build_random_model(text)
    graph, variables = fold_batch_norm(model.graph, model.variables)
    assert not any(getattr(layer, "batch_norm", False) for layer in graph.layers)
    assert_trees_equal(model.variables, build_random_model(text).variables)
    images = generate_probe_images(graph)
    assert_outputs_close(
        run_yolojax(Model(graph, variables, model.names), images), run_yolojax(model, images)
    )
