import hashlib
import io
import pickle
import re
import sys
import tarfile
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import tensorflow_datasets as tfds
from tensorflow_datasets.core.utils import tqdm_utils

from tests.data.loopback import serve_directory
from tests.data.samples import encode_random_image
from tests.data.voc_archives import write_voc_archives
from yolojax.data import for_training, open_dataset
from yolojax.data.formats import tfds_voc
from yolojax.data.formats.tfds_preparation import prepare_builders
from yolojax.errors import UserError
from yolojax.images import read_image


@pytest.fixture
def archive_directory(shared, tmp_path, monkeypatch):
    for name, value in (
        write_voc_archives(shared, tmp_path / "archives") | {"YOLOJAX_CACHE": str(tmp_path / "cache")}
    ).items():
        monkeypatch.setenv(name, value)
    return tmp_path / "archives"


def get_split_sizes(dataset):
    return {split: len(records) for split, records in dataset.items()}


def test_tfds_records_match_voc_directory_reader(shared, archive_directory, capsys):
    dataset, directory_dataset = open_dataset("tfds:voc/2007+2012"), open_dataset(shared / "data/voc2012_100")
    assert get_split_sizes(for_training(dataset, hold_out=0)) == {"train": 80, "test": 20}
    assert dataset.classes == directory_dataset.classes
    records = sorted((*dataset["train"], *dataset["test"]), key=lambda record: record.path.name)
    for actual, expected in zip(records, directory_dataset["train"], strict=True):
        assert (actual.path.name, actual.width, actual.height) == (
            expected.path.name,
            expected.width,
            expected.height,
        )
        for field in ("boxes", "labels", "difficult"):
            np.testing.assert_array_equal(getattr(actual, field), getattr(expected, field))
    with ThreadPoolExecutor(8) as pool:
        images = pool.map(lambda record: record.read_bytes(), pickle.loads(pickle.dumps(records)))
        assert list(images) == [record.path.read_bytes() for record in directory_dataset["train"]]
    assert "tensorflow" not in sys.modules
    assert not capsys.readouterr().out

    for archive in archive_directory.glob("*.tar"):
        archive.unlink()  # a prepared dataset does not need its archives
    assert get_split_sizes(open_dataset("tfds:voc/2007")) == {"train": 25, "val": 15, "test": 20}


def test_voc_2012_downloads_one_archive_and_retries_after_truncation(
    archive_directory, tmp_path, monkeypatch
):
    monkeypatch.delenv("YOLOJAX_VOC_ARCHIVES")
    with serve_directory(archive_directory) as (base_url, requested_paths):
        monkeypatch.setenv("YOLOJAX_VOC_MIRRORS", f"{base_url}/truncated")
        with pytest.raises(UserError, match="YOLOJAX_VOC_ARCHIVES") as error:
            open_dataset("tfds:voc/2012")
        assert str(tmp_path / "cache/voc/VOCtrainval_11-May-2012.tar") in str(error.value)
        assert not list((tmp_path / "cache").rglob("*.tar"))
        monkeypatch.setenv("YOLOJAX_VOC_MIRRORS", f"{base_url}/truncated {base_url}")
        assert get_split_sizes(open_dataset("tfds:voc/2012")) == {"train": 25, "val": 15}
    assert {path.rpartition("/")[2] for path in requested_paths} == {"VOCtrainval_11-May-2012.tar"}


def test_archive_members_are_not_extracted(archive_directory, tmp_path):
    archive = archive_directory / "VOCtrainval_11-May-2012.tar"
    with tarfile.open(archive, "a") as tar:
        tar.addfile(tarfile.TarInfo(str(tmp_path / "escaped")))
        tar.addfile(tarfile.TarInfo("../escaped"))
    with pytest.raises(UserError, match="checksum"):
        open_dataset("tfds:voc/2012")
    (archive_directory / "SHA256SUMS").write_text(
        f"{hashlib.sha256(archive.read_bytes()).hexdigest()} *{archive.name}"
    )
    assert get_split_sizes(open_dataset("tfds:voc/2012")) == {"train": 25, "val": 15}
    assert not list(tmp_path.rglob("escaped"))


