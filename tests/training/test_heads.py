"""A new head needs only a `Head` subclass, and may normalise its loss over all devices."""

import numpy as np
import pytest
from msgspec.structs import replace

from tests.training.test_step import build_batch, build_parallel_step, build_step, run_step
from yolojax.errors import UserError
from yolojax.heads import HEAD_CLASSES, LossSums, build_head
from yolojax.heads.anchor_based import AnchorHead
from yolojax.layers import Grid, Yolo


class BoxCountHead(AnchorHead):
    def compute_loss(self, outputs, ground_truth, settings):
        return LossSums(super().compute_loss(outputs, ground_truth, settings).terms, ground_truth.valid.sum())


@pytest.mark.parametrize("box_count", [0, 3])
def test_loss_is_divided_by_the_normalizer_of_all_devices(config, box_count, monkeypatch):
    batch = build_batch(box_count)
    valid = batch.ground_truth.valid & (np.arange(8) < 2)[:, None]  # only the first device has boxes
    batch = batch._replace(ground_truth=batch.ground_truth._replace(valid=valid))
    mean_over_images = run_step(build_parallel_step(*build_step(config)), batch, 0)["loss"]
    monkeypatch.setitem(HEAD_CLASSES, Yolo, BoxCountHead)
    mean_over_boxes = run_step(build_parallel_step(*build_step(config)), batch, 0)["loss"]
    assert mean_over_boxes == pytest.approx(8 * mean_over_images / max(valid.sum(), 1), rel=1e-5)


def test_mixed_output_layers_are_rejected(config):
    with pytest.raises(UserError, match=r"\[Yolo, Grid\]"):
        build_head(replace(config.network, layers=(*config.network.layers, Grid(3))))
