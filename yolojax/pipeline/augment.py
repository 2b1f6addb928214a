"""Mosaic, scale, translation, flip and color augmentation, with one resampling pass per source image.

The geometry is vectorized over the batch, so a loader thread spends its time in OpenCV calls, which release
the GIL.
"""

import math
from collections.abc import Sequence
from itertools import chain
from typing import NamedTuple

import cv2
import numpy as np
from msgspec.structs import replace

from yolojax.config import MAX_JITTER, Augment
from yolojax.pipeline.image_cache import DecodedImage
from yolojax.pipeline.resampling import resize_into
from yolojax.structs import CROWD_LABEL

MIN_VISIBLE_FRACTION = 0.2  # a box is dropped unless more than this fraction of its area is visible
GROWTH_EPOCH_RANGE = (10, 30)  # epochs over which `Augment.growth` is phased in
_GRAY_PROJECTION = np.full((3, 3), 1 / 3)
_CHROMA_PROJECTION = np.eye(3) - _GRAY_PROJECTION
# Rotates the chroma plane by 90 degrees about the gray axis.
_CHROMA_ROTATION = np.array([[0, -1, 1], [1, 0, -1], [-1, 1, 0]]) / math.sqrt(3)


class _Crops(NamedTuple):
    """The region of each of M source images that is resized into a region of its canvas."""

    source_regions: np.ndarray  # int [M, 4] corners, in source image pixels
    target_regions: np.ndarray  # int [M, 4] corners, in canvas pixels
    flip_mask: np.ndarray  # bool [M]


def disable_mosaic(augment: Augment) -> Augment:
    """Return the settings for a run's final phase, whose object sizes and positions match inference.

    If `augment` has mosaics, the ranges of `zoom` and `jitter` are also scaled by `after_mosaic`.
    """
    range_factor = augment.after_mosaic if augment.mosaic else 1.0
    return replace(augment, mosaic=0.0, zoom=augment.zoom**range_factor, jitter=augment.jitter * range_factor)


def scale_ranges_by_epoch(augment: Augment, epoch_count: float) -> Augment:
    """Widen the ranges by up to `augment.growth` over `GROWTH_EPOCH_RANGE`, and phase in mosaics."""
    start_epoch = augment.mosaic_start_epoch
    mosaic_factor = (
        float(np.interp(epoch_count, (start_epoch, 2 * start_epoch), (0, 1))) if start_epoch else 1
    )
    range_factor = float(np.interp(epoch_count, GROWTH_EPOCH_RANGE, (1, augment.growth)))
    return replace(
        augment,
        mosaic=augment.mosaic * mosaic_factor,
        zoom=augment.zoom**range_factor,
        saturation=augment.saturation**range_factor,
        exposure=augment.exposure**range_factor,
        jitter=min(augment.jitter * range_factor, MAX_JITTER),
        hue=augment.hue * range_factor,
    )


def render_samples(
    canvases: np.ndarray,
    samples: Sequence[Sequence[DecodedImage]],
    augment: Augment,
    rngs: Sequence[np.random.Generator],
    pad_value: int,
) -> list[tuple[np.ndarray, np.ndarray]]:
    """Render `samples`, each of 1 image or a mosaic of 4, into `canvases`, uint8 [B, H, W, 3].

    Sample `i` depends only on `rngs[i]`. Uncovered pixels are set to `pad_value` before the color transform.
    Returns each sample's corner boxes [N, 4], in canvas pixels, and labels [N].
    """
    canvas_size, images = canvases.shape[2:0:-1], list(chain(*samples))
    counts_and_rngs = list(zip(map(len, samples), rngs, strict=True))
    tiles = np.vstack([_sample_tiles(canvas_size, count, rng) for count, rng in counts_and_rngs])
    crop_uniforms = np.vstack([rng.random((count, 8)) for count, rng in counts_and_rngs])
    crops = _compute_crops(images, canvas_size, tiles, augment, crop_uniforms)
    color_matrices = _compute_color_matrices(augment, np.array([rng.random(3) for rng in rngs]))

    crop_rows = zip(*(column.tolist() for column in crops), strict=True)
    rgba = np.empty((*canvases.shape[1:3], 4), np.uint8)
    for canvas, sample, color_matrix in zip(canvases, samples, color_matrices, strict=True):
        rgba.fill(pad_value)
        for image in sample:
            source_region, target_region, flip = next(crop_rows)
            resize_into(
                _slice_region(rgba, target_region), _slice_region(image.pixels, source_region), flip=flip
            )
        cv2.transform(cv2.cvtColor(rgba, cv2.COLOR_RGBA2RGB), color_matrix, dst=canvas)

    labels = np.concatenate([image.labels for image in images])
    boxes, visible_indices = _transform_boxes(images, crops, (labels != CROWD_LABEL) * MIN_VISIBLE_FRACTION)
    sample_ends = np.cumsum([sum(len(image.labels) for image in sample) for sample in samples])
    indices_by_sample = np.split(visible_indices, visible_indices.searchsorted(sample_ends[:-1]))
    # Shuffled so that annotation order does not decide between boxes that are assigned to the same anchor.
    permutations = map(np.random.Generator.permutation, rngs, indices_by_sample, strict=True)
    return [(boxes[indices], labels[indices]) for indices in permutations]


