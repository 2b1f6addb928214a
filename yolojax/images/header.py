"""Image headers: the size, the orientation and the limit checks, without decoding pixels."""

import contextlib
import io
import os
import struct
import threading
import warnings
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import BinaryIO, NamedTuple

from PIL import ExifTags, Image, TiffImagePlugin

from yolojax.errors import UserError

IMAGE_SUFFIXES = frozenset(
    {".avif", ".bmp", ".gif", ".heic", ".heif", ".jfif", ".jpeg", ".jpg"}
    | {".pgm", ".png", ".ppm", ".tif", ".tiff", ".webp"}
)
MAX_PIXELS = 150_000_000
MAX_IMAGE_BYTES = 512 << 20

_FORMATS = ("JPEG", "PNG", "BMP", "PPM", "TIFF", "WEBP", "GIF", "AVIF")
_HEIC_SIGNATURES = (b"ftypheic", b"ftypheix", b"ftyphevc", b"ftyphevx", b"ftypmif1", b"ftypmsf1")
_WARNING_FILTER_LOCK = threading.Lock()


class ExifTransform(NamedTuple):
    """The operations, in order, that map stored pixels to the upright image."""

    transpose: bool
    flip_x: bool
    flip_y: bool


EXIF_TRANSFORMS = {  # by EXIF orientation
    1: ExifTransform(False, False, False),
    2: ExifTransform(False, True, False),
    3: ExifTransform(False, True, True),
    4: ExifTransform(False, False, True),
    5: ExifTransform(True, False, False),
    6: ExifTransform(True, True, False),
    7: ExifTransform(True, True, True),
    8: ExifTransform(True, False, True),
}


class ImageError(UserError):
    """An unreadable image. `cause` is the message without `path`."""

    def __init__(self, path: Path, cause: str) -> None:
        super().__init__(path, cause)
        self.path, self.cause = path, cause

    def __str__(self) -> str:
        return f"{self.path}: {self.cause}"


class MissingDecoderError(ImageError):
    """An image whose format needs an extra that is not installed."""


class ImageHeader(NamedTuple):
    """Image metadata that needs no decoding. The size is that after applying `orientation`."""

    width: int
    height: int
    orientation: int = 1  # a key of EXIF_TRANSFORMS
    format: str = ""  # Pillow's name for it
    needs_pillow: bool = False  # OpenCV cannot decode it, or would premultiply its alpha


def read_image_size(path: Path) -> tuple[int, int]:
    """Return the (width, height) of the upright image from its header."""
    return read_header(Path(path))[:2]


def read_header(path: Path, read_bytes: Callable[[], bytes] | None = None) -> ImageHeader:
    """Parse the header of the file at `path`, or of `read_bytes()` if it is set."""
    pixel_limit_message = f"the image exceeds the limit of {MAX_PIXELS:,} pixels. Downscale or tile it."
    with io.BytesIO(read_bytes()) if read_bytes else open_image_file(path) as file:
        try:
            header = _parse_header(file)
        except Image.DecompressionBombError:
            raise ImageError(path, pixel_limit_message) from None
        except ModuleNotFoundError:
            raise MissingDecoderError(
                path, 'HEIC images need an extra: pip install "yolojax[heic]"'
            ) from None
        except NotImplementedError as error:
            raise ImageError(path, str(error)) from None
        except OSError, ValueError, KeyError, SyntaxError, RuntimeError, struct.error:
            message = (
                f"the file is corrupt, or is not an image ({', '.join(_FORMATS)}, HEIC). Export it again."
            )
            raise ImageError(path, message) from None
    if header.width * header.height > MAX_PIXELS:
        raise ImageError(path, pixel_limit_message)
    return header


