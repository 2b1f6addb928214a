"""Drawing of boxes and captions on an image, and saving of the result."""

import colorsys
import logging
from collections.abc import Sequence
from functools import lru_cache
from pathlib import Path

import cv2
import numpy as np

from yolojax.errors import UserError
from yolojax.structs import Array
from yolojax.visualization.fonts import render_text

log = logging.getLogger(__name__)

_HUE_STEP = 0.618034  # the inverse golden ratio, which spaces any range of consecutive labels evenly in hue
_LUMA_WEIGHTS = (0.299, 0.587, 0.114)


def get_class_color(label: int) -> tuple[int, ...]:
    """Return a bright RGB color, from 0 to 255, that depends only on `label`."""
    hue = (0.36 + label * _HUE_STEP) % 1
    return tuple(round(255 * channel) for channel in colorsys.hsv_to_rgb(hue, 0.75, 0.98))


def draw_boxes(
    image: Array,
    boxes: Array,
    labels: Array,
    names: Sequence[str],
    scores: Array | None = None,
    track_ids: Array | None = None,
) -> np.ndarray:
    """Draw corner `boxes` [N, 4] on a copy of the uint8 RGB `image` [H, W, 3], with earlier boxes on top."""
    canvas = np.array(np.broadcast_to(np.atleast_3d(image), (*np.shape(image)[:2], 3)), np.uint8, order="C")
    height, width = canvas.shape[:2]
    mean_side = (height + width) / 2
    thickness, font_size = max(round(mean_side / 300), 1), max(round(mean_side / 42), 10)
    max_corners = (width - 1, height - 1) * 2
    corners = np.nan_to_num(np.reshape(boxes, (-1, 4))).clip(0, max_corners).round().astype(int).tolist()
    class_ids = np.asarray(labels, int).tolist()
    score_texts = (
        [""] * len(class_ids) if scores is None else [f"{score:.2f}" for score in np.asarray(scores)]
    )
    id_texts = [""] * len(class_ids) if track_ids is None else [f"#{track_id}" for track_id in track_ids]
    objects = list(zip(corners, class_ids, id_texts, score_texts, strict=True))[::-1]

    for (x0, y0, x1, y1), label, _, _ in objects:
        for inset in range(thickness):  # OpenCV's `thickness` would round the corners
            cv2.rectangle(canvas, (x0 + inset, y0 + inset), (x1 - inset, y1 - inset), get_class_color(label))
    for (x0, y0, _, _), label, id_text, score_text in objects:
        texts = id_text, _get_display_name(names[label], label), score_text
        caption = _render_caption(texts, label, font_size)[:height, :width]
        caption_height, caption_width = caption.shape[:2]
        top = y0 - caption_height if y0 >= caption_height else min(y0, height - caption_height)
        left = min(x0, width - caption_width)
        canvas[top : top + caption_height, left : left + caption_width] = caption
    return canvas


def _render_caption(texts: Sequence[str], label: int, font_size: int) -> np.ndarray:
    """Render `texts` on the class color of `label`, as uint8 RGB [h, w, 3]."""
    masks = [mask for text in texts if text and (mask := render_text(text, font_size)) is not None]
    spacer = np.zeros((len(masks[0]) if masks else 1, font_size // 4), np.uint8)
    alpha = np.hstack([spacer, *(segment for mask in masks for segment in (mask, spacer))])
    return _build_caption_palette(label)[alpha]


@lru_cache(maxsize=1024)
def _build_caption_palette(label: int) -> np.ndarray:
    """Return a uint8 lookup table [256, 3] from text alpha to RGB: the class color to black or white."""
    background = get_class_color(label)
    text_level = 0 if np.dot(background, _LUMA_WEIGHTS) > 140 else 255
    return np.linspace(background, (text_level,) * 3, 256).round().astype(np.uint8)


@lru_cache(maxsize=4096)
def _get_display_name(name: str, label: int) -> str:
    """Return `name`, or "class LABEL" with a warning if no installed font has its glyphs."""
    if render_text(name, 16) is not None:
        return name
    log.warning(
        "No installed font has the glyphs of %s, so it is drawn as 'class %d'. Install Noto Sans", name, label
    )
    return f"class {label}"


def save_image(path: str | Path, image: np.ndarray) -> None:
    """Write the uint8 RGB `image` [H, W, 3] in the format that the suffix of `path` specifies."""
    path = Path(path)
    if not cv2.haveImageWriter(f"image{path.suffix}"):
        raise UserError(f"{path}: unsupported image suffix {path.suffix!r}. Use .jpg or .png")
    # Encoded in memory, because `cv2.imwrite` fails on non-ASCII paths on Windows.
    succeeded, encoded = cv2.imencode(path.suffix, cv2.cvtColor(np.asarray(image), cv2.COLOR_RGB2BGR))
    if not succeeded:
        raise UserError(
            f"{path}: cannot encode an image of shape {np.shape(image)} as {path.suffix}. Use .png"
        )
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(encoded.tobytes())
