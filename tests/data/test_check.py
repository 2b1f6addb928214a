import json
import subprocess
import sys
from pathlib import Path

import pytest

import yolojax
from tests.data.samples import (
    YOLO_ROW,
    build_coco_json,
    build_voc_xml,
    encode_random_image,
    write_files,
    write_yolo_dataset,
)
from yolojax.cli import main
from yolojax.errors import UserError
from yolojax.images import read_image


def run_check(capsys, *arguments):
    status = main(["check", *map(str, arguments)])
    return status, *capsys.readouterr()


def test_check_reports_counts_and_saves_sample_grid(shared, capsys):
    status, stdout, _ = run_check(capsys, shared / "data/mushrooms_yolo", "--json")
    summary = json.loads(stdout)
    assert (status, summary["format"], summary["classes"]) == (0, "yolo", ["CoW", "chanterelle"])
    assert {split: (counts["images"], counts["boxes"]) for split, counts in summary["splits"].items()} == {
        "train": (41, 67),
        "val": (5, 14),
        "test": (5, 9),
    }
    assert sum(counts["per_class"]["CoW"] for counts in summary["splits"].values()) == 24
    assert read_image(Path(summary["contact_sheet"])).std() > 20


def test_recoverable_problems_are_listed_with_exit_status_0(tmp_path, capsys):
    files = {
        "train/a.jpg": encode_random_image(),
        "val/b.jpg": encode_random_image(),
        "train/truncated.jpg": encode_random_image()[:-500],
    }
    write_files(
        tmp_path,
        files | {"train/a.txt": YOLO_ROW + YOLO_ROW, "val/b.txt": YOLO_ROW, "train/truncated.txt": YOLO_ROW},
    )
    original_paths = sorted(tmp_path.rglob("*"))
    status, stdout, _ = run_check(capsys, tmp_path, "--json", "--image-size", 160)
    summary = json.loads(stdout)
    assert status == 0
    assert [(Path(problem["file"]).name, problem["line"]) for problem in summary["problems"]] == [
        ("a.txt", 2),
        ("truncated.jpg", None),
        ("b.jpg", None),
    ]
    assert (summary["box_sizes"]["width"], summary["box_sizes"]["medium"]) == ([80, 80, 80], 1)
    # An 80 x 40 box has IoU 0.70 with the anchor 76 x 55, and 0.48 with 81 x 82.
    assert summary["anchor_fit"] == {"v4": 1, "v4_tiny": 0}
    assert (
        f"b.jpg: this val image is identical to {tmp_path / 'train/a.jpg'}" in run_check(capsys, tmp_path)[1]
    )
    assert sorted(tmp_path.rglob("*")) == original_paths


def test_all_fatal_problems_are_listed_with_exit_status_2(tmp_path, capsys):
    write_files(
        write_yolo_dataset(tmp_path, "5 0.5 0.5 0.5 0.5"),
        {"images/b.jpg": ..., "labels/b.txt": YOLO_ROW + "0 40 20 9 9"},
    )
    status, stdout, stderr = run_check(capsys, tmp_path, "--json")
    assert status == 2
    assert [(Path(problem["file"]).name, problem["line"]) for problem in json.loads(stdout)["problems"]] == [
        ("a.txt", 1),
        ("b.txt", 2),
    ]
    assert "class 5 is out of range" in stderr


def test_class_directories_require_classification_option(tmp_path, capsys):
    write_files(tmp_path, {"cat/a.jpg": ..., "dog/a.jpg": ...})
    status, stdout, _ = run_check(capsys, tmp_path, "--json")
    assert (status, json.loads(stdout)["splits"]) == (2, {})
    status, stdout, _ = run_check(capsys, tmp_path, "--json", "--classification")
    assert (status, json.loads(stdout)["splits"]["train"]["per_class"]) == (0, {"cat": 1, "dog": 1})


