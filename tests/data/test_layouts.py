"""Directory layouts of labelling tools, and path resolution in moved datasets."""

import json

import pytest

from tests.data.samples import (
    BOX,
    YOLO_ROW,
    build_coco_json,
    build_voc_object,
    build_voc_xml,
    get_relative_paths,
    write_files,
)
from yolojax.data import open_dataset
from yolojax.errors import UserError


def build_pairs(image_directory, label_directory, stems, suffix="xml"):
    label = build_voc_xml() if suffix == "xml" else YOLO_ROW
    return {f"{image_directory}/{stem}.jpg": ... for stem in stems} | {
        f"{label_directory}/{stem}.{suffix}": label for stem in stems
    }


def build_voc_layout(stems="abc", root=".", **lists):
    files = {f"{root}/ImageSets/Main/{name}.txt": "\r\n".join(ids) for name, ids in lists.items()}
    return build_pairs(f"{root}/JPEGImages", f"{root}/Annotations", stems) | files


def build_description(text):
    return {"data.yaml": f"{text}\nnames: [cat]"}


ROBOFLOW = build_pairs("train/images", "train/labels", "ab", "txt") | build_pairs(
    "valid/images", "valid/labels", "c", "txt"
)
ULTRALYTICS = build_pairs("images/train", "labels/train", "ab", "txt") | build_pairs(
    "images/val", "labels/val", "c", "txt"
)
TEST_SPLIT = build_pairs("test/images", "test/labels", "d", "txt")
FLAT_DIRECTORY = build_pairs("obj", "obj", "abc", "txt")
EXPECTED_SPLITS = {"train": "ab", "val": "c"}

