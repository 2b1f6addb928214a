import io
import pickle
import sys

import cv2
import numpy as np
import pillow_heif
import pytest
from PIL import Image, ImageOps

from tests.data.samples import build_voc_xml, encode_random_image, write_files, write_voc_dataset
from yolojax import check_dataset, images
from yolojax.data import open_dataset
from yolojax.errors import UserError
from yolojax.images import read_image, read_image_size


@pytest.mark.parametrize("format", ["JPEG", "PNG", "WEBP", "TIFF", "AVIF"])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_exif_orientation_matches_pillow(tmp_path, format, orientation):
    path = (
        write_files(tmp_path, {"图 é": encode_random_image(orientation=orientation, format=format)}) / "图 é"
    )
    expected = np.asarray(ImageOps.exif_transpose(Image.open(io.BytesIO(path.read_bytes()))))
    np.testing.assert_allclose(read_image(path), expected, atol=3)
    assert read_image_size(path) == expected.shape[1::-1]


def test_record_and_path_decode_identically(tmp_path):
    [record] = open_dataset(
        write_voc_dataset(tmp_path, build_voc_xml(), encode_random_image(size=(40, 80), orientation=6))
    )["train"]
    assert read_image(record).shape == (record.height, record.width, 3) == (40, 80, 3)
    np.testing.assert_array_equal(read_image(record), read_image(tmp_path / "a.jpg"))


@pytest.mark.parametrize(
    ("mode", "color", "suffix", "expected_rgb"),
    [
        ("L", 90, "jpg", (90, 90, 90)),
        ("LA", (90, 255), "png", (90, 90, 90)),
        ("RGBA", (200, 100, 50, 255), "png", (200, 100, 50)),
        ("I;16", 90 << 8, "png", (90, 90, 90)),
        ("P", (200, 100, 50), "png", (200, 100, 50)),
        ("CMYK", (55, 155, 205, 0), "jpg", (200, 100, 50)),
        ("RGB", (200, 100, 50), "bmp", (200, 100, 50)),
        ("RGB", (200, 100, 50), "ppm", (200, 100, 50)),
        ("RGB", (200, 100, 50), "tif", (200, 100, 50)),
        ("RGBA", (200, 100, 50, 128), "tif", (200, 100, 50)),
        ("1", 1, "tif", (255, 255, 255)),
        ("RGB", (200, 100, 50), "gif", (200, 100, 50)),
        ("RGB", (200, 100, 50), "avif", (200, 100, 50)),
    ],
)
def test_every_mode_is_converted_to_rgb(tmp_path, mode, color, suffix, expected_rgb):
    Image.new(mode, (6, 4), color).save(tmp_path / f"a.{suffix}")
    image = read_image(tmp_path / f"a.{suffix}")
    assert (image.dtype, image.shape) == (np.uint8, (4, 6, 3))
    np.testing.assert_allclose(image[2, 2], expected_rgb, atol=2)