@pytest.mark.parametrize(
    ("path", "cause"), [("images/a.jpg", "inside the dataset"), ("../grid.txt", "a .jpg or .png")]
)
def test_invalid_sample_grid_path_is_rejected(tmp_path, capsys, path, cause):
    status, _, stderr = run_check(capsys, write_yolo_dataset(tmp_path, YOLO_ROW), "--out", tmp_path / path)
    assert status == 2
    assert cause in stderr
    assert "--out" in stderr


def test_check_imports_neither_jax_nor_tfds(tmp_path):
    code = (
        "import sys; from yolojax.cli import main; "
        "sys.exit(main(sys.argv[1:]) or len({'jax', 'tensorflow_datasets'} & set(sys.modules)))"
    )
    subprocess.run([sys.executable, "-c", code, "check", write_yolo_dataset(tmp_path, YOLO_ROW)], check=True)


@pytest.mark.parametrize(
    ("files", "parameters", "options", "expected_status"),
    [
        ({"a.jpg": ..., "a.txt": YOLO_ROW * 2}, {}, [], 0),
        ({"a.jpg": ..., "a.txt": YOLO_ROW}, {"image_size": 160}, ["--image-size", 160], 0),
        ({"cat/a.jpg": ..., "dog/a.jpg": ...}, {"classification": True}, ["--classification"], 0),
        ({"a.xml": build_voc_xml()}, {}, [], 2),
        ({"a.jpg": ...}, {}, [], 2),
    ],
    ids=["recoverable problem", "image size", "classification", "no images", "no labels"],
)
def test_check_dataset_matches_command(tmp_path, capsys, files, parameters, options, expected_status):
    report = yolojax.check_dataset(write_files(tmp_path, files), **parameters)
    assert not capsys.readouterr().out
    assert bool(report.fatal_problems) == (report.sample_grid_path is None) == (expected_status == 2)
    status, stdout, _ = run_check(capsys, tmp_path, "--json", *options)
    assert (status, json.loads(stdout)) == (expected_status, report.as_json())
    status, stdout, _ = run_check(capsys, tmp_path, *options)
    assert ("`images`" in str(report)) == (expected_status == 2)
    assert (status, stdout) == (expected_status, f"{report}\n".replace("`images`", "--images"))
    assert repr(report) == str(report)


def test_check_dataset_accepts_string_paths(tmp_path):
    write_files(tmp_path, {"labels/a.xml": build_voc_xml(), "elsewhere/a.jpg": ...})
    grid_path = tmp_path / "output/grid.png"
    report = yolojax.check_dataset(
        str(tmp_path / "labels"), images=str(tmp_path / "elsewhere"), sample_grid_path=str(grid_path)
    )
    assert (report.format, report.classes, report.problems) == ("voc", ("cat",), ())
    assert report.splits["train"].max_boxes == report.as_json()["splits"]["train"]["most_boxes"] == 1
    assert report.sample_grid_path == grid_path
    assert grid_path.is_file()


def test_non_positive_image_size_is_rejected(tmp_path, capsys):
    with pytest.raises(UserError, match="`image_size` must be at least 1, got 0"):
        yolojax.check_dataset(tmp_path, image_size=0)
    assert "--image-size must be at least 1" in run_check(capsys, tmp_path, "--image-size", 0)[2]


def test_coco_images_key_is_not_rewritten_as_option(tmp_path, capsys):
    write_files(tmp_path, {"labels.json": build_coco_json("a.jpg", image_id=5), "a.jpg": ...})
    assert 'image id 5, which is not in "images"' in run_check(capsys, tmp_path)[1]


def test_unwritable_cache_gives_the_report_without_a_sample_grid(tmp_path, monkeypatch, caplog):
    monkeypatch.setenv("YOLOJAX_CACHE", str(write_files(tmp_path, {"file": ""}) / "file/cache"))
    report = yolojax.check_dataset(write_yolo_dataset(tmp_path / "data", YOLO_ROW))
    assert (report.splits["train"].boxes, report.sample_grid_path) == (1, None)
    assert "The sample grid cannot be saved" in caplog.text
