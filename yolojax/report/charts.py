"""Line charts as SVG coordinates for the report template."""

import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from yolojax.metrics.thresholds import ThresholdCurve

MAX_POINT_COUNT = 200  # per line


class Chart(NamedTuple):
    """A line chart. Coordinates are percentages of the plot area, with the origin at the top left."""

    title: str
    x_label: str
    lines: dict[str, str]  # line name -> `points` attribute of an SVG polyline
    x_ticks: dict[str, float]  # tick label -> coordinate
    y_ticks: dict[str, float]


def build_history_chart(
    title: str, history: Sequence[Mapping[str, Any]], metric_keys: Mapping[str, str]
) -> Chart | None:
    """Plot `metric_keys` (line name -> key) against the step. Returns None if `history` has none of them."""
    series = {
        name: _downsample_points(np.array(points, float))
        for name, key in metric_keys.items()
        if (points := [(row["step"], row[key]) for row in history if key in row])
    }
    if not series:
        return None
    # The y range excludes the first 5% of the points, because initial losses are far larger than the rest.
    max_value = max(points[len(points) // 20 :, 1].max() for points in series.values())
    last_step = history[-1]["step"]
    x_ticks, y_ticks = _compute_ticks(last_step), _compute_ticks(max_value)
    x_max, y_max = max(last_step, 1), y_ticks[-1]
    return Chart(
        title,
        "step",
        {
            name: format_polyline(points[:, 0] / x_max, points[:, 1] / y_max)
            for name, points in series.items()
        },
        {f"{tick:,.0f}": 100 * tick / x_max for tick in x_ticks if tick <= x_max and tick == int(tick)},
        {f"{tick:g}": 100 - 100 * tick / y_max for tick in y_ticks},
    )


def build_threshold_chart(curve: ThresholdCurve) -> Chart:
    series = {"F1": curve.f1, "precision": curve.precision, "recall": curve.recall}
    ticks = _compute_ticks(1)
    return Chart(
        "Choosing a threshold",
        "score threshold",
        {name: format_polyline(curve.threshold, values) for name, values in series.items()},
        {f"{tick:g}": 100 * tick for tick in ticks},
        {f"{tick:g}": 100 - 100 * tick for tick in ticks},
    )


def format_polyline(x: np.ndarray, y: np.ndarray) -> str:
    """Format `x` and `y` [N], in [0, 1] with the origin at the bottom left, as an SVG polyline's `points`."""
    point_count = min(max(len(x), 2), MAX_POINT_COUNT) if len(x) else 0
    indices = np.linspace(0, len(x) - 1, point_count).round().astype(int)
    return " ".join(f"{100 * x[index]:.1f},{100 - 100 * min(y[index], 1):.1f}" for index in indices)


def _downsample_points(points: np.ndarray) -> np.ndarray:
    """Average `points` [N, 2] over at most `MAX_POINT_COUNT` consecutive chunks."""
    return np.array([chunk.mean(0) for chunk in np.array_split(points, min(len(points), MAX_POINT_COUNT))])


def _compute_ticks(max_value: float) -> list[float]:
    """Return up to 6 ticks from 0 to at least `max_value`, spaced by 1, 2 or 5 times a power of 10."""
    max_value = max_value or 1
    magnitude = 10 ** math.floor(math.log10(max_value / 5))
    interval = next(magnitude * factor for factor in (1, 2, 5, 10) if magnitude * factor * 5 >= max_value)
    return [interval * index for index in range(math.ceil(max_value / interval) + 1)]