@pytest.mark.parametrize("reduce", [2, 4, 8])
def test_reduce_downscales_only_jpeg(tmp_path, reduce):
    write_files(
        tmp_path,
        {"rotated.jpg": encode_random_image(orientation=6), "a.png": encode_random_image(format="PNG")},
    )
    Image.new("RGB", (64, 32), (200, 100, 50)).save(tmp_path / "uniform.jpg")
    assert read_image(tmp_path / "rotated.jpg", reduce=reduce).shape == (80 // reduce, 40 // reduce, 3)
    assert read_image(tmp_path / "a.png", reduce=reduce).shape == (40, 80, 3)
    np.testing.assert_allclose(
        read_image(tmp_path / "uniform.jpg", reduce=reduce)[0, 0], (200, 100, 50), atol=2
    )


@pytest.mark.parametrize("format", ["JPEG", "PNG", "WEBP", "TIFF", "GIF", "AVIF"])
@pytest.mark.parametrize("kept_fraction", [0, 0.02, 0.7, 0.97])
@pytest.mark.parametrize("reduce", [1, 8])
def test_truncated_file_error_names_path(tmp_path, format, kept_fraction, reduce):
    data = encode_random_image(format=format)
    write_files(tmp_path, {"truncated.jpg": data[: int(kept_fraction * len(data))]})
    with pytest.raises(UserError, match=r"truncated\.jpg: .*corrupt") as error:
        read_image(tmp_path / "truncated.jpg", reduce=reduce)
    assert str(pickle.loads(pickle.dumps(error.value))) == str(error.value)  # as from a worker process


def test_missing_file_error_names_path(tmp_path):
    with pytest.raises(UserError, match=r"missing\.jpg: .*cannot be opened"):
        read_image(tmp_path / "missing.jpg")


@pytest.mark.parametrize("side", [12_500, 60_000])
def test_pixel_limit_is_enforced_before_decoding(tmp_path, monkeypatch, side):
    monkeypatch.delattr(cv2, "imdecode")
    write_files(tmp_path, {"huge.ppm": f"P6 {side} {side} 255 ".encode()})
    with pytest.raises(UserError, match="limit of 150,000,000 pixels"):
        read_image(tmp_path / "huge.ppm")


def test_file_size_limit_is_enforced(tmp_path):
    with (tmp_path / "huge.jpg").open("wb") as file:
        file.truncate(images.MAX_IMAGE_BYTES + 1)
    with pytest.raises(UserError, match="limit of 512 MiB"):
        read_image(tmp_path / "huge.jpg")


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("suffix", ["png", "tif"])
def test_large_image_within_the_limit_causes_no_warning(tmp_path, monkeypatch, suffix):
    Image.new("RGB", (60, 30)).save(tmp_path / f"a.{suffix}")
    monkeypatch.setattr(Image, "MAX_IMAGE_PIXELS", 1000)
    assert read_image(tmp_path / f"a.{suffix}").shape == (30, 60, 3)


RAMP = np.tile(np.linspace(0, 1, 256), (8, 1))


@pytest.mark.parametrize(
    ("low", "high", "dtype", "suffix"),
    [
        (0, 1023, "uint16", "png"),
        (0, 4095, "uint16", "png"),
        (0, 16383, "uint16", "tif"),
        (7800, 8400, "uint16", "pnm"),
        (29000, 31000, "uint16", "tif"),  # centikelvins
        (-1000, 3000, "int16", "tif"),
        (0, 1, "float32", "tif"),
        (-20, 45, "float64", "tif"),
    ],
)
@pytest.mark.parametrize("channel_count", [1, 3])
def test_high_bit_depth_keeps_its_contrast(tmp_path, low, high, dtype, suffix, channel_count):
    ramp = np.dstack([RAMP, RAMP / 2, RAMP / 4][:channel_count])
    cv2.imwrite(tmp_path / f"a.{suffix}", (low + (high - low) * ramp[..., ::-1]).astype(dtype))
    expected = np.broadcast_to(255 * ramp, (8, 256, 3))
    np.testing.assert_allclose(read_image(tmp_path / f"a.{suffix}"), expected, atol=1.1)


def test_full_range_16_bit_image_keeps_its_high_byte(tmp_path):
    samples = (5000 + 50000 * RAMP).astype(np.uint16)
    cv2.imwrite(tmp_path / "a.png", samples)
    np.testing.assert_array_equal(read_image(tmp_path / "a.png")[..., 0], samples >> 8)


@pytest.mark.parametrize(("dtype", "outlier"), [("uint16", 65535), ("uint16", 0), ("float32", np.nan)])
def test_dead_pixel_does_not_change_the_contrast(tmp_path, dtype, outlier):
    samples = (7800 + 600 * RAMP).astype(dtype)
    samples[4, 100] = outlier
    Image.fromarray(samples).save(tmp_path / "a.tif", compression="zstd")
    np.testing.assert_allclose(read_image(tmp_path / "a.tif")[0, :, 0], 255 * RAMP[0], atol=1.1)


def test_heic_is_decoded_or_stops_training_with_the_name_of_the_extra(tmp_path, monkeypatch):
    write_files(tmp_path, {"data/a.xml": build_voc_xml(), "data/b.xml": build_voc_xml(), "data/b.jpg": ...})
    pillow_heif.from_pillow(Image.new("RGB", (80, 40), (200, 100, 50))).save(tmp_path / "data/a.HEIC")
    image = read_image(open_dataset(tmp_path / "data")["train"][0])
    np.testing.assert_allclose(image, np.broadcast_to((200, 100, 50), (40, 80, 3)), atol=4)
    monkeypatch.setitem(sys.modules, "pillow_heif", None)
    [problem] = check_dataset(tmp_path / "data").fatal_problems
    assert "yolojax[heic]" in problem.message
