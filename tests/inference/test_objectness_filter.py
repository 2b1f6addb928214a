"""Objectness pre-filtering, compared with NMS on every cell's scores."""

import jax
import numpy as np
import pytest
from msgspec.structs import replace

from yolojax.graph import Graph
from yolojax.heads import objectness_filter
from yolojax.inference.detector import Detector
from yolojax.inference.forward import predict_candidates
from yolojax.layers import AnchorFree, Conv, MaxPool, Route, Yolo
from yolojax.models.model import Model
from yolojax.nms import nms

ANCHORS = ((5, 6), (7, 5), (12, 14), (15, 11))
# Heads of 8 × 12 and 4 × 6 cells. The objectness of the last anchor increases with the red channel.
GRAPH = Graph(
    (
        MaxPool(8, 8, 0),
        Conv(50),
        Yolo(20, ANCHORS, (0, 1)),
        Route((0,)),
        MaxPool(2, 2, 0),
        Conv(3),
        Conv(50),
        Yolo(20, ANCHORS, (2, 3)),
    ),
    width=96,
    height=64,
)


@pytest.fixture(scope="module")
def model():
    rng, params = np.random.default_rng(0), {}
    for name in ("layer001", "layer006"):
        kernel, bias = rng.normal(0, 1, (1, 1, 3, 2, 25)), np.zeros((2, 25))
        kernel[..., :4] /= 10
        kernel[..., 4], bias[:, 4] = 0, -6
        kernel[..., 0, 1, 4] = 12
        params[name] = {"kernel": kernel.reshape(1, 1, 3, 50), "bias": bias.ravel()}
    # The second head has an extra linear layer that permutes and offsets the channels.
    params["layer005"] = {"kernel": np.eye(3)[None, None, :, [1, 2, 0]], "bias": np.ones(3)}
    last = params["layer006"]
    last["kernel"] = last["kernel"][:, :, [1, 2, 0]]
    last["bias"] -= last["kernel"].sum((0, 1, 2))
    variables = jax.tree.map(np.float32, {"params": params, "batch_stats": {}})
    return Model(GRAPH, variables, tuple("abcdefghijklmnopqrst"))


def convert_to_anchor_free(model):
    """Keep the last anchor's channels of each predictor, and center its boxes in their cells."""
    layers, params = list(GRAPH.layers), dict(model.variables["params"])
    for index in (1, 6):
        layers[index : index + 2] = Conv(25), AnchorFree(20)
        params[f"layer00{index}"] = jax.tree.map(
            lambda array: array[..., 25:].copy(), params[f"layer00{index}"]
        )
        params[f"layer00{index}"]["bias"][:2] += 0.5
    return Model(replace(GRAPH, layers=tuple(layers)), {"params": params, "batch_stats": {}}, model.names)


def build_image(count):
    """Return an image with `count` red cells. It has only four colours, so that many scores tie."""
    rng = np.random.default_rng(count)
    cells = rng.choice(np.uint8([0, 255]), (96, 3))
    cells[:, 0] = 255 * (rng.permutation(96) < count)
    return cells.reshape(8, 12, 3).repeat(8, 0).repeat(8, 1)


@pytest.mark.parametrize(("batch_size", "is_anchor_free"), [(1, False), (3, False), (1, True)])
def test_filter_preserves_detections_below_and_above_capacity(model, batch_size, is_anchor_free):
    model = convert_to_anchor_free(model) if is_anchor_free else model
    counts = (0, 1, 9, objectness_filter.MIN_CAPACITY, objectness_filter.MIN_CAPACITY + 1, 96)
    images = np.stack(list(map(build_image, counts)))
    results = Detector(model, batch_size=batch_size)(images)
    with jax.default_matmul_precision("float32"):
        predict = jax.jit(lambda images: predict_candidates(model.graph, model.variables, images, fast=False))
        boxes, scores = jax.device_get(predict(images / np.float32(255)))
    for count, result, *candidates in zip(counts, results, boxes, scores, strict=True):
        expected = jax.device_get(nms(*candidates, min_score=0.25, max_detections=2400))
        assert len(result) == expected.valid.sum() >= count
        np.testing.assert_array_equal(result.labels, expected.labels[expected.valid])
        np.testing.assert_allclose(result.scores, expected.scores[expected.valid], atol=1e-6)
        np.testing.assert_allclose(
            result.boxes, expected.boxes[expected.valid].clip(0, [96, 64] * 2), atol=1e-4
        )


@pytest.mark.parametrize(
    ("predictor", "is_supported"),
    [(Conv(50), True), (Conv(50, activation="leaky"), False), (Conv(50, 3, padding=1), False)],
)
def test_filter_requires_a_linear_pointwise_predictor(predictor, is_supported, monkeypatch):
    monkeypatch.setattr(jax, "default_backend", lambda: "cpu")
    assert (
        objectness_filter.supports_graph(
            replace(GRAPH, layers=(*GRAPH.layers[:-2], predictor, GRAPH.layers[-1]))
        )
        == is_supported
    )