def _sample_tiles(
    canvas_size: Sequence[int], image_count: int, rng: np.random.Generator
) -> list[tuple[int, ...]]:
    """Return the corners of one tile per image: the full canvas, or 4 quadrants around a random center."""
    width, height = canvas_size
    if image_count == 1:
        return [(0, 0, width, height)]
    x, y = (round(side * (0.2 + 0.6 * rng.random())) for side in canvas_size)
    return [(0, 0, x, y), (x, 0, width, y), (0, y, x, height), (x, y, width, height)]


def _compute_crops(
    images: Sequence[DecodedImage],
    canvas_size: Sequence[int],
    tiles: np.ndarray,
    augment: Augment,
    uniforms: np.ndarray,
) -> _Crops:
    """Scale and position each image in its row of `tiles` [M, 4], using `uniforms` [M, 8] in [0, 1).

    Sizes and positions are [M, 2], as (x, y). `start` and `size` locate the full image relative to its tile.
    """
    image_sizes = np.array([image.pixels.shape[1::-1] for image in images])
    zoom_uniform, flip_uniform, *edge_uniforms, shift_uniform = np.split(uniforms, [1, 2, 4, 6], axis=1)
    size = np.multiply(canvas_size, [image.relative_size for image in images])
    size = size * _map_to_log_uniform(zoom_uniform, augment.zoom)
    start_jitter, stop_jitter = (augment.jitter * size * (2 * uniform - 1) for uniform in edge_uniforms)
    tile_start, tile_size = tiles[:, :2], tiles[:, 2:] - tiles[:, :2]
    # Before jitter, the smaller of the image and the tile lies inside the larger, on each axis.
    start = shift_uniform * (tile_size - size) + start_jitter
    size += stop_jitter - start_jitter
    min_overlap = np.minimum(tile_size, size) / 2
    start = start.clip(min_overlap - size, tile_size - min_overlap)

    target_start, target_stop = _round_interval(start, start + size, tile_size)
    source_start, source_stop = _round_interval(
        (target_start - start) / size * image_sizes, (target_stop - start) / size * image_sizes, image_sizes
    )
    return _Crops(
        np.hstack([source_start, source_stop]),
        np.hstack([tile_start + target_start, tile_start + target_stop]),
        flip_uniform[:, 0] < augment.flip,
    )


def _round_interval(start: np.ndarray, stop: np.ndarray, limit: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Round `start` and `stop` to integers with `0 <= start < stop <= limit`."""
    rounded_start = np.rint(start).astype(int).clip(0, limit - 1)
    return rounded_start, np.rint(stop).astype(int).clip(rounded_start + 1, limit)


def _slice_region(pixels: np.ndarray, region: Sequence[int]) -> np.ndarray:
    x0, y0, x1, y1 = region
    return pixels[y0:y1, x0:x1]


def _transform_boxes(
    images: Sequence[DecodedImage], crops: _Crops, min_visible_fractions: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Map the boxes of all `images` to canvas pixels, and clip them to their target regions.

    Returns the corners [N, 4] and the indices of the boxes that exceed their `min_visible_fractions` [N].
    """
    source_start, source_stop = crops.source_regions.T.reshape(2, 2, -1)  # each [(x, y), M]
    target_start, target_stop = crops.target_regions.T.reshape(2, 2, -1)
    is_flipped = np.outer([True, False], crops.flip_mask)
    scale = np.where(is_flipped, -1, 1) * (target_stop - target_start) / (source_stop - source_start)
    offset = np.where(is_flipped, target_stop, target_start) - source_start * scale
    scale *= np.transpose([image.pixels.shape[1::-1] for image in images])  # `image.boxes` is normalized

    box_counts = [len(image.labels) for image in images]
    scale, offset, target_start, target_stop = np.repeat(
        [scale, offset, target_start, target_stop], box_counts, axis=-1
    )
    corners = np.concatenate([image.boxes for image in images]).T.reshape(2, 2, -1) * scale + offset
    corners = np.array([np.minimum(*corners), np.maximum(*corners)])  # a flip swaps x0 and x1
    clipped = corners.clip(target_start, target_stop)
    area, visible_area = np.multiply(*corners[1] - corners[0]), np.multiply(*clipped[1] - clipped[0])
    return clipped.reshape(4, -1).T, np.flatnonzero(visible_area > min_visible_fractions * area)


def _compute_color_matrices(augment: Augment, uniforms: np.ndarray) -> np.ndarray:
    """Return RGB matrices [B, 3, 3] that change hue, saturation and exposure by `uniforms` [B, 3].

    A linear transform avoids the conversions to and from HSV.
    """
    hue_uniform, saturation_uniform, exposure_uniform = uniforms.T[..., None, None]
    angle = 2 * math.pi * augment.hue * (2 * hue_uniform - 1)
    chroma = np.cos(angle) * _CHROMA_PROJECTION + np.sin(angle) * _CHROMA_ROTATION
    saturation = _map_to_log_uniform(saturation_uniform, augment.saturation)
    exposure = _map_to_log_uniform(exposure_uniform, augment.exposure)
    return exposure * (_GRAY_PROJECTION + saturation * chroma)


def _map_to_log_uniform(uniform: np.ndarray, max_factor: float) -> np.ndarray:
    """Map `uniform` in [0, 1] to a log-uniform factor in [1 / max_factor, max_factor]."""
    return max_factor ** (2 * uniform - 1)
