"""The training step, on several devices and microbatches and with non-finite values, and its schedule."""

import jax
import numpy as np
import pytest

from yolojax import network
from yolojax.config import Schedule, override
from yolojax.pipeline.loader import Batch
from yolojax.structs import GroundTruth
from yolojax.training.batch_size import divide_batch
from yolojax.training.muon import orthogonalize
from yolojax.training.optimizer import compute_learning_rate_factor
from yolojax.training.parallel import AXIS, SIGNAL_COUNT, ParallelStep, compute_local_rows, copy_to_host
from yolojax.training.progress import advance_timed_progress, compute_mosaic_end_fraction
from yolojax.training.step import TrainStep

LEARNING_RATE = 1e-3
NO_SIGNALS = np.zeros(SIGNAL_COUNT, np.float32)


def build_batch(box_count: int) -> Batch:
    """The first half is dark and the second bright, so each device's own statistics would differ greatly."""
    rng = np.random.default_rng(box_count)
    images = rng.integers(0, 60, (8, 32, 32, 3), np.uint8)
    images[4:] += 190
    corners = rng.uniform(0, 16, (8, 3, 2)).astype(np.float32)
    valid = np.broadcast_to(np.arange(3) < box_count, (8, 3))
    return Batch(
        images, GroundTruth(np.dstack([corners, corners + 12]), rng.integers(0, 3, (8, 3), np.int32), valid)
    )


def build_step(config, precision="float32"):
    step = TrainStep(override(config, {"train.precision": precision}), config.network, axis_name=AXIS)
    return step, step.create_state(jax.device_get(network.init(config.network, jax.random.key(0))))


def build_parallel_step(step, state):
    return ParallelStep(step, state, divide_batch(8, jax.device_count(), step.config.train.accumulate))


def run_step(parallel, batch, step_index, rows=slice(None)):
    placed = parallel.shard_batch(jax.tree.map(lambda array: array[rows], batch))
    return copy_to_host(parallel(placed, step_index, LEARNING_RATE, NO_SIGNALS))[0]


@jax.default_matmul_precision("float32")
@pytest.mark.parametrize("changes", [{}, {"optimizer.kind": "sgd", "train.accumulate": 2}])
def test_four_devices_equal_one_and_compile_once(config, changes, caplog):
    config = override(config, changes)
    step, state = build_step(config)
    parallel, microbatch_count = build_parallel_step(step, state), config.train.accumulate
    single_device_step = jax.jit(jax.vmap(step, in_axes=(None, 0, None, None), axis_name=AXIS))
    for step_index, box_count in enumerate([1, 3, 0]):
        batch = build_batch(box_count)
        previous_params = jax.tree.leaves(parallel.state.params)
        with jax.log_compiles():
            terms = run_step(parallel, batch, step_index, compute_local_rows(parallel.layout))
        assert all(array.is_deleted() for array in previous_params)  # the state is donated
        global_batch = jax.tree.map(
            lambda array: array.reshape(1, microbatch_count, -1, *array.shape[1:]), batch
        )
        state, expected = jax.tree.map(
            lambda array: np.asarray(array)[0],
            single_device_step(state, global_batch, step_index, LEARNING_RATE),
        )
        assert terms["loss"] == pytest.approx(float(expected["loss"]), rel=1e-5)
    actual_state = copy_to_host(parallel.state)
    for actual, expected in zip(*map(jax.tree.leaves, (actual_state[:3], state[:3])), strict=True):
        np.testing.assert_allclose(actual, expected, atol=2e-5 * max(1, abs(expected).max()))
    for actual, expected in zip(
        *map(jax.tree.leaves, (actual_state.optimizer_state, state.optimizer_state)), strict=True
    ):
        np.testing.assert_allclose(actual, expected, atol=1e-3 * abs(expected).max())
    assert sum("Compiling" in message and "uint8" in message for message in caplog.messages) == 1


