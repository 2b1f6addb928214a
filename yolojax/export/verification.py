"""Verification of an export against the outputs of its source model."""

import logging
from collections.abc import Sequence
from functools import partial

import cv2
import jax
import numpy as np

from yolojax.errors import UserError
from yolojax.graph import Graph
from yolojax.inference.forward import apply_nms, predict_candidates
from yolojax.models.model import Model

log = logging.getLogger(__name__)

# Absolute for scores. For box coordinates, relative to the larger of the input side and the box's extent.
TOLERANCE, FLOAT16_TOLERANCE = 1e-3, 0.1
VERIFIED_DETECTION_COUNT = 100


def generate_probe_images(graph: Graph) -> np.ndarray:
    """Return two images of interpolated noise, of low and high frequency, as float32 [2, H, W, C]."""
    rng = np.random.default_rng(0)
    noise_grids = [rng.random((side, side, graph.channels), np.float32) for side in (6, 24)]
    return np.stack([np.atleast_3d(cv2.resize(grid, (graph.width, graph.height))) for grid in noise_grids])


def verify_outputs(
    model: Model, images: np.ndarray, boxes: np.ndarray, scores: np.ndarray, *, is_half: bool = False
) -> None:
    """Raise `UserError` unless the exported `boxes` and `scores` for `images` match the unfolded `model`."""
    with jax.default_matmul_precision("highest"):
        predict = jax.jit(partial(predict_candidates, model.graph, fast=False))
        expected_boxes, expected_scores = jax.device_get(predict(model.variables, images))
    if not (np.isfinite(expected_boxes).all() and np.isfinite(expected_scores).all()):
        raise UserError("the model's outputs are not finite, so nothing was written. Did training diverge?")
    input_side = max(model.graph.width, model.graph.height)
    extent = np.abs(expected_boxes).max(-1, keepdims=True).clip(input_side)
    box_error = (abs(boxes - expected_boxes) / extent).max()
    score_error = abs(scores - expected_scores).max()
    error_summary = f"{box_error * input_side:.1e} pixels and {score_error:.1e} in score"
    tolerance = FLOAT16_TOLERANCE if is_half else TOLERANCE
    if not (box_error <= tolerance and score_error <= tolerance):
        raise UserError(f"the export differs from the model by {error_summary}, so nothing was written")
    log.info(
        "Verified the %s export: it matches the model within %s",
        "float16" if is_half else "float32",
        error_summary,
    )


def verify_nms(
    graph: Graph, thresholds: Sequence[float], boxes: np.ndarray, scores: np.ndarray, detections: np.ndarray
) -> None:
    """Raise `UserError` unless each image's top scores in the embedded NMS's `detections` match ours."""
    for index, candidates in enumerate(zip(boxes, scores, strict=True)):
        expected = jax.device_get(apply_nms(graph, VERIFIED_DETECTION_COUNT, [*thresholds, 1], *candidates))
        actual_scores = np.sort(detections[detections[:, 0] == index, 5])[::-1]
        if not np.array_equal(actual_scores[:VERIFIED_DETECTION_COUNT], expected.scores[expected.valid]):
            raise UserError("the export's NMS output differs from the model's, so nothing was written")
