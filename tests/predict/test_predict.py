"""`yolojax predict`."""

import errno
import json
import os
import resource
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import cv2
import numpy as np
import pytest
from pycocotools.coco import COCO

import yolojax
from tests.predict.samples import list_files, read_video, write_images, write_video
from yolojax.cli import main
from yolojax.predict.job import create_prediction_job, run_prediction_job


def test_json_matches_detector_for_mixed_image_sizes(run_predict, weights_path):
    names = ["a.jpg", "b.png", "c.png"]
    write_images(*names)
    status, records, _ = run_predict(*names, "--batch-size", "2")
    assert (status, list_files(".")) == (0, names)
    for name, record, result in zip(names, records, yolojax.load(weights_path)(names), strict=True):
        detections = record.pop("detections")
        assert record == {"source": name, "width": result.image.shape[1], "height": result.image.shape[0]}
        assert len(detections) == len(result) > 0
        np.testing.assert_allclose([entry["box"] for entry in detections], result.boxes, atol=2e-3)
        np.testing.assert_allclose([entry["score"] for entry in detections], result.scores, atol=1e-5)
        assert [(entry["class_id"], entry["name"]) for entry in detections] == [
            (label, result.names[label]) for label in result.labels
        ]


def test_sources_expand_directories_globs_and_special_characters(run_predict):
    write_images(
        "in/a.JPG", "in/sub/b.png", "in/._a.jpg", "in/.cache/c.jpg", "shot [1].jpg", "x1.png", "x2.png"
    )
    Path("in/notes.txt").write_text("not an image")
    Path("in/sub/loop").symlink_to("..")
    _, records, _ = run_predict("in", "shot [1].jpg", "x*", "./x1.png")
    expected = ["in/a.JPG", "in/sub/b.png", "shot [1].jpg", "x1.png", "x2.png"]
    assert [record["source"] for record in records] == expected


