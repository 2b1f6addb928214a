"""Bilinear resampling in RGBA, for which OpenCV is twice as fast as for RGB.

With RGB resampling, a mosaic of cached images takes 68% longer.
"""

import cv2
import numpy as np

# Above this downscale factor per side, converting the skipped pixels to RGBA costs more than RGBA saves.
MAX_RGBA_DOWNSCALE_FACTOR = 2


def resize_into(target: np.ndarray, source: np.ndarray, *, flip: bool = False) -> None:
    """Resize the RGB `source` [h, w, 3] into the RGBA `target` [H, W, 4], which may be a strided view."""
    width, height = target.shape[1::-1]
    x_scale, y_scale = (-1 if flip else 1) * source.shape[1] / width, source.shape[0] / height
    # Maps target to source coordinates, with half-pixel centers as in `cv2.resize`.
    matrix = np.array(
        [[x_scale, 0, flip * source.shape[1] + (x_scale - 1) / 2], [0, y_scale, (y_scale - 1) / 2]]
    )
    flags = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
    rgba = cv2.cvtColor(source, cv2.COLOR_RGB2RGBA)
    cv2.warpAffine(rgba, matrix, (width, height), target, flags, cv2.BORDER_REPLICATE)


def downscale_image(image: np.ndarray, max_width: int, max_height: int) -> np.ndarray:
    """Resize the RGB `image` [h, w, 3] to [min(h, max_height), min(w, max_width), 3]."""
    width, height = min(max_width, image.shape[1]), min(max_height, image.shape[0])
    area_ratio = image.shape[0] * image.shape[1] / (height * width)
    if not 1 < area_ratio <= MAX_RGBA_DOWNSCALE_FACTOR**2:
        return cv2.resize(image, (width, height), interpolation=cv2.INTER_LINEAR)
    # With `cv2.resize` here, a mosaic of uncached images takes 4% longer.
    rgba = np.empty((height, width, 4), np.uint8)
    resize_into(rgba, image)
    return cv2.cvtColor(rgba, cv2.COLOR_RGBA2RGB)
