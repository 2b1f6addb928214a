"""What the heads' ONNX decoders share. It does not import `onnx`: the exporter supplies the builder."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple, Protocol

import numpy as np


class OnnxBuilder(Protocol):
    """Adds nodes to an ONNX graph. Values are identified by name; other inputs become constants."""

    def __call__(self, op: str, *inputs: Any, output: str = "", **attributes: Any) -> str: ...
    def slice(self, x: str, axis: int, start: int, stop: int) -> str: ...
    def concat(self, parts: Sequence[str], axis: int, output: str = "") -> str: ...
    def reshape(self, x: str, *shape: int) -> str: ...


class OnnxCandidates(NamedTuple):
    boxes: str  # [batch, N, 4] corners in input pixels
    scores: str  # [batch, N, classes]
    candidate_count: int  # N


def add_onnx_candidates(
    op: OnnxBuilder,
    offsets: str,
    sizes: str,
    scores: str,
    grid_shape: tuple[int, int, int],
    image_size: tuple[int, int],
) -> OnnxCandidates:
    """Compute corners from center `offsets` within cells and `sizes` in pixels, both [batch, N, 2].

    `grid_shape` is (rows, columns, boxes per cell), whose product is N.
    """
    rows, columns, _ = np.indices(grid_shape).reshape(3, 1, -1)
    cells = np.stack([columns, rows], -1).astype(float)
    strides = np.divide(image_size, (grid_shape[1], grid_shape[0]))
    centers = op("Mul", op("Add", offsets, cells), strides[None, None])
    half_sizes = op("Mul", sizes, 0.5)
    boxes = op.concat([op("Sub", centers, half_sizes), op("Add", centers, half_sizes)], 2)
    return OnnxCandidates(boxes, scores, math.prod(grid_shape))
