import jax
import numpy as np
import pytest

import yolojax
from yolojax.errors import UserError
from yolojax.graph import Graph
from yolojax.layers import Yolo
from yolojax.models.model import Model
from yolojax.training.initialization import initialize_variables
from yolojax.zoo import Builder

IMAGES = np.random.default_rng(0).integers(0, 256, (1, 64, 64, 3), np.uint8)


def build_model(class_count):
    net = Builder("mish")
    net.conv(48, 3, stride=2)
    net.conv(48, 3)
    net.anchor_head(8, Yolo(class_count, ((8, 8),), (0,)))
    graph = Graph(tuple(net.layers), 64, 64)
    return Model(graph, initialize_variables(graph, seed=0), tuple(map(str, range(class_count))))


@pytest.mark.parametrize(
    ("precision", "type_name", "class_count", "tolerance"),
    [("float16", "f16", 3, 2e-3), ("bfloat16", "bf16", 20, 2e-2)],
)
def test_only_convolutions_have_half_precision(precision, type_name, class_count, tolerance):
    model = build_model(class_count)
    exact, half = (
        yolojax.load(model, score=0, max_detections=5, precision=name) for name in ("float32", precision)
    )
    np.testing.assert_allclose(half.raw(IMAGES)[0], exact.raw(IMAGES)[0], rtol=tolerance, atol=tolerance)
    result = half(IMAGES[0])
    assert (result.boxes.dtype, result.scores.dtype) == (np.float32, np.float32)
    np.testing.assert_allclose(result.scores, exact(IMAGES[0]).scores, rtol=5 * tolerance)
    program = jax.jit(half._network.compute_head_inputs).lower(IMAGES).as_text()
    convolutions = [line for line in program.splitlines() if "stablehlo.convolution" in line]
    assert len(convolutions) == 4
    assert all(line.endswith(f"x{type_name}>") for line in convolutions)


def test_unknown_precision_is_rejected():
    with pytest.raises(UserError, match="must be 'float32' or 'float16' or 'bfloat16', got 'int8'"):
        yolojax.load(build_model(3), precision="int8")
