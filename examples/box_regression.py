"""Run the box-regression simulation of Zheng et al. (arXiv:1911.08287), with exact gradients.

Boxes of many positions, areas and aspect ratios are optimized toward a target by gradient descent on each
loss. The plot shows the mean L1 error after each step. Requires Matplotlib.

    python examples/box_regression.py docs/images/box_regression.png
"""

import argparse
from collections.abc import Callable
from functools import partial

import jax
import numpy as np
from matplotlib.figure import Figure

from yolojax import loss

LOSSES: dict[str, Callable] = {
    "IoU": loss.iou,
    "GIoU": loss.giou,
    "DIoU": loss.diou,
    "CIoU": partial(loss.ciou, constant_alpha=True),
}
AREAS = (0.5, 0.67, 0.75, 1, 1.33, 1.5, 2)
ASPECT_RATIOS = (1 / 4, 1 / 3, 1 / 2, 1, 2, 3, 4)
LEARNING_RATES = np.repeat([0.1, 0.01, 0.001], [160, 20, 20])


def build_box_pairs(center_count: int = 200) -> tuple[np.ndarray, np.ndarray]:
    """Return initial and target boxes [center_count * 343, 4]. Initial centers fill a disk of radius 3."""
    grids = np.meshgrid(range(center_count), AREAS, ASPECT_RATIOS, ASPECT_RATIOS)
    center_index, area, aspect_ratio, target_aspect_ratio = map(np.ravel, grids)
    radius = 3 * np.sqrt((center_index + 0.5) / center_count)
    angle = center_index * np.pi * (3 - np.sqrt(5)) + 0.1  # a golden-angle spiral
    x, y = 10 + radius * np.cos(angle), 10 + radius * np.sin(angle)
    initial_boxes = np.column_stack([x, y, np.sqrt(area * aspect_ratio), np.sqrt(area / aspect_ratio)])
    target_sizes = np.sqrt(target_aspect_ratio), np.sqrt(1 / target_aspect_ratio)
    return initial_boxes, np.column_stack([np.full((len(area), 2), 10), *target_sizes])


def run_gradient_descent(box_loss: Callable, initial_box: jax.Array, target: jax.Array) -> jax.Array:
    """Return the box's L1 distance from `target` after each step, [steps]."""

    def update_box(box: jax.Array, learning_rate: jax.Array) -> tuple[jax.Array, jax.Array]:
        box -= learning_rate * (1 + loss.iou(box, target)) * jax.grad(box_loss)(box, target)
        return box, abs(box - target).sum()

    return jax.lax.scan(update_box, initial_box, LEARNING_RATES)[1]


def compute_mean_errors(box_loss: Callable) -> np.ndarray:
    compute_errors = jax.jit(jax.vmap(partial(run_gradient_descent, box_loss), out_axes=1))  # [steps, pairs]
    return np.asarray(compute_errors(*build_box_pairs())).mean(1)


def plot_errors(errors: dict[str, np.ndarray], path: str) -> None:
    figure = Figure(figsize=(6.4, 3.4), layout="constrained")
    axes = figure.subplots()
    for name, curve in errors.items():
        axes.plot(1 + np.arange(len(curve)), curve, label=f"{name}, ends at {curve[-1]:.3f}")
    axes.set(xlabel="step", ylabel="mean L1 error", xlim=(0, len(LEARNING_RATES)), ylim=(0, 4))
    axes.spines[["top", "right"]].set_visible(False)
    axes.legend(frameon=False, loc="center right")
    figure.savefig(path)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description="Plot the convergence of box regression for each IoU loss.")
    parser.add_argument("output_path", nargs="?", default="box_regression.png")
    output_path = parser.parse_args().output_path
    errors = {name: compute_mean_errors(box_loss) for name, box_loss in LOSSES.items()}
    steps = np.array([20, 50, 100, 160, 200])
    print("step", *(f"{step:6}" for step in steps))
    for name, curve in errors.items():
        print(f"{name:4}", *(f"{error:6.3f}" for error in curve[steps - 1]))
    plot_errors(errors, output_path)
