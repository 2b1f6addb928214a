"""Conversion of images with more than 8 bits per sample to uint8."""

import cv2
import numpy as np

MIN_FULL_RANGE = 1 << 14  # data of up to 14 bits spans less
CONVERSION_RULE = (
    "low and high are the extremes of the image after a 3x3 median filter. A uint16 image whose high - low "
    f"is 0 or at least {MIN_FULL_RANGE} keeps its high byte; any other is scaled from [low, high] to [0, 255]"
)


def convert_to_uint8(samples: np.ndarray) -> np.ndarray:
    """Apply `CONVERSION_RULE` to `samples` [H, W] or [H, W, 3]. Non-finite samples become 0."""
    if samples.dtype == np.uint8:
        return samples
    values = samples.astype(np.float32)
    is_finite = np.isfinite(values)
    values[~is_finite] = values.min(where=is_finite, initial=np.finfo(np.float32).max)
    filtered = cv2.medianBlur(values, 3)  # so that a sensor's dead pixels do not set the range
    low, high = float(filtered.min()), float(filtered.max())
    if samples.dtype.kind == "u" and samples.itemsize == 2 and not 0 < high - low < MIN_FULL_RANGE:
        return (samples >> 8).astype(np.uint8)
    if low == high:
        low, high = float(values.min()), float(values.max())
    return cv2.convertScaleAbs(values.clip(low, high) - low, alpha=255 / (high - low or 1))
