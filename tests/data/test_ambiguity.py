"""Layouts with several plausible readings: the result is right, reported, or an error that names both."""

import pytest

from tests.data.samples import (
    YOLO_ROW,
    build_coco_json,
    build_voc_object,
    build_voc_xml,
    get_relative_paths,
    write_files,
)
from yolojax import check_dataset
from yolojax.cli import main
from yolojax.data import open_dataset
from yolojax.errors import UserError


def build_voc_files(*directories, class_name="cat"):
    """Return one image for each directory. With `class_name=None`, its class is the directory's name."""
    files = {}
    for index, directory in enumerate(directories):
        xml = build_voc_xml(build_voc_object(name=class_name or directory.rpartition("/")[2]))
        files |= {f"{directory}/{index}.jpg": ..., f"{directory}/{index}.xml": xml}
    return files


def build_yolo_files(*stems, row=YOLO_ROW, prefix=""):
    images = {f"{prefix}images/{stem}.jpg": ... for stem in stems}
    return images | {f"{prefix}labels/{stem}.txt": row for stem in stems}


def get_split_directories(dataset):
    paths = get_relative_paths(dataset)
    return {split: [path.rpartition("/")[0] for path in paths[split]] for split in paths}


def get_report(dataset):
    return "\n".join(map(str, dataset.problems))


@pytest.mark.parametrize(
    ("expected", "class_name"),
    [
        ({"train": ["beaker", "flask", "test_tube"]}, None),
        ({"train": ["control", "test"]}, None),
        ({"train": ["train/bus", "train/train"], "val": ["val/bus", "val/train"]}, None),
        ({"train": ["train/test_tube"], "val": ["val/test_tube"]}, "cat"),
        ({"train": ["field_test/day1", "field_test/day2"]}, "cat"),
        ({"train": ["train"], "val": ["eval"]}, "cat"),
        ({"train": ["train"], "val": ["dev"], "test": ["test"]}, "cat"),
        ({"train": ["dev/day1", "dev/day2"]}, "cat"),
        ({"train": ["training_data"], "test": ["test_set"]}, "cat"),
        ({"train": ["train/cats_train"], "val": ["train/cats_val"]}, "cat"),
        ({"train": ["train"], "val": ["night_val"]}, "cat"),
    ],
)
def test_directory_names_give_the_splits(tmp_path, expected, class_name):
    files = build_voc_files(*(name for names in expected.values() for name in names), class_name=class_name)
    assert get_split_directories(open_dataset(write_files(tmp_path, files))) == expected


def test_ambiguous_directory_name_is_an_error_that_either_option_settles(tmp_path, capsys):
    write_files(tmp_path, build_voc_files("day1", "field_test", "training_ground"))
    assert main(["check", str(tmp_path)]) == 2
    output = capsys.readouterr().err
    assert "--splits train=.,test=field_test to read it as that split, or --splits train=. to" in output
    assert main(["check", str(tmp_path), "--splits", "train=.,test=field_test"]) == 0
    assert "test     1 given by --splits as field_test" in capsys.readouterr().out
    assert len(open_dataset(tmp_path, splits="train=.")["train"]) == 3


def test_dev_file_is_val_and_one_file_may_span_split_directories(tmp_path):
    files = {
        "train.json": build_coco_json("a.jpg"),
        "dev.json": build_coco_json("b.jpg"),
        "a.jpg": ...,
        "b.jpg": ...,
    }
    assert get_relative_paths(open_dataset(write_files(tmp_path / "1", files))) == {
        "train": ["a.jpg"],
        "val": ["b.jpg"],
    }
    files = {"all.json": build_coco_json("train/a.jpg", "val/b.jpg"), "train/a.jpg": ..., "val/b.jpg": ...}
    assert list(open_dataset(write_files(tmp_path / "2", files))) == ["train", "val"]


def test_per_class_lists_give_the_splits_and_check_says_so(tmp_path):
    lists = {"ImageSets/Main/cat_train.txt": "0.jpg 1\n1.jpg -1\n", "ImageSets/Main/cat_val.txt": "2.jpg 1\n"}
    report = check_dataset(write_files(tmp_path, build_voc_files("a", "a", "a", "a") | lists))
    assert report.as_json()["split_sources"] == {
        "train": {"listed in ImageSets/Main/cat_train.txt": 2},
        "val": {"listed in ImageSets/Main/cat_val.txt": 1},
    }
    assert "1 images are in no list" in get_report(report)


@pytest.mark.parametrize(
    "splits",
    ["train=b.json, valid=ids.txt", {"train": "b.json", "val": "ids.txt"}, "train=b.json,val=train.json"],
)
def test_explicit_splits_replace_the_names(tmp_path, splits):
    files = {f"{name}.json": build_coco_json(f"{name}.jpg") for name in ("b", "train", "test")}
    write_files(tmp_path, files | {"b.jpg": ..., "train.jpg": ..., "test.jpg": ..., "ids.txt": "train.jpg"})
    dataset = open_dataset(tmp_path, splits=splits)
    assert get_relative_paths(dataset) == {"train": ["b.jpg"], "val": ["train.jpg"]}
    assert "1 images are in no path of `splits`" in get_report(dataset)


def test_explicit_splits_replace_those_of_a_description(tmp_path):
    description = {"data.yaml": "train: images/test\nval: images/train\nnames: [cat]"}
    write_files(tmp_path, build_yolo_files("train/a", "test/b") | description)
    dataset = open_dataset(tmp_path, splits="train=images/train,val=images/test")
    assert get_relative_paths(dataset) == {"train": ["images/train/a.jpg"], "val": ["images/test/b.jpg"]}


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"splits": "holdout=a"}, "must have the form"),
        ({"splits": "train=missing"}, "is neither in"),
        ({"splits": "train=a,val=empty"}, "has no image of the dataset"),
        ({"format": "pascal"}, "must be one of coco, "),
        ({"format": "coco"}, "no .json file"),
    ],
)
def test_invalid_option_is_rejected(tmp_path, options, message):
    with pytest.raises(UserError, match=message):
        open_dataset(write_files(tmp_path, build_voc_files("a") | {"empty/notes.md": ""}), **options)