LAYOUTS = {
    "voc lists": (build_voc_layout(train="ab", val="c", trainval="abc", train_val="a"), EXPECTED_SPLITS),
    "voc trainval only": (build_voc_layout(trainval="ab", test="c"), {"train": "ab", "test": "c"}),
    "voc trainval and val": (build_voc_layout(trainval="abc", val="c"), EXPECTED_SPLITS),
    "voc trainval and train": (build_voc_layout(trainval="abc", train="ab"), EXPECTED_SPLITS),
    "voc empty lists": (build_voc_layout(train="", val="", trainval="abc"), {"train": "abc"}),
    "voc test list only": (build_voc_layout(test="c"), {"train": "ab", "test": "c"}),
    "voc unlisted images": (build_voc_layout("abcd", train="ab", val="c"), EXPECTED_SPLITS),
    "voc overlapping lists": (build_voc_layout(train="abc", val="c"), EXPECTED_SPLITS),
    "voc lists of paths": (
        build_voc_layout(train=["D:\\x\\a.jpg", "b  1"], val=["JPEGImages/c.jpg Annotations/c.xml"]),
        EXPECTED_SPLITS,
    ),
    "voc years": (
        build_voc_layout("ac", "VOCdevkit/VOC2007", train="a", test="c")
        | build_voc_layout("ab", "VOCdevkit/VOC2012", train="ab"),
        {"train": "aab", "test": "c"},
    ),
    "voc unpublished test labels": (
        build_voc_layout("ab", train="ab", test="z") | {"JPEGImages/z.jpg": ...},
        {"train": "ab"},
    ),
    "voc masks": (build_voc_layout() | {"SegmentationClass/a.png": ...}, {"train": "abc"}),
    "voc labels in image directories": (
        build_pairs("train", "train", "ab") | build_pairs("valid", "valid", "c"),
        EXPECTED_SPLITS,
    ),
    "voc parallel directories": (
        build_pairs("images/train", "xmls/train", "ab") | build_pairs("images/val", "xmls/val", "a"),
        {"train": "ab", "val": "a"},
    ),
    "voc split images only": (
        build_pairs("images/train", "ann", "ab") | build_pairs("images/val", "ann", "c"),
        EXPECTED_SPLITS,
    ),
    "voc arbitrary directory names": (build_pairs("frames", "boxes", "ab"), {"train": "ab"}),
    "voc project name contains test": (
        build_pairs("my_test/images", "my_test/labels", "ab"),
        {"train": "ab"},
    ),
    "voc unassigned duplicates of split images": (
        build_pairs("images", "images", "abc")
        | build_pairs("images/train", "images/train", "ab")
        | build_pairs("images/test", "images/test", "c"),
        {"train": "ab", "test": "c"},
    ),
    "voc upper-case suffixes and macOS metadata": (
        {
            "a.JPG": ...,
            "a.XML": build_voc_xml(),
            "b.jpeg": ...,
            "b.jpeg.xml": build_voc_xml(),
            "._a.jpg": "",
            "__MACOSX/a.xml": "x",
        },
        {"train": "ab"},
    ),
    "voc declared image name": (
        {"a.jpg": ..., "1.xml": build_voc_xml(filename="C:\\x\\a.jpg")},
        {"train": "a"},
    ),
    "roboflow": (
        ROBOFLOW | build_description("train: ../train/images\nval: ../valid/images\ntest: ../test/images"),
        EXPECTED_SPLITS,
    ),
    "ultralytics": (
        ULTRALYTICS | build_description("path: ../datasets/x\ntrain: images/train\nval: images/val\ntest:"),
        EXPECTED_SPLITS,
    ),
    "windows paths": (
        ROBOFLOW | build_description("train: C:\\Me\\Train\\Images\\\nval: C:\\Me\\val\\images"),
        EXPECTED_SPLITS,
    ),
    "split directories as entries": (
        ROBOFLOW | build_description("train: /old/train\nval: /old/valid"),
        EXPECTED_SPLITS,
    ),
    "nested root directory": (
        {
            f"x/{name}": content
            for name, content in (ROBOFLOW | build_description("train: ../train/images")).items()
        },
        EXPECTED_SPLITS,
    ),
    "names only": (ULTRALYTICS | build_description(""), EXPECTED_SPLITS),
    "no description": (ROBOFLOW | {"classes.txt": "cat", "README.txt": "Hello"}, EXPECTED_SPLITS),
    "val is train": (FLAT_DIRECTORY | build_description("train: obj\nval: obj"), {"train": "abc"}),
    "test is val": (
        ROBOFLOW | build_description("train: train/images\nval: valid/images\ntest: valid/images"),
        EXPECTED_SPLITS,
    ),
    "val refers to test": (
        ROBOFLOW | TEST_SPLIT | build_description("train: train/images\nval: test/images"),
        EXPECTED_SPLITS | {"test": "d"},
    ),
    "multiple train directories": (
        ROBOFLOW | TEST_SPLIT | build_description("train: [train/images, valid/images]\ntest: test/images"),
        {"train": "abc", "test": "d"},
    ),
    "darknet": (
        FLAT_DIRECTORY
        | {"obj.data": "classes= 1\r\ntrain=data/train.txt\r\nvalid = data/test.txt\r\nnames=obj.names"}
        | {"obj.names": "cat\n\n", "train.txt": "data/obj/a.jpg\nE:\\old\\b.jpg", "test.txt": "/x/obj/c.jpg"},
        {"train": "ab", "test": "c"},
    ),
    "darknet lists only": (
        FLAT_DIRECTORY | {"obj.names": "cat", "train.txt": "obj/a.jpg\nobj/b.jpg", "valid.txt": "obj/c.jpg"},
        EXPECTED_SPLITS,
    ),
    "coco": (
        {
            "annotations/instances_train2017.json": build_coco_json("a.jpg", "b.jpg"),
            "annotations/instances_val2017.json": build_coco_json("a.jpg"),
        }
        | {"annotations/captions_val2017.json": '{"images": []}'}
        | dict.fromkeys(["images/train2017/a.jpg", "images/train2017/b.jpg", "images/val2017/a.jpg"], ...),
        {"train": "ab", "val": "a"},
    ),
    "coco outdated paths": (
        {
            "train.json": build_coco_json("C:\\old\\x\\a.jpg", "/old/y/b.jpg"),
            "val.json": build_coco_json("y/a.jpg"),
        }
        | dict.fromkeys(["x/a.jpg", "y/a.jpg", "y/b.jpg"], ...),
        {"train": "ab", "val": "a"},
    ),
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_layout_yields_expected_splits(tmp_path, layout):
    files, expected = LAYOUTS[layout]
    original_paths = sorted(write_files(tmp_path, files).rglob("*"))
    dataset = open_dataset(tmp_path)
    assert {
        split: "".join(record.path.stem for record in records) for split, records in dataset.items()
    } == expected
    assert dataset.classes == ("cat",)
    assert all(record.boxes.tolist() == [BOX] for records in dataset.values() for record in records)
    assert sorted(tmp_path.rglob("*")) == original_paths


def test_roboflow_parent_paths_resolve_inside_dataset(tmp_path, caplog):
    write_files(tmp_path, build_pairs("train/images", "train/labels", "z", "txt") | TEST_SPLIT)
    dataset = open_dataset(write_files(tmp_path / "dataset", LAYOUTS["roboflow"][0]))
    assert get_relative_paths(dataset) == {
        "train": ["train/images/a.jpg", "train/images/b.jpg"],
        "val": ["valid/images/c.jpg"],
    }
    assert f"reading ../train/images as {tmp_path / 'dataset/train/images'}" in caplog.text


@pytest.mark.parametrize(
    "files",
    [
        build_pairs("one", "one", "ab") | build_pairs("two", "two", "a"),
        {
            "labels.json": build_coco_json("one/a.jpg", "one/b.jpg", "two/a.jpg"),
            "one/b.jpg": ...,
            "two/a.jpg": ...,
        },
    ],
)
def test_missing_image_is_not_matched_in_another_directory(tmp_path, files):
    dataset = open_dataset(
        write_files(tmp_path, {name: data for name, data in files.items() if name != "one/a.jpg"})
    )
    assert get_relative_paths(dataset) == {"train": ["one/b.jpg", "two/a.jpg"]}
    assert [problem.file for problem in dataset.problems] == [tmp_path / "one/a.jpg"]


def test_ambiguous_image_directory_requires_images_parameter(tmp_path):
    write_files(tmp_path, build_pairs("day", "boxes", "a") | {"night/a.jpg": ...})
    with pytest.raises(UserError, match="`images`"):
        open_dataset(tmp_path)
    assert get_relative_paths(open_dataset(tmp_path, images=tmp_path / "night")) == {"train": ["night/a.jpg"]}


def test_symlinked_directories_are_visited_once(tmp_path):
    write_files(tmp_path, build_pairs("elsewhere", "dataset/annotations", "a"))
    (tmp_path / "dataset/images").symlink_to(tmp_path / "elsewhere")
    (tmp_path / "dataset/loop").symlink_to(tmp_path / "dataset")
    assert get_relative_paths(open_dataset(tmp_path / "dataset")) == {"train": ["images/a.jpg"]}


def test_multiple_description_files_are_rejected(tmp_path):
    for name in ("one", "two"):
        write_files(tmp_path / name, LAYOUTS["roboflow"][0])
    with pytest.raises(UserError, match="Pass the path of one description file"):
        open_dataset(tmp_path)


def test_roboflow_supercategory_is_excluded_from_classes(tmp_path):
    content = json.loads(build_coco_json("a.jpg", categories=((0, "pets"), (1, "cat"))))
    content["categories"][0]["supercategory"], content["categories"][1]["supercategory"] = "none", "pets"
    dataset = open_dataset(
        write_files(tmp_path, {"train/_annotations.coco.json": json.dumps(content), "train/a.jpg": ...})
    )
    assert (dataset.classes, dataset.category_ids) == (("cat",), (1,))


def test_voc_classes_are_sorted_across_splits(tmp_path):
    write_files(
        tmp_path,
        build_pairs("train", "train", "a")
        | build_pairs("val", "val", "b")
        | {"train/a.xml": build_voc_xml(build_voc_object(name="dog"))},
    )
    dataset = open_dataset(tmp_path)
    assert (dataset.classes, *dataset["train"][0].labels, *dataset["val"][0].labels) == (("cat", "dog"), 1, 0)


@pytest.mark.parametrize("splits", [["."], ["dataset/train", "dataset/valid"]])
def test_class_directories_require_classification_parameter(tmp_path, splits):
    write_files(tmp_path, {f"{split}/{name}/a.jpg": ... for split in splits for name in ("bus", "train")})
    with pytest.raises(UserError, match="no labels were found"):
        open_dataset(tmp_path)
    dataset = open_dataset(tmp_path, classification=True)
    assert (dataset.classes, list(dataset)) == (("bus", "train"), ["train", "val"][: len(splits)])
    for records in dataset.values():
        assert [(record.labels.tolist(), record.boxes.tolist()) for record in records] == [
            ([label], [[0, 0, 80, 40]]) for label in (0, 1)
        ]


def test_detection_layout_is_rejected_for_classification(tmp_path):
    with pytest.raises(UserError, match="at least two classes"):
        open_dataset(write_files(tmp_path, ROBOFLOW), classification=True)
