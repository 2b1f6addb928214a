"""Unmodified public datasets, compared with their published counts."""

import tarfile

import numpy as np
import pytest
from pycocotools.coco import COCO

from tests.data.samples import write_files
from yolojax.data import open_dataset
from yolojax.errors import UserError

EXPECTED_COUNTS = {  # (images, boxes) by split, and boxes by class
    "bccd": (
        {"train": (205, 2805), "val": (87, 1138), "test": (72, 945)},
        {"RBC": 4155, "WBC": 372, "Platelets": 361},
    ),
    "raccoon": ({"train": (135, 147), "val": (25, 26), "test": (40, 44)}, {"raccoon": 217}),
    "cones_yolo": ({"train": (142, 337), "val": (124, 300), "test": (63, 135)}, {"cone": 493, "cube": 279}),
    "mushrooms_yolo": ({"train": (41, 67), "val": (5, 14), "test": (5, 9)}, {"CoW": 24, "chanterelle": 66}),
    "apples_coco": (
        {"train": (413, 699), "val": (40, 59), "test": (20, 28)},
        {"fresh_apple": 447, "rotten_apple": 339},
    ),
    "voc2012_100": ({"train": (100, 273)}, {}),
    "coco_val2017": ({"val": (80, 815)}, {}),
}


def count_images_and_boxes(dataset):
    return {
        split: (len(records), sum(len(record.boxes) for record in records))
        for split, records in dataset.items()
    }


def concatenate_field(dataset, field):
    return np.concatenate([getattr(record, field) for records in dataset.values() for record in records])


@pytest.mark.parametrize("name", EXPECTED_COUNTS)
def test_counts_match_published_values(shared, name):
    dataset = open_dataset(shared / "data" / name)
    by_split, by_class = EXPECTED_COUNTS[name]
    assert count_images_and_boxes(dataset) == by_split
    assert dataset.unsplit == (name == "voc2012_100")
    if by_class:
        assert (
            dict(zip(dataset.classes, np.bincount(concatenate_field(dataset, "labels")), strict=True))
            == by_class
        )


def test_swapped_splits_are_rejected_with_valid_replacement_lines(shared, tmp_path):
    with pytest.raises(UserError, match="would train on its test images") as error:
        open_dataset(shared / "data/license_plates_yolo")
    lines = [line.strip() for line in str(error.value).splitlines()[1:]]
    write_files(tmp_path, {"data.yaml": "\n".join([*lines, "names: [license-plate, vehicle]"])})
    assert count_images_and_boxes(open_dataset(tmp_path)) == {
        "train": (245, 793),
        "val": (70, 218),
        "test": (35, 112),
    }


@pytest.mark.parametrize(
    "label_path", ["coco_format_v1", "coco_format_v2/instances_v2.json", "yolo_format/obj.data"]
)
def test_converted_labels_match_voc_up_to_one_based_offset(shared, label_path):
    directory = shared / "data/voc2012_100"
    voc, converted = (
        open_dataset(directory / "gts" / name, images=directory / "images")
        for name in ("pascalvoc_format", label_path)
    )
    assert concatenate_field(voc, "difficult").sum() == 38
    for voc_record, converted_record in zip(voc["train"], converted["train"], strict=True):
        assert (voc_record.path, voc_record.width, voc_record.height) == (
            converted_record.path,
            converted_record.width,
            converted_record.height,
        )
        expected = zip(
            np.take(voc.classes, voc_record.labels),
            np.add(voc_record.boxes, [1, 1, 0, 0]).tolist(),
            strict=True,
        )
        actual = zip(
            np.take(converted.classes, converted_record.labels),
            converted_record.boxes.round(2).tolist(),
            strict=True,
        )
        assert sorted(actual) == sorted(expected)


def test_coco_records_match_pycocotools(shared):
    file = shared / "data/coco_val2017/annotations/instances_val2017.json"
    dataset, reference = open_dataset(file), COCO(file)
    assert dataset.category_ids == tuple(sorted(reference.cats))
    assert concatenate_field(dataset, "crowd").sum() == 11
    for record in dataset["val"]:
        objects = reference.imgToAnns[record.image_id]
        assert record.path.name == reference.imgs[record.image_id]["file_name"]
        assert [dataset.category_ids[label] for label in record.labels] == [
            coco_object["category_id"] for coco_object in objects
        ]
        assert record.area.tolist() == [coco_object["area"] for coco_object in objects]
        np.testing.assert_allclose(
            record.boxes[:, 2:] - record.boxes[:, :2],
            [coco_object["bbox"][2:] for coco_object in objects],
            atol=0.02,
        )


def test_voc2012_annotations_open_without_images(shared, tmp_path):
    with tarfile.open(shared / "data/voc2012_annotations/VOCdevkit.tar.gz") as tar:
        write_files(
            tmp_path, {member.name: tar.extractfile(member).read() for member in tar if member.isfile()}
        )
    dataset = open_dataset(tmp_path)
    assert count_images_and_boxes(dataset) == {"train": (9969, 26599)}
    assert (concatenate_field(dataset, "difficult").sum(), len(dataset.classes)) == (3410, 20)
