"""Darknet's two space-to-depth layers, as reshapes and a transposition that JAX and the exports share."""

from typing import NamedTuple

from yolojax.graph import Shape
from yolojax.layers import Reorg


class ReorgSteps(NamedTuple):
    """Reshape one channels-first image to `shape`, transpose it by `axes`, and reshape it to the output."""

    shape: tuple[int, ...]
    axes: tuple[int, ...] = (2, 4, 0, 1, 3)


def compute_reorg_steps(layer: Reorg, input_shape: Shape) -> ReorgSteps:
    (height, width, channels), stride = input_shape, layer.stride
    if layer.is_3d:
        return ReorgSteps((channels, height // stride, stride, width // stride, stride))
    # YOLOv2's layer reads its input's memory as an image with fewer channels and more pixels.
    return ReorgSteps((channels // stride**2, height, stride, width, stride))
