"""The arguments of `network.apply`. `tests/darknet` compares its outputs with Darknet's."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from msgspec.structs import replace

from yolojax import network
from yolojax.graph import Graph
from yolojax.layers import Conv, MaxPool, Softmax

GRAPH = Graph((Conv(64), Conv(80, 3, padding=1), MaxPool(2, 2, 0)), width=10, height=8)
IMAGES = np.random.default_rng(0).random((2, 8, 10, 3), np.float32)
apply = jax.jit(network.apply, static_argnames=("graph", "layers", "fast"))


@pytest.fixture(scope="module")
def variables():
    return network.init(GRAPH, jax.random.key(0))


def test_layer_indices_may_be_negative(variables):
    outputs = apply(GRAPH, variables, IMAGES, layers=(0, -2, -1))
    assert [x.shape[1:] for x in outputs] == [(8, 10, 64), (8, 10, 80), (4, 5, 80)]


def test_prepared_variables_give_the_same_outputs(variables):
    with jax.default_matmul_precision("float32"):
        (actual,) = apply(GRAPH, network.prepare(GRAPH, variables), IMAGES, layers=(1,))
        (expected,) = apply(GRAPH, variables, IMAGES, layers=(1,), fast=False)
    np.testing.assert_allclose(actual, expected, atol=1e-4)


def test_prepare_is_idempotent(variables):
    prepared = network.prepare(GRAPH, variables)
    jax.tree.map(np.testing.assert_array_equal, network.prepare(GRAPH, prepared), prepared)


@pytest.mark.parametrize("shape", [(3, 3, 80, 64), (5, 5, 64, 80), (16, 80, 64)])
def test_kernel_shape_mismatch_names_the_layer(variables, shape):
    params = variables["params"] | {"layer001": {"kernel": np.zeros(shape), "bias": np.zeros(80)}}
    with pytest.raises(ValueError, match=r"layer001 needs a kernel of shape \(3, 3, 64, 80\)"):
        apply(GRAPH, variables | {"params": params}, IMAGES)


IDENTITY_GRAPH = Graph((MaxPool(1, 1, 0),), width=10, height=8)
NORMALIZING_GRAPH = Graph(
    (Conv(4, activation="linear", batch_norm=True), Softmax(8 * 10 * 4)),
    width=10,
    height=8,
    input_mean=(0.485, 0.456, 0.406),
    input_std=(0.25,),
    batch_norm_epsilon=0.5,
)


def compute_expected_output(images, params, mean=None, var=None):
    """Evaluate `NORMALIZING_GRAPH` in float64 NumPy, by default with the batch's statistics."""
    x = (images - np.array([0.485, 0.456, 0.406])) / 0.25 @ params["kernel"][0, 0]
    if mean is None:
        mean, var = x.mean((0, 1, 2)), x.var((0, 1, 2))
    return (x - mean) / np.sqrt(var + 0.5) * params["scale"] + params["bias"]


@pytest.fixture(scope="module")
def normalizing_variables():
    rng = np.random.default_rng(1)
    variables = network.init(NORMALIZING_GRAPH, jax.random.key(0))
    return jax.tree.map(lambda array: rng.random(array.shape, np.float32), variables)


@pytest.mark.parametrize("fast", [True, False])
def test_apply_uses_graph_normalization_and_epsilon(normalizing_variables, fast):
    params, statistics = (normalizing_variables[name]["layer000"] for name in ("params", "batch_stats"))
    (actual,) = apply(NORMALIZING_GRAPH, normalizing_variables, IMAGES, fast=fast)
    np.testing.assert_allclose(actual, compute_expected_output(IMAGES, params, **statistics), atol=1e-5)


@pytest.mark.parametrize("fast", [True, False])
def test_training_output_and_gradients_use_graph_normalization_and_epsilon(normalizing_variables, fast):
    rng = np.random.default_rng(2)
    cotangent = rng.standard_normal((2, 8, 10, 4), np.float32)
    inputs = {"images": IMAGES, **normalizing_variables["params"]["layer000"]}

    def compute_loss(inputs):
        params = {name: inputs[name] for name in ("kernel", "scale", "bias")}
        variables = normalizing_variables | {"params": {"layer000": params}}
        (output,), _ = network.apply_training(
            NORMALIZING_GRAPH, variables, inputs["images"], jax.random.key(0), fast=fast
        )
        return (output * cotangent).sum(), output

    gradients, output = jax.jit(jax.grad(compute_loss, has_aux=True))(inputs)
    np.testing.assert_allclose(output, compute_expected_output(IMAGES, inputs), atol=1e-5)
    for name, array in inputs.items():
        step = 1e-6 * rng.standard_normal(array.shape)
        upper, lower = (inputs | {name: array + offset} for offset in (step, -step))
        difference = compute_expected_output(upper["images"], upper) - compute_expected_output(
            lower["images"], lower
        )
        np.testing.assert_allclose(
            np.vdot(gradients[name], step), np.vdot(cotangent, difference) / 2, rtol=1e-3
        )


def test_normalization_precedes_cast_to_half_precision():
    graph = replace(IDENTITY_GRAPH, input_mean=(0.5,), input_std=(2**-10,))
    images = np.full((1, 8, 10, 3), 0.5 + 2**-10, np.float32)  # rounds to 0.5 in bfloat16
    (output,) = network.apply(graph, {}, images, layers=[0], dtype=jnp.bfloat16)
    assert output.dtype == jnp.bfloat16
    assert (output == 1).all()


@pytest.mark.parametrize("field", ["input_mean", "input_std"])
@pytest.mark.parametrize("values", [(), (0.5, 0.5)])
def test_apply_rejects_wrong_normalization_length(field, values):
    with pytest.raises(
        ValueError, match=rf"`{field}` must have 1 value or one per channel \(3\), got {len(values)}"
    ):
        network.apply(replace(IDENTITY_GRAPH, **{field: values}), {}, IMAGES)