def test_preparation_shows_one_progress_bar_on_terminal(archive_directory, capsys, caplog, monkeypatch):
    monkeypatch.setattr(sys.stderr, "isatty", lambda: True)
    open_dataset("tfds:voc/2007+2012")
    stdout, stderr = capsys.readouterr()
    assert (stdout, stderr.count("\n"), caplog.messages) == ("", 1, [])
    updates = [
        re.fullmatch(r"Preparing tfds:voc/2007\+2012: .*\| (\d+)/100 \[.*", line)
        for line in stderr.strip().split("\r")
    ]
    assert all(updates)
    image_counts = [int(update[1]) for update in updates]
    assert (image_counts[0], image_counts[-1]) == (0, 100)
    assert image_counts == sorted(image_counts)


def test_preparation_logs_one_line_without_terminal(archive_directory, capfd, caplog):
    for name in ("voc/2012", "voc/2012", "voc/2007+2012"):
        open_dataset(f"tfds:{name}")
    assert capfd.readouterr() == ("", "")
    assert caplog.messages == [
        "Preparing tfds:voc/2012 (40 images).",
        "Preparing tfds:voc/2007+2012 (60 images).",
    ]


@pytest.mark.parametrize("is_enabled", [True, False])
def test_failed_preparation_restores_tfds_progress_setting(archive_directory, monkeypatch, is_enabled):
    monkeypatch.setattr(tqdm_utils, "_active", is_enabled)
    monkeypatch.setattr(tfds_voc, "CLASSES", ("cat",))
    stdout = sys.stdout
    with pytest.raises(UserError, match="not a VOC class"):
        open_dataset("tfds:voc/2012")
    assert (tqdm_utils._active, sys.stdout) == (is_enabled, stdout)


def test_builder_reloads_dataset_prepared_after_its_construction(archive_directory):
    builder = tfds_voc.create_builder("2012")
    open_dataset("tfds:voc/2012")
    prepare_builders("voc/2012", [builder], 40)
    assert len(builder.as_data_source("val")) == 15


class TinyNoise(tfds.core.GeneratorBasedBuilder):
    VERSION = tfds.core.Version("1.0.0")

    def _info(self):
        features = {"image": tfds.features.Image(), "label": tfds.features.ClassLabel(names=["even", "odd"])}
        return tfds.core.DatasetInfo(builder=self, features=tfds.features.FeaturesDict(features))

    def _split_generators(self, dl_manager):
        return {
            "train": self._generate_examples([0, 1, 0]),
            "validation": self._generate_examples([1]),
            "test": self._generate_examples([-1]),
        }

    def _generate_examples(self, labels):
        for key, label in enumerate(labels):
            yield key, {"image": io.BytesIO(encode_random_image(key, size=(20 + label, 10))), "label": label}


def test_classification_dataset_has_one_full_image_box_per_record(tmp_path, monkeypatch):
    monkeypatch.setenv("TFDS_DATA_DIR", str(tmp_path))
    with pytest.raises(UserError, match="does not support detection"):
        open_dataset("tfds:tiny_noise")
    dataset = open_dataset("tfds:tiny_noise", classification=True)
    assert (dataset.classes, get_split_sizes(dataset)) == (("even", "odd"), {"train": 3, "val": 1})
    for record in dataset["train"]:
        width = 20 + record.labels[0]
        assert (record.boxes.tolist(), read_image(record).shape) == ([[0, 0, width, 10]], (10, width, 3))


def test_namespaced_dataset_name_is_rejected():
    with pytest.raises(UserError, match="not of the form"):
        open_dataset("tfds:some:thing", classification=True)
