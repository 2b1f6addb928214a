"""A TFDS builder for PASCAL VOC that does not need TensorFlow.

TFDS's `voc` builder needs TensorFlow and the unlabelled 2012 test archive, and stores rounded normalised
coordinates. This builder stores the same pixel coordinates as `read_voc`, and does not extract the archives.
"""

import hashlib
import io
from collections.abc import Iterator
from typing import Any, ClassVar

import numpy as np
import tensorflow_datasets as tfds

from yolojax.data.formats.voc import parse_annotation
from yolojax.data.formats.voc_archives import Archive, ArchiveReader, get_archives, open_archive
from yolojax.runtime.cache import get_cache_directory

CLASSES = (
    *("aeroplane", "bicycle", "bird", "boat", "bottle", "bus", "car", "cat", "chair", "cow", "diningtable"),
    *("dog", "horse", "motorbike", "person", "pottedplant", "sheep", "sofa", "train", "tvmonitor"),
)
_CORNER_FIELDS = ("x0", "y0", "x1", "y1")


def create_builder(year: str) -> VocBoxes:
    """Return the builder for `year`, whose cache directory is keyed by the checksums of its archives."""
    checksums = "".join(archive.sha256 for archive in get_archives([year]))
    directory = get_cache_directory("tfds") / hashlib.sha256(checksums.encode()).hexdigest()[:12]
    return VocBoxes(config=year, data_dir=directory, file_format="array_record")


class VocBoxes(tfds.core.GeneratorBasedBuilder):
    """The images and boxes of VOC 2007 or 2012, from archives that `fetch_archives` has verified.

    The class name and `VERSION` are part of the cache path: changing either invalidates prepared datasets.
    """

    VERSION = tfds.core.Version("1.0.0")
    BUILDER_CONFIGS: ClassVar = [tfds.core.BuilderConfig(name=year) for year in ("2007", "2012")]

    def _info(self) -> tfds.core.DatasetInfo:
        object_features = dict.fromkeys(_CORNER_FIELDS, np.float32) | {
            "label": tfds.features.ClassLabel(names=CLASSES),
            "is_difficult": np.bool_,
        }
        features = {
            "image": tfds.features.Image(),
            "image/filename": tfds.features.Text(),
            "width": np.float32,
            "height": np.float32,
            "objects": tfds.features.Sequence(object_features),
        }
        return tfds.core.DatasetInfo(builder=self, features=tfds.features.FeaturesDict(features))

    def _split_generators(self, dl_manager: tfds.download.DownloadManager) -> dict[str, Iterator[Any]]:
        archives = get_archives([self.builder_config.name])
        return {
            split: self._generate_examples(archive, split) for archive in archives for split in archive.splits
        }

    def _generate_examples(self, archive: Archive, split: str) -> Iterator[tuple[str, dict[str, Any]]]:
        with open_archive(archive) as reader:
            for image_id in reader.read_image_ids(split):
                yield image_id, _read_example(reader, image_id)


def _read_example(reader: ArchiveReader, image_id: str) -> dict[str, Any]:
    xml_name = f"Annotations/{image_id}.xml"
    xml_path = reader.archive.path / xml_name

    def get_label(name: str) -> int:
        if name not in CLASSES:
            raise ValueError(f"{name!r} is not a VOC class. Pass the extracted directory.")
        return CLASSES.index(name)

    annotation = parse_annotation(reader.read_member(xml_name), xml_path, get_label)
    width, height = annotation.declared_size or (0, 0)
    return {
        "image": io.BytesIO(reader.read_member(f"JPEGImages/{image_id}.jpg")),
        "image/filename": f"{image_id}.jpg",
        "width": width,
        "height": height,
        "objects": [
            {field: getattr(box, field) for field in (*_CORNER_FIELDS, "label")}
            | {"is_difficult": box.difficult}
            for box in annotation.boxes
        ],
    }
