"""Toolbox functions under every nesting of `jit`, `vmap` and `grad`, with NumPy and JAX arguments.

Compiling every function under every nesting takes minutes, so it requires YOLOJAX_TEST_ALL_NESTINGS=1.
By default, values are compared for `loss.ciou` under every nesting and for every function under
`jit(grad(vmap))`, and every function is traced under every nesting that contains `jit`.
"""

import itertools
import os
from functools import cache, partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from tests.toolbox.transformation_cases import CASES

BATCH_SIZE = 2
NESTINGS = [  # outermost first
    nesting for length in (1, 2, 3) for nesting in itertools.permutations(("jit", "vmap", "grad"), length)
]
JIT_NESTINGS = [nesting for nesting in NESTINGS if "jit" in nesting]
COMPILED_NESTINGS = NESTINGS if os.environ.get("YOLOJAX_TEST_ALL_NESTINGS") else [("jit", "grad", "vmap")]
FUNCTION_GROUPS = [name for name in CASES if name != "ciou"]  # "boxes" includes `loss.ciou`
ARRAY_CONVERTERS = {
    "numpy_float32": lambda array: array,
    "numpy_float64": lambda array: array.astype(np.float64) if array.dtype == np.float32 else array,
    "jax": jax.device_put,
}


class ArgumentSpec(NamedTuple):
    array_type: str
    capture_depth: int  # this many outer transformations capture the argument; the inner ones receive it


argument_specs = st.builds(ArgumentSpec, st.sampled_from(list(ARRAY_CONVERTERS)), st.integers(0, 3))


@pytest.fixture(scope="module", autouse=True)
def _disable_xla_optimizations():
    """Reduce the compilation time."""
    previous_value = jax.config.read("jax_disable_most_optimizations")
    jax.config.update("jax_disable_most_optimizations", True)
    yield
    jax.config.update("jax_disable_most_optimizations", previous_value)
    jax.clear_caches()


@cache
def sample_arguments(case_name):
    """Return `BATCH_SIZE` samples of `inputs` and `BATCH_SIZE` samples of `context`, in float32."""
    rng = np.random.default_rng(0)
    samples = [CASES[case_name][1](rng) for _ in range(BATCH_SIZE)]
    samples = jax.tree.map(lambda array: array.astype(np.float32) if array.dtype == float else array, samples)
    return tuple(zip(*samples, strict=True))


def stack_trees(trees):
    return jax.tree.map(lambda *arrays: np.stack(arrays), *trees)


def differentiate(function):
    """Return a function that gives (gradient of the sum of all outputs with respect to `inputs`, outputs)."""

    def sum_outputs(*arguments):
        outputs = function(*arguments)
        return jnp.nansum(jnp.concatenate([leaf.ravel() for leaf in jax.tree.leaves(outputs)])), outputs

    return jax.grad(sum_outputs, has_aux=True)


def call_nested(function, nesting, arguments, capture_depths):
    """Apply `nesting` to `function`. Argument i is captured by the outermost `capture_depths[i]` levels."""
    if not nesting:
        return function(*arguments)
    passed_indices = [index for index, depth in enumerate(capture_depths) if depth <= 0]

    def call_inner(*passed_arguments):
        replacements = dict(zip(passed_indices, passed_arguments, strict=True))
        inner_arguments = [replacements.get(index, argument) for index, argument in enumerate(arguments)]
        return call_nested(function, nesting[1:], inner_arguments, [depth - 1 for depth in capture_depths])

    transformations = {"jit": jax.jit, "vmap": partial(jax.vmap, axis_size=BATCH_SIZE), "grad": differentiate}
    return transformations[nesting[0]](call_inner)(*(arguments[index] for index in passed_indices))


def build_nested_call(case_name, nesting, specs):
    """Return the transformed call as a function without parameters, and whether `vmap` maps each argument."""
    depths = [spec.capture_depth for spec in specs]
    if "grad" in nesting:  # `grad` must receive `inputs`
        depths[0] = min(depths[0], nesting.index("grad"))
    is_mapped = ["vmap" in nesting and depth <= nesting.index("vmap") for depth in depths]
    arguments = [
        jax.tree.map(ARRAY_CONVERTERS[spec.array_type], stack_trees(samples) if mapped else samples[0])
        for spec, mapped, samples in zip(specs, is_mapped, sample_arguments(case_name), strict=True)
    ]
    return partial(call_nested, CASES[case_name][0], nesting, arguments, depths), is_mapped


def build_numpy_specs(nesting):
    """Return specs of NumPy arguments that are captured outside `vmap`, which does not convert them."""
    depth = nesting.index("vmap") if "vmap" in nesting else len(nesting)
    return ArgumentSpec("numpy_float64", depth), ArgumentSpec("numpy_float32", depth)


def add_numpy_examples(nestings):
    """Return a decorator that adds an explicit Hypothesis example for each of `nestings`."""

    def decorate_test(test):
        for nesting in nestings:
            test = example(nesting, build_numpy_specs(nesting))(test)
        return test

    return decorate_test


@cache
def compile_gradient(case_name):
    return jax.jit(lambda *arguments: differentiate(CASES[case_name][0])(*arguments)[0])


def assert_matches_eager_result(case_name, nesting, specs):
    """Compare the outputs with the eager call's, and the gradient with that of `jit(grad)` on each sample."""
    call, is_mapped = build_nested_call(case_name, nesting, specs)
    results = []
    for index in range(BATCH_SIZE):
        columns = zip(sample_arguments(case_name), is_mapped, strict=True)
        arguments = [samples[index if mapped else 0] for samples, mapped in columns]
        outputs = CASES[case_name][0](*arguments)
        results.append((compile_gradient(case_name)(*arguments), outputs) if "grad" in nesting else outputs)
    expected = stack_trees(results) if "vmap" in nesting else results[0]
    jax.tree.map(partial(np.testing.assert_allclose, rtol=1e-4, atol=1e-4), call(), expected)


@settings(max_examples=6)
@add_numpy_examples(NESTINGS)
@given(st.sampled_from(NESTINGS), st.tuples(argument_specs, argument_specs))
def test_ciou_matches_eager_result_under_every_nesting(nesting, specs):
    assert_matches_eager_result("ciou", nesting, specs)


@pytest.mark.parametrize("case_name", FUNCTION_GROUPS)
@pytest.mark.parametrize("nesting", COMPILED_NESTINGS, ids="-".join)
def test_function_matches_eager_result(case_name, nesting):
    assert_matches_eager_result(case_name, nesting, build_numpy_specs(nesting))


@cache
def trace_output_shapes(case_name):
    arguments = (samples[0] for samples in sample_arguments(case_name))
    return jax.eval_shape(differentiate(CASES[case_name][0]), *arguments)


@pytest.mark.parametrize("case_name", FUNCTION_GROUPS)
@settings(max_examples=3)
@add_numpy_examples(JIT_NESTINGS)
@given(st.sampled_from(JIT_NESTINGS), st.tuples(argument_specs, argument_specs))
def test_function_traces_to_expected_shapes_under_every_jit_nesting(case_name, nesting, specs):
    actual = jax.eval_shape(build_nested_call(case_name, nesting, specs)[0])
    gradient, outputs = trace_output_shapes(case_name)
    batch_shape = (BATCH_SIZE,) if "vmap" in nesting else ()
    expected = jax.tree.leaves((gradient, outputs) if "grad" in nesting else outputs)
    assert [(leaf.shape, leaf.dtype) for leaf in jax.tree.leaves(actual)] == [
        (batch_shape + leaf.shape, leaf.dtype) for leaf in expected
    ]