def test_default_options_save_images_and_print_summary(weights_path, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    write_images("a.png")
    for _ in range(2):  # the second run must exclude the first run's outputs from its sources
        assert main(["predict", str(weights_path), ".", "--max-detections", "1"]) == 0
        assert capsys.readouterr().out in ("a.png: 1 × cat\n", "a.png: 1 × 犬\n")
    assert list_files("predictions") == ["a-2.png", "a.png", "detections-2.jsonl", "detections.jsonl"]
    annotated = cv2.imread("predictions/a.png", cv2.IMREAD_COLOR_RGB)
    assert np.array_equal(annotated, yolojax.load(weights_path, max_detections=1)("a.png").draw())


def test_colliding_source_names_get_distinct_outputs(run_predict):
    write_images("a/dog.jpg", "a/dog.png", "b/DOG.jpg", "b/dog-2.jpg")
    assert run_predict("a", "b", "--out", "out", "--save", "drawn,txt,jsonl", "--force")[0] == 0
    records = [json.loads(line) for line in Path("out/detections.jsonl").read_text().splitlines()]
    assert [record["drawn"] for record in records] == ["dog.jpg", "dog-3.png", "DOG-4.jpg", "dog-2.jpg"]
    assert len(list_files("out")) == 9
    assert all(cv2.imread(f"out/{record['drawn']}").shape[1] == record["width"] for record in records)


@pytest.mark.parametrize("force_options", [[], ["--force"]])
def test_force_overwrites_existing_files_but_never_sources(run_predict, force_options):
    write_images("in/a.jpg", "in/b.jpg")
    Path("in/detections.jsonl").write_text("existing")
    Path("link").symlink_to("in")
    original_contents = {path: path.read_bytes() for path in Path("in").glob("*.jpg")}
    assert run_predict("in", "--out", "link", *force_options)[0] == 0
    assert {path: path.read_bytes() for path in original_contents} == original_contents
    assert len(list(Path("in").glob("*.jpg"))) == 4
    assert (Path("in/detections.jsonl").read_text() == "existing") == (not force_options)


def test_unreadable_files_are_skipped_and_reported(run_predict):
    write_images("in/a.jpg", "in/z.jpg")
    Path("in/truncated.jpg").write_bytes(Path("in/a.jpg").read_bytes()[:300])
    Path("in/empty.png").touch()
    Path("in/corrupt.mp4").write_text("not a video")
    status, records, stderr = run_predict("in", "missing.jpg", "--out", "out", "--save", "drawn,coco")
    assert (status, [record["source"] for record in records]) == (2, ["in/a.jpg", "in/z.jpg"])
    assert all(name in stderr for name in ("truncated.jpg", "empty.png", "corrupt.mp4", "missing.jpg"))
    assert list_files("out") == ["a.jpg", "coco_results.json", "z.jpg"]
    assert {entry["image_id"] for entry in json.loads(Path("out/coco_results.json").read_text())} == {
        "a",
        "z",
    }


def test_unreadable_directory_is_skipped_and_reported(run_predict, monkeypatch):
    write_images("all/a.png", "all/locked/b.png")
    scandir = os.scandir

    def scandir_with_permission_error(path):
        if str(path).endswith("locked"):
            raise PermissionError(errno.EACCES, "Permission denied", path)
        return scandir(path)

    monkeypatch.setattr(os, "scandir", scandir_with_permission_error)
    status, records, stderr = run_predict("all")
    assert (status, len(records)) == (2, 1)
    assert "locked: cannot read the directory" in stderr


def test_no_matching_source_is_an_error(run_predict):
    status, _, stderr = run_predict("*.jpg", "--out", "out")
    assert (status, list_files(".")) == (2, [])
    assert "*.jpg: no such" in stderr


@pytest.mark.parametrize(
    ("arguments", "expected_message"),
    [
        (["typo.png"], "typo.png: no such"),
        (
            ["a.png", "--save", "drawn,xml"],
            "--save accepts drawn, jsonl, txt, txt-scores, coco, dataset, got 'xml'",
        ),
        (["a.png", "--annotations", "a.json"], "Add --save coco"),
        (["a.png", "--out", "a.png"], "a.png: is a file. Set --out to a directory"),
        (["a.png", "--save", "coco", "--annotations", "a.png"], "a.png: is not a COCO annotation file"),
    ],
    ids=[
        "missing_source",
        "unknown_format",
        "annotations_without_coco",
        "output_is_file",
        "corrupt_annotations",
    ],
)
def test_arguments_are_validated_before_model_is_loaded(
    arguments, expected_message, tmp_path, monkeypatch, capsys
):
    monkeypatch.chdir(tmp_path)
    write_images("a.png")
    assert main(["predict", "missing.weights", *arguments]) == 2
    assert expected_message in capsys.readouterr().err
    assert list_files(".") == ["a.png"]


def test_closing_job_early_finalizes_output_files(weights_path, tmp_path):
    write_images(tmp_path / "a.png", tmp_path / "b.png")
    job = create_prediction_job([tmp_path], output_directory=tmp_path / "out", save=["coco"])
    with closing(run_prediction_job(job, yolojax.load(weights_path))) as records:
        record = next(records)
    entries = json.loads((tmp_path / "out/coco_results.json").read_text())
    assert len(entries) == len(record["detections"]) > 0


def test_yolo_labels_are_normalized(run_predict):
    write_images("a.png")
    _, [record], _ = run_predict("a.png", "--save", "txt-scores")
    rows = np.loadtxt("predictions/labels/a.txt")
    boxes = yolojax.boxes.cxcywh_to_xyxy(rows[:, 1:5]) * (80, 60, 80, 60)
    expected = [[entry["class_id"], *entry["box"], entry["score"]] for entry in record["detections"]]
    np.testing.assert_allclose(np.column_stack([rows[:, 0], boxes, rows[:, 5]]), expected, atol=1e-3)
    run_predict("a.png", "--save", "txt", "--score", "1", "--force")
    assert Path("predictions/labels/a.txt").read_text() == ""


@pytest.mark.parametrize(("image_id", "options"), [(139, []), (0, ["--annotations", "annotations.json"])])
def test_coco_results_load_in_pycocotools(run_predict, image_id, options):
    write_images("000139.jpg")
    images = [{"id": image_id, "file_name": "val/000139.jpg"}]
    ground_truth = {"info": {}, "images": images, "annotations": [], "categories": [{"id": 3}, {"id": 17}]}
    Path("annotations.json").write_text(json.dumps(ground_truth))
    _, [record], _ = run_predict("000139.jpg", "--save", "coco", *options)
    entries = COCO("annotations.json").loadRes("predictions/coco_results.json").imgToAnns[image_id]
    assert [entry["category_id"] for entry in entries] == [
        (3, 17)[entry["class_id"]] for entry in record["detections"]
    ]
    boxes = yolojax.boxes.xywh_to_xyxy([entry["bbox"] for entry in entries])
    np.testing.assert_allclose(boxes, [entry["box"] for entry in record["detections"]], atol=2e-3)


def test_video_outputs_have_one_entry_per_frame(run_predict):
    write_video("a/12:30.mp4", 5)
    write_video("b/12:30.mp4", 3, width=64)
    status, records, _ = run_predict("a", "b", "--out", "out", "--save", "drawn,txt", "--batch-size", "2")
    assert (status, [record["frame"] for record in records]) == (0, [0, 1, 2, 3, 4, 0, 1, 2])
    for name, frame_count, width in [("12:30", 5, 80), ("12:30-2", 3, 64)]:
        images, timestamps = read_video(f"out/{name}.mp4")
        assert [image.shape for image in images] == [(60, width, 3)] * frame_count
        assert timestamps == pytest.approx(np.arange(frame_count) / 12.5)
        assert len(list_files(f"out/labels/{name}")) == frame_count


def test_incomplete_video_write_is_an_error(run_predict):
    write_video("long.mp4", 200)
    assert run_predict("long.mp4")[0] == 0  # fills the compilation cache before the file size limit applies
    original_limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (30_000, original_limits[1]))
    try:
        status, _, stderr = run_predict("long.mp4", "--save", "drawn")
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, original_limits)
    assert status == 2
    assert "long.mp4: incomplete write" in stderr


@pytest.mark.skipif(sys.platform != "linux", reason="reads the peak memory from /proc")
def test_peak_memory_is_independent_of_video_length(weights_path, tmp_path):
    """Retaining the longer video's frames would add 70 MB."""
    script = """if True:
        import re, sys, pathlib, yolojax.cli
        for video in sys.argv[2:]:
            assert yolojax.cli.main(["predict", sys.argv[1], video, "--save", "drawn,jsonl,coco"]) == 0
            print(re.search(r"VmHWM:\\s*(\\d+)", pathlib.Path("/proc/self/status").read_text())[1])
    """
    for frame_count in (300, 1200):
        write_video(tmp_path / f"{frame_count}.mp4", frame_count, 160, 120)
    command = [sys.executable, "-c", script, weights_path, "300.mp4", "1200.mp4"]
    environment = os.environ | {"JAX_PLATFORMS": "cpu"}
    short_peak_kb, long_peak_kb = map(
        int, subprocess.check_output(command, cwd=tmp_path, env=environment).split()
    )
    print(f"peaks of {short_peak_kb} and {long_peak_kb} kB")
    assert len((tmp_path / "predictions/detections-2.jsonl").read_text().splitlines()) == 1200
    assert long_peak_kb - short_peak_kb < 15_000
