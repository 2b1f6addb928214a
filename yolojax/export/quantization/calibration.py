"""The range of each activation, from its distribution on calibration images."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
import onnx

from yolojax.kernels import dispatch
from yolojax.layers import Activation
from yolojax.models.exported import OnnxProgram

SAMPLES_PER_IMAGE = 4096  # of each value
BIN_COUNT = 1024
CLIPPING_WEIGHT = 2  # the largest activations are those of objects, so clipping costs more than its error


class Statistics(NamedTuple):
    bin_centers: np.ndarray  # [BIN_COUNT], from the minimum to the maximum
    probabilities: np.ndarray  # [BIN_COUNT]
    channel_means: np.ndarray  # [C]


def collect_statistics(
    model: onnx.ModelProto, names: Sequence[str], images: Iterable[np.ndarray]
) -> dict[str, Statistics]:
    """Run `model` on each of `images` [H, W, C], and summarise its values called `names`."""
    exposed, rng = onnx.ModelProto(), np.random.default_rng(0)
    exposed.CopyFrom(model)
    exposed.graph.output.extend(onnx.ValueInfoProto(name=name) for name in names)
    session = OnnxProgram(exposed.SerializeToString()).session
    samples, means = defaultdict(list), defaultdict(list)
    for image in images:
        arrays, positions = (
            session.run(names, {"images": image.transpose(2, 0, 1)[None]}),
            rng.random(SAMPLES_PER_IMAGE),
        )
        for name, array in zip(names, arrays, strict=True):
            samples[name].append(array.ravel()[(positions * array.size).astype(int)])
            means[name].append(array.reshape(array.shape[1], -1).mean(1))
    statistics = {}
    for name in names:
        counts, edges = np.histogram(np.concatenate(samples[name]).astype(float), BIN_COUNT)
        centers = np.linspace(edges[0], edges[-1], BIN_COUNT)
        statistics[name] = Statistics(centers, counts / counts.sum(), np.mean(means[name], 0))
    return statistics


def select_range(statistics: Statistics, activation: Activation = "linear") -> tuple[float, float]:
    """Return the (low, high) around 0 whose 256 levels minimise the squared error after `activation`."""
    values, probabilities, _ = statistics
    fractions = np.linspace(0, 1, BIN_COUNT)[:: BIN_COUNT // 93]  # includes both ends
    lows, highs = fractions * min(values[0], 0), fractions * max(values[-1], 1e-6)
    outputs = np.array(dispatch.activate(jnp.asarray(values), activation, fast=False), float)

    def compute_clipping_errors(limits: np.ndarray, is_clipped: np.ndarray) -> np.ndarray:
        return (is_clipped * (outputs - np.interp(limits, values, outputs)[:, None]) ** 2) @ probabilities

    low_errors = compute_clipping_errors(lows, values < lows[:, None])
    high_errors = compute_clipping_errors(highs, values > highs[:, None])
    steps = (highs[1:] - lows[:, None]) / 255
    rounding_errors = steps**2 / 12 * (np.gradient(outputs, values) ** 2 @ probabilities)
    errors = rounding_errors + CLIPPING_WEIGHT * (low_errors[:, None] + high_errors[1:])
    low_index, high_index = np.unravel_index(errors.argmin(), errors.shape)
    return float(lows[low_index]), float(highs[1 + high_index])
