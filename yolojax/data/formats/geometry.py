"""The enclosing axis-aligned boxes of other shapes. Angles are in degrees, clockwise on the image."""

import math
from collections.abc import Iterable, Sequence

type Corners = tuple[float, float, float, float]  # (x0, y0, x1, y1)


def enclose_points(points: Iterable[Sequence[float]]) -> Corners:
    """Return the box around the (x, y) `points`. Raise `ValueError` if there are none."""
    xs, ys = zip(*points, strict=True)
    if math.isnan(sum(xs) + sum(ys)):  # `min` and `max` may skip it
        return math.nan, math.nan, math.nan, math.nan
    return min(xs), min(ys), max(xs), max(ys)


def enclose_rectangle(corners: Corners, angle: float, pivot: tuple[float, float] | None = None) -> Corners:
    """Return the box around the rectangle `corners` after a rotation about `pivot`, by default its centre."""
    if not angle:
        return corners
    x0, y0, x1, y1 = corners
    pivot_x, pivot_y = pivot or ((x0 + x1) / 2, (y0 + y1) / 2)
    cosine, sine = _compute_direction(angle)
    offsets = [(x - pivot_x, y - pivot_y) for x in (x0, x1) for y in (y0, y1)]
    return enclose_points(
        (pivot_x + x * cosine - y * sine, pivot_y + x * sine + y * cosine) for x, y in offsets
    )


def enclose_ellipse(x: float, y: float, x_radius: float, y_radius: float, angle: float = 0) -> Corners:
    """Return the box around the ellipse whose centre is (`x`, `y`)."""
    cosine, sine = _compute_direction(angle)
    half_width = math.hypot(x_radius * cosine, y_radius * sine)
    half_height = math.hypot(x_radius * sine, y_radius * cosine)
    return x - half_width, y - half_height, x + half_width, y + half_height


def convert_from_center(x: float, y: float, width: float, height: float) -> Corners:
    return x - width / 2, y - height / 2, x + width / 2, y + height / 2


def _compute_direction(angle: float) -> tuple[float, float]:
    radians = math.radians(angle % 360)  # an infinite angle gives NaN, which is reported with the box
    return math.cos(radians), math.sin(radians)