def open_with_pillow(file: BinaryIO, *, load: bool = False) -> Image.Image:
    """Open `file`, and decode it if `load`, without Pillow's warning about sizes within `MAX_PIXELS`."""
    image: Image.Image
    with _ignore_pillow_warnings():
        try:
            image = Image.open(file, formats=_FORMATS)
        except Image.UnidentifiedImageError:
            file.seek(4)
            if file.read(8) not in _HEIC_SIGNATURES:
                raise
            from pillow_heif import HeifImageFile

            file.seek(0)
            image = HeifImageFile(file)
    if load:
        is_large = image.width * image.height > (Image.MAX_IMAGE_PIXELS or MAX_PIXELS)
        with _ignore_pillow_warnings() if is_large else contextlib.nullcontext():  # the lock serialises
            image.load()
    return image


@contextlib.contextmanager
def _ignore_pillow_warnings() -> Iterator[None]:
    with _WARNING_FILTER_LOCK, warnings.catch_warnings():  # the filters are shared between threads
        warnings.filterwarnings("ignore", module="PIL")
        yield


def open_image_file(path: Path) -> BinaryIO:
    """Open `path` for reading. Raise an `ImageError` if that fails or it exceeds `MAX_IMAGE_BYTES`."""
    try:
        file = path.open("rb")
    except OSError as error:
        raise ImageError(path, f"the image cannot be opened ({error.strerror}). Check the path.") from None
    if (byte_count := os.fstat(file.fileno()).st_size) > MAX_IMAGE_BYTES:
        file.close()
        message = f"the file size of {byte_count:,} bytes exceeds the limit of {MAX_IMAGE_BYTES >> 20} MiB."
        raise ImageError(path, f"{message} Downscale or tile the image.")
    return file


def _parse_header(file: BinaryIO) -> ImageHeader:
    try:
        image = open_with_pillow(file)
    except Image.UnidentifiedImageError:
        return _parse_high_depth_tiff_header(file)
    if (
        isinstance(image, TiffImagePlugin.TiffImageFile)
        and len(image.getbands()) > 1
        and max(image.tag_v2.get(TiffImagePlugin.BITSPERSAMPLE, (1,))) > 8
    ):
        return _parse_high_depth_tiff_header(file)
    orientation = _parse_orientation(image)
    width, height = image.size[::-1] if EXIF_TRANSFORMS[orientation].transpose else image.size
    format = "JPEG" if image.format == "MPO" else image.format or ""
    return ImageHeader(width, height, orientation, format, format in ("TIFF", "GIF", "AVIF", "HEIF"))


def _parse_high_depth_tiff_header(file: BinaryIO) -> ImageHeader:
    """Read the tags of a TIFF whose samples Pillow rejects (float RGB) or truncates (16-bit RGB)."""
    file.seek(0)
    tags = TiffImagePlugin.ImageFileDirectory_v2(file.read(8))
    file.seek(tags.next)
    with _ignore_pillow_warnings():
        tags.load(file)
    if tags.get(TiffImagePlugin.COMPRESSION) == TiffImagePlugin.COMPRESSION_INFO_REV["zstd"]:
        raise NotImplementedError(
            "a ZSTD TIFF with over 8 bits per sample must have one channel of at most 32 bits. "
            "Save it with Deflate or LZW compression."
        )
    width, height = tags[TiffImagePlugin.IMAGEWIDTH], tags[TiffImagePlugin.IMAGELENGTH]
    is_transposed = tags.get(ExifTags.Base.Orientation) in (5, 6, 7, 8)
    return ImageHeader(*((height, width) if is_transposed else (width, height)), orientation=1, format="TIFF")


def _parse_orientation(image: Image.Image) -> int:
    """Return the EXIF orientation; 1 for TIFF, whose orientation Pillow and OpenCV apply themselves."""
    if "exif" not in image.info or image.format == "TIFF":
        return 1
    exif = Image.Exif()  # `image.getexif` would decode the pixels of a PNG
    try:
        exif.load(image.info["exif"])
        orientation = exif.get(ExifTags.Base.Orientation, 1)
    except OSError, SyntaxError, ValueError, struct.error:  # image viewers also ignore corrupt EXIF data
        return 1
    return orientation if orientation in EXIF_TRANSFORMS else 1
