import os

import pytest

from tests.data.samples import YOLO_ROW, encode_random_image, write_files, write_yolo_dataset
from tests.data.voc_archives import write_voc_archives
from yolojax.data import fingerprint, inspect_images, open_dataset


@pytest.fixture(autouse=True)
def _cache_new_files(tmp_path, monkeypatch):
    monkeypatch.setenv("YOLOJAX_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr("yolojax.data.validation.verified_cache.MIN_AGE_NANOSECONDS", 0)


def forbid_reading(monkeypatch):
    for name in ("assembly.read_header", "inspection.read_encoded_image"):
        monkeypatch.setattr(f"yolojax.data.validation.{name}", None)


def test_verified_images_are_not_read_again_but_labels_are(tmp_path, monkeypatch):
    root = write_yolo_dataset(tmp_path / "data", YOLO_ROW)
    [expected] = inspect_images(open_dataset(root))["train"]
    forbid_reading(monkeypatch)
    [record] = inspect_images(open_dataset(write_files(root, {"labels/a.txt": f"1{YOLO_ROW[1:]}"})))["train"]
    assert (record.digest, record.thumbnail, record.width) == (expected.digest, expected.thumbnail, 80)
    assert record.labels.tolist() == [1]


def test_image_that_is_replaced_with_its_old_timestamp_is_read_again(tmp_path):
    image = write_yolo_dataset(tmp_path / "data", YOLO_ROW) / "images/a.jpg"
    inspect_images(open_dataset(tmp_path / "data"))
    status = image.stat()
    image.write_bytes(encode_random_image(size=(20, 20)).ljust(status.st_size, b"\0"))
    os.utime(image, ns=(status.st_atime_ns, status.st_mtime_ns))
    assert open_dataset(tmp_path / "data")["train"][0].width == 20


def test_corrupt_cache_is_ignored(tmp_path):
    root = write_yolo_dataset(tmp_path / "data", YOLO_ROW)
    expected = fingerprint(inspect_images(open_dataset(root)))
    (file,) = (tmp_path / "cache/verified").iterdir()
    file.write_bytes(file.read_bytes()[:50])
    assert fingerprint(inspect_images(open_dataset(root))) == expected


def test_tfds_records_are_not_read_again(tmp_path, shared, monkeypatch):
    for name, value in write_voc_archives(shared, tmp_path / "archives").items():
        monkeypatch.setenv(name, value)
    expected = fingerprint(inspect_images(open_dataset("tfds:voc/2012")))
    forbid_reading(monkeypatch)
    monkeypatch.setattr("yolojax.data.formats.tfds._read_examples", None)
    assert fingerprint(inspect_images(open_dataset("tfds:voc/2012"))) == expected
