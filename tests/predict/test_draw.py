"""Drawing of boxes and captions."""

import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from yolojax.errors import UserError
from yolojax.visualization.draw import draw_boxes, get_class_color, save_image
from yolojax.visualization.fonts import render_text

BLACK_IMAGE = np.zeros((120, 160, 3), np.uint8)


def draw_named_box(name):
    return draw_boxes(BLACK_IMAGE, [[10, 40, 150, 110]], [0], [name])


def test_box_is_drawn_at_its_corners_with_caption_above():
    annotated = draw_boxes(BLACK_IMAGE, [[10, 40, 150, 110]], [1], ["cat", "dog"], [0.9])
    for row, column in [(40, 150), (110, 10), (110, 150), (39, 10)]:
        assert tuple(annotated[row, column]) == get_class_color(1)
    assert not annotated[41:110, 11:150].any()
    assert not BLACK_IMAGE.any()


def test_empty_boxes_return_unchanged_copy():
    annotated = draw_boxes(BLACK_IMAGE, np.zeros((0, 4)), [], ["cat"], [])
    assert annotated is not BLACK_IMAGE
    assert not annotated.any()


@given(st.integers(1, 50), st.integers(1, 50), st.lists(st.floats(width=32), min_size=4, max_size=4))
def test_any_box_is_visible_at_any_image_size(height, width, box):
    annotated = draw_boxes(np.zeros((height, width, 3), np.uint8), [box], [0], ["a rather\nlong name"], [1.0])
    assert annotated.shape == (height, width, 3)
    assert annotated.any()


@pytest.mark.parametrize("names", [("кот", "пёс"), ("猫", "犬"), ("قطة", "كلب"), ("é", "ü")])
def test_non_ascii_name_renders_glyphs_or_class_index(names):
    first_image, second_image = map(draw_named_box, names)
    if render_text(names[0], 16) is None:
        assert np.array_equal(first_image, draw_named_box("class 0"))
    else:
        assert not np.array_equal(first_image, second_image)  # missing-glyph symbols would be identical


def test_missing_glyph_falls_back_to_class_index():
    assert np.array_equal(draw_named_box("\U000e0fff\U0003fffd"), draw_named_box("class 0"))


def test_save_image_preserves_colors_and_rejects_unknown_suffix(tmp_path):
    save_image(tmp_path / "新/a.PNG", draw_named_box("cat"))
    saved = cv2.imdecode(np.fromfile(tmp_path / "新/a.PNG", np.uint8), cv2.IMREAD_COLOR_RGB)
    assert np.array_equal(saved, draw_named_box("cat"))
    with pytest.raises(UserError, match=r"Use \.jpg or \.png"):
        save_image(tmp_path / "a.txt", BLACK_IMAGE)