def test_formats_that_agree_are_reported_and_formats_that_differ_need_a_choice(tmp_path):
    write_files(tmp_path, build_yolo_files("a") | {"annotations/a.xml": build_voc_xml()})
    assert "labels: 1 file, a.txt: voc labels were read. `format=yolo`" in get_report(open_dataset(tmp_path))
    write_files(tmp_path, {"labels/a.txt": "0 0.5 0.5 0.25 0.25"})
    with pytest.raises(UserError, match=r"different boxes to 1 images.*`format=voc` or `format=yolo`"):
        open_dataset(tmp_path)
    assert open_dataset(tmp_path, format="yolo")["train"][0].boxes.tolist() == [[30, 15, 50, 25]]


@pytest.mark.parametrize("source", ["", "data.yaml"])
def test_subset_with_an_unknown_name_is_reported(tmp_path, source):
    lists = {"Train.txt": "data/images/Train/a.jpg", "default.txt": "data/images/default/b.jpg"}
    description = {"data.yaml": "Train: Train.txt\ndefault: default.txt\nnames: [cat]\npath: ."}
    write_files(tmp_path, build_yolo_files("Train/a", "default/b", "default/c") | lists | description)
    assert "images/default: 2 files, such as b.jpg" in get_report(open_dataset(tmp_path / source))


@pytest.mark.parametrize("train", ["path: {original}\ntrain: images/train", "train: train.txt"])
def test_copy_of_a_dataset_is_read_instead_of_the_original(tmp_path, train):
    description = train.format(original=tmp_path / "v1") + "\nnames: [old, new]"
    for version, row in (("v1", YOLO_ROW), ("v2", f"1{YOLO_ROW[1:]}")):
        files = {"data.yaml": description, "train.txt": f"{tmp_path}/v1/images/train/a.jpg"}
        write_files(tmp_path / version, build_yolo_files("train/a", row=row) | files)
    dataset = open_dataset(tmp_path / "v2")
    assert dataset["train"][0].labels.tolist() == [1]
    assert "both outside and inside" in get_report(dataset)


def test_external_paths_are_followed_if_another_is_internal(tmp_path):
    write_files(tmp_path / "extra", build_yolo_files("train/b"))
    description = {"data.yaml": f"train: [images/train, {tmp_path}/extra/images/train]\nnames: [cat]"}
    dataset = open_dataset(write_files(tmp_path / "main", build_yolo_files("train/a") | description))
    assert sorted(record.path.name for record in dataset["train"]) == ["a.jpg", "b.jpg"]


@pytest.mark.parametrize(
    ("files", "message"),
    [
        (
            {"classes.txt": "cat\ndog", "more/classes.txt": "dog\ncat"},
            r"more/classes.txt line 1: .* in .*0/classes.txt",
        ),
        (
            {"data.yaml": "names: [cat, dog]", "more/labels/classes.txt": "dog\ncat"},
            "'dog' here, and 'cat' there",
        ),
        ({"classes.txt": "cat\n\ndog\nbird"}, "classes.txt line 2: this line is blank"),
    ],
    ids=["two lists", "description", "blank line"],
)
def test_ambiguous_class_list_is_rejected(tmp_path, files, message):
    write_files(tmp_path / "0", build_yolo_files("a") | build_yolo_files("b", prefix="more/") | files)
    with pytest.raises(UserError, match=message):
        open_dataset(tmp_path / "0")


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({"images/a.png": ...}, "1 file, a.png"),
        ({"images/a.png": ..., "data.yaml": "train: images\nnames: [cat]"}, "2 images have its stem"),
        ({"labels/Label/a.txt": "cat 20 10 60 30"}, "another directory labels the same images"),
        ({"notes.json": '{"categories": [{"id": 0, "name": "cat"}]}'}, ""),
        ({"labels/notes.txt": "checked on Monday"}, "1 file, notes.txt"),
        ({"images/b.jp2": "x"}, "b.jp2: the file type is not supported"),
    ],
    ids=[
        "duplicate stem",
        "shared label file",
        "unused labels",
        "label studio",
        "notes",
        "unsupported image",
    ],
)
def test_extra_file_does_not_stop_training(tmp_path, files, message):
    dataset = open_dataset(write_files(tmp_path, build_yolo_files("a") | files))
    assert len(dataset["train"][0].boxes) == 1
    assert message in get_report(dataset)
    assert bool(message) == bool(dataset.problems)


def test_images_without_label_files_are_background_if_listed_or_by_option(tmp_path):
    write_files(tmp_path, build_yolo_files("a", "b") | {"images/c.jpg": ..., "images/d.jpg": ...})
    with pytest.raises(UserError, match=r"`unlabeled=skip`.*`unlabeled=background`"):
        open_dataset(tmp_path)
    assert [len(open_dataset(tmp_path, unlabeled=value)["train"]) for value in ("skip", "background")] == [
        2,
        4,
    ]
    listing = "".join(f"data/images/{stem}.jpg\n" for stem in "abcd")
    write_files(tmp_path, {"train.txt": listing, "data.yaml": "train: train.txt\nnames: [cat]"})
    assert [len(record.boxes) for record in open_dataset(tmp_path)["train"]] == [1, 1, 0, 0]
