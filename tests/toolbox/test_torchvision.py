"""Comparisons with torchvision's stored results, which generate_torchvision_results.py writes."""

from functools import partial

import jax
import numpy as np
import pytest

from tests.toolbox.generate_torchvision_results import NMS_THRESHOLD, RESULTS_PATH, SCALES
from yolojax import loss
from yolojax.nms import nms

LOSSES = {"giou": loss.giou, "diou": loss.diou, "ciou": partial(loss.ciou, constant_alpha=True)}


@pytest.fixture(scope="module")
def results():
    with np.load(RESULTS_PATH) as archive:
        return dict(archive)


@pytest.mark.parametrize("scale", SCALES)
@pytest.mark.parametrize("name", LOSSES)
def test_loss_values_and_gradients_match_torchvision(results, name, scale):
    compute_value_and_grad = jax.value_and_grad(partial(LOSSES[name], box_format="xyxy"), (0, 1))
    values, gradients = jax.jit(jax.vmap(compute_value_and_grad))(*scale * results["pairs"])
    np.testing.assert_allclose(values, results[f"{name}_values_{scale}"], rtol=0, atol=1e-5)
    expected_gradients = results[f"{name}_gradients_{scale}"]
    np.testing.assert_allclose(scale * np.array(gradients), scale * expected_gradients, rtol=0, atol=1e-5)


def test_nms_matches_torchvision(results):
    boxes, scores, labels = results["nms_boxes"], results["nms_scores"], results["nms_labels"]
    detections = nms(boxes, scores, labels, threshold=NMS_THRESHOLD, max_detections=len(boxes))
    np.testing.assert_array_equal(detections.boxes[detections.valid], boxes[results["nms_indices"]])
