"""Conversion of an image in memory, of any common type, to the pixels that its file would give."""

import io
from pathlib import Path
from typing import Any

import numpy as np
from PIL import ExifTags, Image, ImageOps

from yolojax.errors import UserError
from yolojax.images.bit_depth import convert_to_uint8
from yolojax.images.decoding import decode_image, get_pillow_samples


def is_single_image(value: Any) -> bool:
    """Return whether `value` is one image in memory, as opposed to a batch or a collection."""
    if hasattr(value, "__array__"):  # NumPy also holds collections, such as arrays of paths
        return np.ndim(value) != 4 and getattr(getattr(value, "dtype", None), "kind", "u") not in "OU"
    return isinstance(value, bytes | bytearray | memoryview | io.IOBase | Image.Image)


def convert_to_rgb(image: Any) -> np.ndarray:
    """Return uint8 RGB [H, W, 3] for encoded bytes, a binary file, a PIL image, or a NumPy or JAX array."""
    image = image.read() if isinstance(image, io.IOBase) else image
    if isinstance(image, bytes | bytearray | memoryview):
        return decode_image(bytes(image), Path("<bytes>"))
    if isinstance(image, Image.Image):
        try:
            is_upright = image.getexif().get(ExifTags.Base.Orientation, 1) == 1  # which saves a copy
            image = convert_to_uint8(
                get_pillow_samples(image if is_upright else ImageOps.exif_transpose(image))
            )
        except OSError as error:
            raise UserError(f"the PIL image cannot be decoded ({error})") from None
    array = np.asarray(image)
    has_image_shape = array.size and array.ndim >= 2 and array.shape[2:] in ((), (1,), (3,), (4,))
    if array.dtype not in (np.uint8, np.uint16) or not has_image_shape:
        raise UserError(
            "an image must be a path, encoded bytes, a PIL image or a uint8 RGB array [H, W, 3], "
            f"got {array.dtype} {array.shape}"
        )
    array = np.atleast_3d(array)
    return convert_to_uint8(array.repeat(3, -1) if array.shape[-1] == 1 else array[..., :3])
