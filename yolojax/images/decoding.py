"""Decoding to upright uint8 RGB: by OpenCV, which is faster, or by Pillow where only that is correct."""

import io
from pathlib import Path

import cv2
import numpy as np
from PIL import Image

from yolojax.images.bit_depth import convert_to_uint8
from yolojax.images.header import (
    EXIF_TRANSFORMS,
    ImageError,
    ImageHeader,
    open_image_file,
    open_with_pillow,
    read_header,
)
from yolojax.structs import Record

_REDUCTION_FLAGS = {
    1: 0,
    2: cv2.IMREAD_REDUCED_GRAYSCALE_2,  # despite their names, these flags encode only the scale
    4: cv2.IMREAD_REDUCED_GRAYSCALE_4,
    8: cv2.IMREAD_REDUCED_GRAYSCALE_8,
}


def select_reduction(max_reduction: float) -> int:
    """Return the largest valid `reduce` that is at most `max_reduction`, or 1."""
    return max(factor for factor in _REDUCTION_FLAGS if factor <= max(max_reduction, 1))


def read_image(source: Path | Record, *, reduce: int = 1) -> np.ndarray:
    """Decode `source` to upright uint8 RGB [H, W, 3]. Other bit depths are converted; alpha is dropped.

    `reduce` (1, 2, 4 or 8) downscales a JPEG by that factor during decoding, which is faster. Other formats
    ignore it, so read the size from the result.
    """
    source = source if isinstance(source, Record) else Path(source)
    path = source.path if isinstance(source, Record) else source
    return decode_image(read_encoded_image(source), path, reduce=reduce)


def read_encoded_image(source: Path | Record) -> bytes:
    """Return the file contents of `source`, without decoding."""
    if isinstance(source, Record):
        return source.read_bytes() if source.read_bytes else read_encoded_image(source.path)
    with open_image_file(source) as file:
        return file.read()


def decode_image(
    data: bytes, path: Path, *, reduce: int = 1, header: ImageHeader | None = None
) -> np.ndarray:
    """Decode `data` as `read_image` does. `path` is for error messages; `header` is parsed if None."""
    if reduce not in _REDUCTION_FLAGS:
        raise ValueError(f"`reduce` must be 1, 2, 4 or 8, got {reduce}")
    header = header or read_header(path, lambda: data)
    try:
        samples = (
            _decode_with_pillow(data) if header.needs_pillow else _decode_with_opencv(data, header, reduce)
        )
    except cv2.error, OSError, ValueError, EOFError, SyntaxError, RuntimeError:
        raise ImageError(path, "the image is truncated or corrupt. Copy or export it again.") from None
    image = convert_to_uint8(samples)
    image = cv2.cvtColor(image, cv2.COLOR_GRAY2RGB) if image.ndim == 2 else image
    return _apply_exif_orientation(image, header.orientation)


def _decode_with_opencv(data: bytes, header: ImageHeader, reduce: int) -> np.ndarray:
    is_tiff = header.format == "TIFF"  # OpenCV cannot convert the channels of a floating-point image
    flags = cv2.IMREAD_ANYCOLOR if is_tiff else cv2.IMREAD_COLOR_RGB
    flags |= _REDUCTION_FLAGS[reduce] if header.format == "JPEG" else cv2.IMREAD_ANYDEPTH
    samples = cv2.imdecode(np.frombuffer(data, np.uint8), flags | cv2.IMREAD_IGNORE_ORIENTATION)
    if samples is None:
        raise ValueError("OpenCV returned no image")
    return np.ascontiguousarray(samples[..., 2::-1]) if is_tiff and samples.ndim == 3 else samples


def _decode_with_pillow(data: bytes) -> np.ndarray:
    return get_pillow_samples(open_with_pillow(io.BytesIO(data), load=True))


def get_pillow_samples(image: Image.Image) -> np.ndarray:
    """Return uint8 RGB [H, W, 3], or [H, W] in the image's own type if that has more than 8 bits."""
    is_high_depth = image.mode.startswith(("I", "F"))
    return np.array(image if is_high_depth or image.mode == "RGB" else image.convert("RGB"))


def _apply_exif_orientation(image: np.ndarray, orientation: int) -> np.ndarray:
    transform = EXIF_TRANSFORMS[orientation]
    if transform.transpose:
        image = cv2.transpose(image)
    if transform.flip_x:
        image = cv2.flip(image, 1)
    return cv2.flip(image, 0) if transform.flip_y else image
