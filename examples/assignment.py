"""Draw the cells and anchors that YOLOv1 and YOLOv4 assign three objects to.

Requires Matplotlib.

    python examples/assignment.py docs/images/assignment.png
"""

import argparse

import jax
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import Rectangle

from yolojax import zoo
from yolojax.boxes import xyxy_to_cxcywh
from yolojax.layers import Grid
from yolojax.structs import GroundTruth
from yolojax.targets import encode_anchors, encode_grid

IMAGE_SIDE = 416
GROUND_TRUTH = GroundTruth(
    boxes=np.array([[30, 130, 210, 370], [260, 220, 380, 300], [272, 50, 312, 110]]),
    labels=np.arange(3),
    valid=np.ones(3, bool),
)


def draw_rectangle(axes: Axes, center: np.ndarray, size: np.ndarray, label: int, **style: object) -> None:
    axes.add_patch(Rectangle(center - size / 2, *size, color=f"C{label}", **style))


def draw_assignments(
    axes: Axes, title: str, class_targets: np.ndarray, anchors: np.ndarray | None = None
) -> None:
    """Draw the ground truth, and the positive cells and anchors of `class_targets`.

    `class_targets` is [rows, columns, anchors, classes], and `anchors` is [anchors, 2].
    """
    stride = IMAGE_SIDE / len(class_targets)
    for draw_lines in (axes.hlines, axes.vlines):
        draw_lines(
            stride * np.arange(len(class_targets)), 0, IMAGE_SIDE, color="0.9", linewidth=0.6, zorder=0
        )
    for box, label in zip(xyxy_to_cxcywh(GROUND_TRUTH.boxes), GROUND_TRUTH.labels, strict=True):
        draw_rectangle(axes, box[:2], box[2:], label, fill=False, linewidth=1.8)
    for row, column, anchor_index, label in np.argwhere(class_targets):
        center = stride * np.array([column + 0.5, row + 0.5])
        draw_rectangle(axes, center, np.full(2, stride), label, linewidth=0, alpha=0.5)
        if anchors is not None:
            draw_rectangle(
                axes, center, anchors[anchor_index], label, fill=False, linewidth=0.8, linestyle="--"
            )
    axes.set(title=title, xlim=(0, IMAGE_SIDE), ylim=(IMAGE_SIDE, 0), xticks=[], yticks=[], aspect=1)


def plot_assignments(path: str) -> None:
    figure = Figure(figsize=(10, 2.8), layout="constrained")
    grid_axes, *anchor_axes = figure.subplots(1, 4)
    grid_targets = jax.jit(encode_grid, static_argnums=(1, 2))(
        GROUND_TRUTH, Grid(3), (IMAGE_SIDE, IMAGE_SIDE)
    )
    draw_assignments(grid_axes, "YOLOv1, 7 × 7", grid_targets.classes[:, :, None])
    encode = jax.jit(encode_anchors, static_argnums=(1, 2, 3))
    for axes, stride, head in zip(
        anchor_axes, (8, 16, 32), zoo.yolov4(3, IMAGE_SIDE).heads.values(), strict=True
    ):
        targets = encode(GROUND_TRUTH, head, (IMAGE_SIDE // stride,) * 2, (IMAGE_SIDE, IMAGE_SIDE))
        draw_assignments(
            axes, f"YOLOv4, stride {stride}", targets.classes, np.array(head.anchors)[list(head.mask)]
        )
    figure.savefig(path)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description="Draw the cells and anchors that objects are assigned to.")
    parser.add_argument("output_path", nargs="?", default="assignment.png")
    plot_assignments(parser.parse_args().output_path)
