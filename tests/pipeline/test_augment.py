"""Augmentation of pixels and boxes, and the schedules of its settings."""

import colorsys

import cv2
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from yolojax.config import Augment
from yolojax.pipeline.augment import (
    disable_mosaic,
    render_samples,
    scale_ranges_by_epoch,
)
from yolojax.pipeline.image_cache import DecodedImage

IDENTITY_SETTINGS = {"zoom": 1.0, "jitter": 0.0, "flip": 0.0, "hue": 0.0, "saturation": 1.0, "exposure": 1.0}
PAD_VALUE = 128
OBJECT_COLORS = np.array([[255, 0, 0], [0, 255, 0], [0, 0, 255], [255, 255, 0]], np.uint8)


@st.composite
def single_object_images(draw, label):
    width, height = draw(st.integers(60, 160)), draw(st.integers(60, 160))
    x0, y0 = draw(st.integers(0, width - 20)), draw(st.integers(0, height - 20))
    x1, y1 = draw(st.integers(x0 + 20, width)), draw(st.integers(y0 + 20, height))
    pixels = np.zeros((height, width, 3), np.uint8)
    pixels[y0:y1, x0:x1] = OBJECT_COLORS[label]
    box = np.array([[x0, y0, x1, y1]]) / [width, height, width, height]
    return DecodedImage(
        pixels, box, np.array([label]), draw(st.sampled_from([(1.0, 1.0), (1.0, 0.6), (0.5, 1.0)]))
    )


@settings(max_examples=300)
@given(
    images=st.tuples(*map(single_object_images, range(4))),
    image_count=st.sampled_from([1, 4]),
    zoom=st.floats(1, 2),
    jitter=st.floats(0, 0.3),
    seed=st.integers(0, 999),
)
def test_boxes_match_object_pixel_bounds(images, image_count, zoom, jitter, seed):
    canvas = np.empty((96, 128, 3), np.uint8)
    augment = Augment(zoom=zoom, jitter=jitter, hue=0.01, saturation=1.05, exposure=1.05)
    ((boxes, labels),) = render_samples(
        canvas[None], [images[:image_count]], augment, [np.random.default_rng(seed)], PAD_VALUE
    )
    for box, label in zip(boxes, labels, strict=True):
        min_active_channel = canvas[..., OBJECT_COLORS[label] > 0].min(-1)
        max_inactive_channel = canvas[..., OBJECT_COLORS[label] == 0].max(-1)
        rows, columns = np.nonzero((min_active_channel > 127) & (max_inactive_channel < 60))
        if min(box[2:] - box[:2]) > 3:
            assert box == pytest.approx(
                [columns.min(), rows.min(), columns.max() + 1, rows.max() + 1], abs=1.2
            )


@given(image=single_object_images(0), flip=st.booleans())
def test_identity_augmentation_preserves_pixels_and_boxes(image, flip):
    canvas, image = np.empty_like(image.pixels), image._replace(relative_size=(1.0, 1.0))
    augment = Augment(**IDENTITY_SETTINGS | {"flip": float(flip)})
    ((boxes, _),) = render_samples(canvas[None], [[image]], augment, [np.random.default_rng(0)], PAD_VALUE)
    np.testing.assert_array_equal(canvas, image.pixels[:, ::-1] if flip else image.pixels)
    x0, y0, x1, y1 = image.boxes[0]
    expected = [1 - x1, y0, 1 - x0, y1] if flip else [x0, y0, x1, y1]
    np.testing.assert_allclose(boxes[0] / np.tile(canvas.shape[1::-1], 2), expected, atol=1e-9)


@given(width=st.integers(1, 200), height=st.integers(1, 200), flip=st.booleans())
def test_resampling_matches_inference_resize(width, height, flip):
    rng, canvas = np.random.default_rng(0), np.empty((64, 96, 3), np.uint8)
    image = DecodedImage(
        rng.integers(0, 256, (height, width, 3), np.uint8), np.empty((0, 4)), np.empty(0), (1, 1)
    )
    render_samples(
        canvas[None], [[image]], Augment(**IDENTITY_SETTINGS | {"flip": float(flip)}), [rng], PAD_VALUE
    )
    resized = cv2.resize(image.pixels, (96, 64)).astype(int)
    np.testing.assert_allclose(canvas, resized[:, ::-1] if flip else resized, atol=1)


def test_hue_rotation_spans_configured_range():
    image = DecodedImage(
        np.full((4, 4, 3), (80, 160, 80), np.uint8), np.zeros((0, 4)), np.zeros(0, int), (1.0, 1.0)
    )
    canvases = np.empty((200, 4, 4, 3), np.uint8)
    render_samples(
        canvases,
        [[image]] * 200,
        Augment(**IDENTITY_SETTINGS | {"hue": 0.1}),
        np.random.default_rng(0).spawn(200),
        PAD_VALUE,
    )
    hues = [colorsys.rgb_to_hsv(*pixel / 255)[0] - 1 / 3 for pixel in canvases[:, 0, 0]]
    assert (min(hues), max(hues)) == pytest.approx((-0.1, 0.1), abs=0.01)


def test_disable_mosaic_narrows_ranges_only_if_mosaic_was_enabled():
    final_augment = disable_mosaic(Augment(zoom=4.0, jitter=0.2, after_mosaic=0.5))
    assert (final_augment.mosaic, final_augment.zoom, final_augment.jitter) == (0, 2, 0.1)
    assert disable_mosaic(Augment(mosaic=0.0)) == Augment(mosaic=0.0)


def test_mosaics_are_phased_in_from_their_start_epoch():
    augment = Augment(mosaic=0.8, mosaic_start_epoch=4)
    assert [scale_ranges_by_epoch(augment, epoch).mosaic for epoch in (0, 4, 6, 8, 99)] == [
        0,
        0,
        0.4,
        0.8,
        0.8,
    ]


@pytest.mark.parametrize(("epoch_count", "range_factor"), [(0, 1), (10, 1), (20, 1.5), (30, 2), (3000, 2)])
def test_ranges_scale_with_epoch_count(epoch_count, range_factor):
    scaled = scale_ranges_by_epoch(
        Augment(zoom=2.0, jitter=0.25, hue=0.1, saturation=1.0, growth=2.0), epoch_count
    )
    assert (scaled.zoom, scaled.hue, scaled.saturation) == pytest.approx(
        (2**range_factor, 0.1 * range_factor, 1)
    )
    assert scaled.jitter == min(0.25 * range_factor, 0.45)
    assert scale_ranges_by_epoch(Augment(growth=1.0), epoch_count) == Augment(growth=1.0)
