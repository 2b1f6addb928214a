"""Resizing of an image to a network's input size, and the inverse transform for boxes."""

from typing import NamedTuple

import cv2
import numpy as np

from yolojax.boxes import clip
from yolojax.graph import Graph


class ResizeTransform(NamedTuple):
    """The offset and size, in input pixels, of a resized image whose original size is `width` × `height`."""

    width: int
    height: int
    left: float
    top: float
    resized_width: int
    resized_height: int

    def restore_boxes(self, boxes: np.ndarray) -> np.ndarray:
        """Map corner `boxes` [N, 4] from input pixels to original pixels, clipped to the image."""
        scale = 2 * (self.width / self.resized_width, self.height / self.resized_height)
        restored = (boxes - 2 * (self.left, self.top)) * scale
        return clip(restored.astype(np.float32), self.width, self.height)


def compute_resize_transform(width: int, height: int, graph: Graph) -> ResizeTransform:
    """Return a stretch to the input size or, if `graph.letterbox`, an aspect-preserving resize."""
    if not graph.letterbox:
        return ResizeTransform(width, height, 0, 0, graph.width, graph.height)
    resized_width = max(1, min(graph.width, width * graph.height // height))
    resized_height = max(1, min(graph.height, height * graph.width // width))
    if graph.letterbox_alignment == "top_left":
        return ResizeTransform(width, height, 0, 0, resized_width, resized_height)
    left, top = (graph.width - resized_width) / 2, (graph.height - resized_height) / 2
    if graph.resize != "darknet":  # Darknet rounds the offset of the pixels, but not that of the boxes
        left, top = int(left), int(top)
    return ResizeTransform(width, height, left, top, resized_width, resized_height)


def compute_training_size(width: int, height: int, graph: Graph) -> tuple[int, int]:
    """Return the (width, height) of an entire image in input pixels. With tiles it may exceed the input."""
    scale = max(graph.width, graph.height) / graph.tile_size if graph.tile_size else 0
    if scale and max(width, height) > graph.tile_size:
        return max(1, round(scale * width)), max(1, round(scale * height))
    return compute_resize_transform(width, height, graph)[-2:]


def preprocess_image(image: np.ndarray, graph: Graph) -> tuple[np.ndarray, ResizeTransform]:
    """Resize and pad the uint8 RGB `image` [h, w, 3] to [graph.height, graph.width, graph.channels].

    The result is uint8, or float32 from 0 to 255 with Darknet's resizing.
    """
    transform = compute_resize_transform(image.shape[1], image.shape[0], graph)
    left, top, width, height = map(int, transform[2:])
    if graph.resize == "darknet":  # Darknet does not round to uint8, and pads with exactly half of white
        resized, pad_value = _resize_aligning_corners(image, width, height), 127.5
    else:
        resized, pad_value = (
            cv2.resize(image, (width, height), interpolation=cv2.INTER_LINEAR),
            graph.pad_value,
        )
    if graph.letterbox:
        bottom, right = graph.height - top - height, graph.width - left - width
        resized = cv2.copyMakeBorder(
            resized, top, bottom, left, right, cv2.BORDER_CONSTANT, value=(pad_value,) * 3
        )
    return convert_channels(resized, graph.channels), transform


def _resize_aligning_corners(image: np.ndarray, width: int, height: int) -> np.ndarray:
    for axis, size in enumerate((height, width)):
        positions = np.linspace(0, image.shape[axis] - 1, size)
        weights = (positions % 1).astype(np.float32).reshape(-1, *[1] * (2 - axis))
        lower, upper = (image.take(round_(positions).astype(int), axis) for round_ in (np.floor, np.ceil))
        image = (1 - weights) * lower + weights * upper
    return image


def convert_channels(image: np.ndarray, channel_count: int) -> np.ndarray:
    """Convert the RGB `image` [H, W, 3] to grayscale [H, W, 1] if `channel_count` is 1."""
    return cv2.cvtColor(image, cv2.COLOR_RGB2GRAY)[..., None] if channel_count == 1 else image
