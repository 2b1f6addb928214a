"""RGBA resampling, with `cv2.resize` as the reference."""

import cv2
import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from yolojax.pipeline.resampling import downscale_image, resize_into

sizes = st.tuples(st.integers(1, 70), st.integers(1, 70))


def generate_noise_image(width, height):
    return np.random.default_rng(0).integers(0, 256, (height, width, 3), np.uint8)


@given(sizes, sizes)
def test_downscale_image_matches_resize_and_never_upscales(size, max_size):
    expected = cv2.resize(generate_noise_image(*size), np.minimum(size, max_size).tolist())
    np.testing.assert_allclose(
        downscale_image(generate_noise_image(*size), *max_size).astype(int), expected, atol=1
    )


@given(sizes, sizes, st.booleans())
def test_resize_into_writes_only_target_view(size, target_size, flip):
    canvas = np.zeros((target_size[1] + 2, target_size[0] + 2, 4), np.uint8)
    resize_into(canvas[1:-1, 1:-1], generate_noise_image(*size), flip=flip)
    expected = cv2.resize(generate_noise_image(*size), target_size)[:, :: -1 if flip else 1]
    np.testing.assert_allclose(canvas[1:-1, 1:-1, :3].astype(int), expected, atol=1)
    assert not canvas[[0, -1]].any()
    assert not canvas[:, [0, -1]].any()
