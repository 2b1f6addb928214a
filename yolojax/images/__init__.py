"""Image decoding, shared by training, evaluation and prediction."""

from yolojax.images.decoding import decode_image, read_encoded_image, read_image, select_reduction
from yolojax.images.header import (
    EXIF_TRANSFORMS,
    IMAGE_SUFFIXES,
    MAX_IMAGE_BYTES,
    ImageError,
    ImageHeader,
    MissingDecoderError,
    read_header,
    read_image_size,
)

__all__ = [
    "EXIF_TRANSFORMS",
    "IMAGE_SUFFIXES",
    "MAX_IMAGE_BYTES",
    "ImageError",
    "ImageHeader",
    "MissingDecoderError",
    "decode_image",
    "read_encoded_image",
    "read_header",
    "read_image",
    "read_image_size",
    "select_reduction",
]
