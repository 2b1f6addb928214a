"""Box conversions and overlap metrics for NumPy and JAX arrays.

Boxes are corners (x0, y0, x1, y1) on the last axis, at any scale. `iou`, `giou`, `diou` and `ciou` are
elementwise with broadcasting, and accept (center x, center y, width, height) with `box_format="cxcywh"`.
The `pairwise_` functions compare all N x M pairs. Results are float32, or float64 for float64 inputs.
"""

import math
from collections.abc import Callable
from types import ModuleType
from typing import Literal, NamedTuple

import numpy as np

from yolojax.structs import Array

type BoxFormat = Literal["cxcywh", "xyxy"]


def get_namespace(*arrays: Array) -> ModuleType:
    """Return `jax.numpy` if any of `arrays` is a JAX array, else `numpy`."""
    modules = (array.__array_namespace__() for array in arrays if hasattr(array, "__array_namespace__"))
    return next((module for module in modules if module is not np), np)


def as_float(array: Array, xp: ModuleType) -> Array:
    """Convert `array` to float32 in namespace `xp`, unless it is float64.

    Box areas overflow float16, and bfloat16 rounds the coordinate 602 to 600.
    """
    array = xp.asarray(array)
    return array if array.dtype == np.float64 else array.astype(np.float32)


def _as_boxes(boxes: Array, xp: ModuleType) -> Array:
    boxes = as_float(boxes, xp)
    if boxes.shape[-1:] != (4,):
        raise ValueError(f"boxes must have shape [..., 4], got {boxes.shape}")
    return boxes


def _unstack_boxes(boxes: Array, xp: ModuleType) -> tuple[Array, ...]:
    boxes = _as_boxes(boxes, xp)
    if xp is np:
        return np.unstack(boxes, axis=-1)
    from yolojax.kernels.box_columns import unstack_columns  # deferred, so NumPy callers do not import JAX

    return unstack_columns(boxes)


def cxcywh_to_xyxy(boxes: Array) -> Array:
    """Convert `boxes` [..., 4] from (center x, center y, width, height) to corners."""
    xp = get_namespace(boxes)
    x, y, width, height = _unstack_boxes(boxes, xp)
    return xp.stack([x - width / 2, y - height / 2, x + width / 2, y + height / 2], axis=-1)


def xyxy_to_cxcywh(boxes: Array) -> Array:
    """Convert `boxes` [..., 4] from corners to (center x, center y, width, height)."""
    xp = get_namespace(boxes)
    x0, y0, x1, y1 = _unstack_boxes(boxes, xp)
    return xp.stack([(x0 + x1) / 2, (y0 + y1) / 2, x1 - x0, y1 - y0], axis=-1)


def xywh_to_xyxy(boxes: Array) -> Array:
    """Convert `boxes` [..., 4] from COCO's (left, top, width, height) to corners."""
    xp = get_namespace(boxes)
    left, top, width, height = _unstack_boxes(boxes, xp)
    return xp.stack([left, top, left + width, top + height], axis=-1)


def xyxy_to_xywh(boxes: Array) -> Array:
    """Convert `boxes` [..., 4] from corners to COCO's (left, top, width, height)."""
    xp = get_namespace(boxes)
    x0, y0, x1, y1 = _unstack_boxes(boxes, xp)
    return xp.stack([x0, y0, x1 - x0, y1 - y0], axis=-1)


def area(boxes: Array) -> Array:
    """Return the areas [...] of `boxes` [..., 4]. The area is 0 where `x1 < x0` or `y1 < y0`."""
    xp = get_namespace(boxes)
    x0, y0, x1, y1 = _unstack_boxes(boxes, xp)
    return xp.maximum(x1 - x0, 0) * xp.maximum(y1 - y0, 0)


def clip(boxes: Array, width: float, height: float) -> Array:
    """Clip `boxes` [..., 4] to [0, `width`] x [0, `height`]."""
    xp = get_namespace(boxes, width, height)
    boxes = _as_boxes(boxes, xp)
    return boxes.clip(0, xp.asarray([width, height, width, height], boxes.dtype))


