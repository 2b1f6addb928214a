import shutil

import pytest

from tests.data.samples import (
    BOX,
    DATA_YAML,
    YOLO_ROW,
    build_voc_object,
    build_voc_xml,
    encode_random_image,
    get_relative_paths,
    write_files,
    write_voc_dataset,
)
from yolojax.data import fingerprint, for_training, open_dataset
from yolojax.errors import UserError


def write_labeled_images(root, images):
    labels = {name.replace("images", "labels").removesuffix("jpg") + "txt": YOLO_ROW for name in images}
    return write_files(root, images | labels)


def build_image_entries(count, directory="images"):
    return {f"{directory}/{i}.jpg": ... for i in range(count)}


def get_split_paths(root, hold_out):
    return get_relative_paths(for_training(open_dataset(root), hold_out=hold_out))


def test_hold_out_is_logged_and_stable_under_moves_and_additions(tmp_path, caplog):
    root = write_labeled_images(tmp_path / "original", build_image_entries(40))
    original_paths = get_split_paths(root, hold_out=0.2)
    assert (len(original_paths["train"]), len(original_paths["val"])) == (32, 8)
    assert "8 of the 40 train images are held out" in caplog.text
    root = shutil.move(root, tmp_path / "moved")
    assert get_split_paths(root, hold_out=0.2) == original_paths
    extended_paths = get_split_paths(write_labeled_images(root, build_image_entries(41)), hold_out=0.2)
    assert len(set(extended_paths["val"]) - set(original_paths["val"])) <= 1


@pytest.mark.parametrize("copy_type", ["identical", "augmented"])
def test_hold_out_keeps_copies_in_one_split(tmp_path, copy_type):
    separator = "_" if copy_type == "identical" else ".rf."
    images = {
        f"images/{i}{separator}{copy}.jpg": encode_random_image(i) if copy_type == "identical" else ...
        for i in range(10)
        for copy in "abc"
    }
    dataset = for_training(open_dataset(write_labeled_images(tmp_path, images)), hold_out=0.3)
    train, val = ({record.path.name[0] for record in records} for records in dataset.values())
    assert (len(train), len(val), train & val) == (7, 3, set())


def test_test_split_is_never_used_as_val(tmp_path):
    write_labeled_images(
        tmp_path, build_image_entries(10, "train/images") | build_image_entries(3, "test/images")
    )
    original_paths = get_relative_paths(open_dataset(tmp_path))
    assert get_split_paths(tmp_path, hold_out=0) == original_paths
    paths = get_split_paths(tmp_path, hold_out=0.1)
    assert sorted(paths["train"] + paths["val"]) == original_paths["train"]
    assert paths["test"] == original_paths["test"]


def test_existing_val_split_is_preserved_and_never_used_as_train(tmp_path):
    write_labeled_images(tmp_path, build_image_entries(2, "val/images"))
    with pytest.raises(UserError, match="no train split"):
        get_split_paths(tmp_path, hold_out=0.1)
    write_labeled_images(tmp_path, build_image_entries(10, "train/images"))
    assert get_split_paths(tmp_path, hold_out=0.5) == get_relative_paths(open_dataset(tmp_path))


def test_unreadable_images_are_logged_and_skipped(tmp_path, caplog):
    images = {
        "images/a.jpg": ...,
        "images/truncated.jpg": encode_random_image()[:-500],
        "images/html.jpg": "<html>",
    }
    assert get_split_paths(write_labeled_images(tmp_path, images), hold_out=0.1) == {
        "train": ["images/a.jpg"]
    }
    assert caplog.text.count("truncated.jpg") == caplog.text.count("html.jpg") == 1


def test_degenerate_box_is_dropped_only_for_training(tmp_path):
    dataset = open_dataset(
        write_voc_dataset(tmp_path, build_voc_xml(build_voc_object((5, 5, 5, 5)), build_voc_object()))
    )
    assert dataset["train"][0].boxes.tolist() == [[4, 4, 5, 5], BOX]
    assert for_training(dataset, hold_out=0)["train"][0].boxes.tolist() == [BOX]


def test_labels_without_images_are_rejected_for_training(tmp_path):
    with pytest.raises(UserError, match="`images`"):
        for_training(open_dataset(write_files(tmp_path, {"a.xml": build_voc_xml()})), hold_out=0)


@pytest.mark.parametrize(
    ("changed_files", "expect_equal"),
    [
        ({}, True),
        ({"test/images/0.jpg": encode_random_image(1)}, True),
        ({"train/images/0.jpg": encode_random_image(1)}, False),
        ({"val/labels/0.txt": "0 0.5 0.5 0.5 0.6"}, False),
        ({"train/labels/0.txt": "1 0.5 0.5 0.5 0.5"}, False),
        ({"train/images/9.jpg": ...}, False),
        ({"data.yaml": "names: [cat, fox]"}, False),
    ],
)
def test_fingerprint_depends_on_content_but_not_directory(tmp_path, changed_files, expect_equal):
    write_labeled_images(
        tmp_path / "original", {f"{split}/images/0.jpg": ... for split in ("train", "val", "test")}
    )
    write_files(tmp_path / "original", {"data.yaml": DATA_YAML.splitlines()[1]})
    copy = write_files(shutil.copytree(tmp_path / "original", tmp_path / "other"), changed_files)
    original_fingerprint = fingerprint(for_training(open_dataset(tmp_path / "original"), hold_out=0))
    assert (fingerprint(open_dataset(copy)) == original_fingerprint) == expect_equal