def test_non_finite_step_leaves_the_state_unchanged(config):
    step, state = build_step(config)
    parallel, batch = build_parallel_step(step, state), build_batch(2)
    batch.ground_truth.boxes[5, 0, 2:] = np.inf
    assert np.isnan(run_step(parallel, batch, 0)["loss"])
    jax.tree.map(np.testing.assert_array_equal, copy_to_host(parallel.state), state)


def test_bfloat16_keeps_float32_state(config):
    step, state = build_step(config, "bfloat16")
    parallel = build_parallel_step(step, state)
    loss = run_step(parallel, build_batch(2), 0)["loss"]
    exact = run_step(build_parallel_step(*build_step(config)), build_batch(2), 0)["loss"]
    assert loss.dtype == np.float32
    assert loss != exact
    assert loss == pytest.approx(exact, rel=0.05)
    assert {array.dtype.name for array in jax.tree.leaves(parallel.state)} == {"float32", "int32"}


@pytest.mark.parametrize("shape", [(3, 3, 64, 256), (3, 3, 3, 32), (1, 1, 8, 48)])
def test_muon_equals_newton_schulz_on_each_group_of_filters(shape):
    update = np.random.default_rng(0).standard_normal(shape, np.float32)
    actual = np.asarray(jax.jit(orthogonalize)(update))
    for start in range(0, shape[-1], 128):
        x = update.reshape(-1, shape[-1])[:, start : start + 128].T.astype(float)
        x /= np.linalg.norm(x)
        for _ in range(5):
            x = 3.4445 * x - 4.7750 * x @ x.T @ x + 2.0315 * x @ x.T @ x @ x.T @ x
        group = actual.reshape(-1, shape[-1])[:, start : start + 128]
        np.testing.assert_allclose(group, 0.2 * max(x.shape) ** 0.5 * x.T, atol=5e-3)
    assert not jax.jit(orthogonalize)(0 * update).any()


def test_darknet_burn_in_and_step_schedule():
    schedule = Schedule("steps", warmup_steps=1000, warmup_power=4.0)
    fractions = [
        compute_learning_rate_factor(schedule, step, step / 500_000)
        for step in (499, 999, 399_999, 400_000, 450_000)
    ]
    assert fractions == pytest.approx([0.5**4, 1, 1, 0.1, 0.01])


def test_cosine_and_linear_schedules():
    for kind, quarter_factor in (("cosine", 0.853553), ("linear", 0.75)):
        fractions = [
            compute_learning_rate_factor(Schedule(kind, final=0.0), 1000, progress)
            for progress in (0.25, 0.5, 1)
        ]
        assert fractions == pytest.approx([quarter_factor, 0.5, 0], abs=1e-6)


@pytest.mark.parametrize(("epochs", "mosaic_epochs"), [(10, 7), (20, 15), (100, 80), (3000, 2400)])
def test_mosaics_end_five_epochs_early_but_fill_70_to_80_percent_of_a_run(epochs, mosaic_epochs):
    has_ended = [epoch / epochs >= compute_mosaic_end_fraction(epoch) for epoch in range(epochs)]
    assert has_ended == [False] * mosaic_epochs + [True] * (epochs - mosaic_epochs)


def test_timed_schedule_completes_within_budget_after_a_stall():
    fraction, now, fractions = 0.0, 0.0, []
    while fraction < 1:
        now += 31 if len(fractions) == 20 else 1
        fractions.append(fraction := advance_timed_progress(fraction, 1, 100 - now))
    assert 98 <= now <= 100
    assert 0 < np.diff(fractions).min() <= np.diff(fractions).max() < 0.04


@pytest.mark.parametrize("precision", ["float32", "bfloat16"])
def test_only_float32_requests_the_highest_precision_in_every_convolution(config, precision):
    step, state = build_step(override(config, {"train.fast_paths": False}), precision)
    batch = jax.tree.map(lambda array: array[None, None], build_batch(1))
    program = jax.jit(jax.vmap(step, in_axes=(None, 0, None, None), axis_name=AXIS)).lower(
        state, batch, 0, 0.0
    )
    lines = [line for line in program.as_text().splitlines() if "stablehlo.convolution" in line]
    assert {"HIGHEST" in line for line in lines} == {precision == "float32"}