def _check_broadcastable(a: Array, b: Array) -> None:
    shapes = np.shape(a), np.shape(b)
    axis_sizes = zip(reversed(shapes[0]), reversed(shapes[1]), strict=False)
    has_mismatch = any(a_size != b_size and 1 not in (a_size, b_size) for a_size, b_size in axis_sizes)
    if has_mismatch or any(shape[-1:] != (4,) for shape in shapes):
        raise ValueError(
            f"boxes must have broadcastable shapes [..., 4], got {shapes[0]} and {shapes[1]}. "
            "To compare all pairs, use `yolojax.boxes.pairwise_iou` or another `pairwise_` function"
        )


class _AxisGeometry(NamedTuple):
    """The projections of boxes `a` and `b` onto one axis."""

    a_length: Array
    b_length: Array
    intersection_length: Array
    enclosing_length: Array
    center_offset: Array


class _BoxPair:
    """The intermediate values that IoU, GIoU, DIoU and CIoU have in common."""

    def __init__(self, a: Array, b: Array, box_format: BoxFormat) -> None:
        if box_format not in ("cxcywh", "xyxy"):
            raise ValueError(f"`box_format` must be 'cxcywh' or 'xyxy', got {box_format!r}")
        project = self._project_corners if box_format == "xyxy" else self._project_centers
        self.xp = get_namespace(a, b)
        a, b = self.xp.asarray(a), self.xp.asarray(b)
        _check_broadcastable(a, b)
        a_columns, b_columns = _unstack_boxes(a, self.xp), _unstack_boxes(b, self.xp)
        self.x, self.y = (project(*a_columns[axis::2], *b_columns[axis::2]) for axis in (0, 1))
        intersection = self.x.intersection_length * self.y.intersection_length
        self.union = self.x.a_length * self.y.a_length + self.x.b_length * self.y.b_length - intersection
        self.iou = self.divide_or_zero(intersection, self.union)

    def _project_corners(self, a0: Array, a1: Array, b0: Array, b1: Array) -> _AxisGeometry:
        minimum, maximum = self.xp.minimum, self.xp.maximum
        return _AxisGeometry(
            intersection_length=maximum(minimum(a1, b1) - maximum(a0, b0), 0),
            enclosing_length=maximum(maximum(a1, b1) - minimum(a0, b0), 0),
            a_length=maximum(a1 - a0, 0),
            b_length=maximum(b1 - b0, 0),
            center_offset=((a0 - b0) + (a1 - b1)) / 2,
        )

    def _project_centers(
        self, a_center: Array, a_length: Array, b_center: Array, b_length: Array
    ) -> _AxisGeometry:
        # Converting to corners would lose the size of a small box far from the origin to rounding.
        minimum, maximum = self.xp.minimum, self.xp.maximum
        a_length, b_length, center_offset = maximum(a_length, 0), maximum(b_length, 0), a_center - b_center
        mean_length = (a_length + b_length) / 2
        distance = maximum(center_offset, -center_offset)  # unlike `abs`, its derivative at 0 is 0
        return _AxisGeometry(
            a_length,
            b_length,
            intersection_length=maximum(minimum(mean_length - distance, minimum(a_length, b_length)), 0),
            enclosing_length=maximum(mean_length + distance, maximum(a_length, b_length)),
            center_offset=center_offset,
        )

    def divide_or_zero(self, numerator: Array, denominator: Array) -> Array:
        """Return the quotient, or 0 where `denominator` is near 0. An epsilon would bias small boxes."""
        return numerator / self.xp.where(
            denominator > _get_min_denominator(denominator.dtype), denominator, math.inf
        )

    def compute_distance_penalty(self, exponent: float = 1) -> Array:
        """Return (center distance / enclosing diagonal)², raised to `exponent`."""
        penalty = self.divide_or_zero(
            self.x.center_offset**2 + self.y.center_offset**2,
            self.x.enclosing_length**2 + self.y.enclosing_length**2,
        )
        if exponent in (0, 1):
            return penalty ** int(exponent)
        # XLA does not vectorize `**`, and its derivative is infinite where the centers coincide.
        is_positive = penalty > 0
        return is_positive * self.xp.exp(exponent * self.xp.log(self.xp.where(is_positive, penalty, 1)))

    def compute_aspect_penalty(self) -> Array:
        """Return CIoU's v = 4 / π² * (atan(b_width / b_height) - atan(a_width / a_height))²."""
        # The difference of the two arctangents is the angle between the diagonals, which takes only one.
        cross = self.x.b_length * self.y.a_length - self.x.a_length * self.y.b_length
        dot = self.x.a_length * self.x.b_length + self.y.a_length * self.y.b_length
        # XLA does not vectorize `arctan2`.
        angle = self.xp.arctan(cross / self.xp.maximum(dot, _get_min_denominator(dot.dtype)))
        return 4 / math.pi**2 * angle**2


def _get_min_denominator(dtype: np.dtype) -> float:
    """Return the smallest value whose square, which a quotient's gradient divides by, does not underflow."""
    return math.sqrt(np.finfo(dtype).tiny)


def iou(a: Array, b: Array, *, box_format: BoxFormat = "xyxy") -> Array:
    """Return the intersection over union [...] of `a` [..., 4] and `b` [..., 4], in [0, 1]."""
    return _BoxPair(a, b, box_format).iou


def giou(a: Array, b: Array, *, box_format: BoxFormat = "xyxy") -> Array:
    """Return IoU minus the fraction of the enclosing box outside the union (arXiv:1902.09630)."""
    pair = _BoxPair(a, b, box_format)
    enclosing_area = pair.x.enclosing_length * pair.y.enclosing_length
    return pair.iou - pair.divide_or_zero(enclosing_area - pair.union, enclosing_area)


def diou(a: Array, b: Array, *, box_format: BoxFormat = "xyxy", exponent: float = 1.0) -> Array:
    """Return IoU minus `((center distance / enclosing diagonal)²) ** exponent` (arXiv:1911.08287)."""
    pair = _BoxPair(a, b, box_format)
    return pair.iou - pair.compute_distance_penalty(exponent)


def ciou(
    a: Array,
    b: Array,
    *,
    box_format: BoxFormat = "xyxy",
    transform_alpha: Callable[[Array], Array] = lambda alpha: alpha,
) -> Array:
    """Return DIoU minus α·v, where v is the aspect-ratio penalty (arXiv:1911.08287).

    `transform_alpha` is applied to α: pass `jax.lax.stop_gradient` to treat α as a constant.
    """
    pair = _BoxPair(a, b, box_format)
    aspect_penalty = pair.compute_aspect_penalty()
    alpha = pair.divide_or_zero(aspect_penalty, pair.xp.maximum(1 - pair.iou, 0) + aspect_penalty)
    return pair.iou - pair.compute_distance_penalty() - transform_alpha(alpha) * aspect_penalty


def _expand_to_pairs(a: Array, b: Array) -> tuple[Array, Array]:
    xp = get_namespace(a, b)
    a, b = xp.asarray(a), xp.asarray(b)
    if any(boxes.ndim < 2 or boxes.shape[-1] != 4 for boxes in (a, b)):
        raise ValueError(f"boxes must have shapes [..., N, 4] and [..., M, 4], got {a.shape} and {b.shape}")
    return a[..., :, None, :], b[..., None, :, :]


def pairwise_iou(a: Array, b: Array) -> Array:
    """Return the IoU [..., N, M] of all pairs from `a` [..., N, 4] and `b` [..., M, 4]."""
    return iou(*_expand_to_pairs(a, b))


def pairwise_giou(a: Array, b: Array) -> Array:
    """Return the GIoU [..., N, M] of all pairs from `a` [..., N, 4] and `b` [..., M, 4]."""
    return giou(*_expand_to_pairs(a, b))


def pairwise_diou(a: Array, b: Array) -> Array:
    """Return the DIoU [..., N, M] of all pairs from `a` [..., N, 4] and `b` [..., M, 4]."""
    return diou(*_expand_to_pairs(a, b))


def pairwise_ciou(a: Array, b: Array) -> Array:
    """Return the CIoU [..., N, M] of all pairs from `a` [..., N, 4] and `b` [..., M, 4]."""
    return ciou(*_expand_to_pairs(a, b))
