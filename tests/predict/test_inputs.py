"""Every kind of input gives the result of the same image's file, and results behave as sequences."""

import io
import json
import logging
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from PIL import Image
from pycocotools.coco import COCO

import yolojax
from tests.predict.samples import generate_noise_image, list_files, write_images, write_video
from yolojax.errors import UserError

IMAGE = generate_noise_image(0)


def assert_same_detections(actual, expected):
    assert len(expected) > 0
    assert actual.as_json() == expected.as_json()


@pytest.mark.parametrize(
    "convert",
    [
        str,
        Path.read_bytes,
        lambda path: io.BytesIO(path.read_bytes()),
        lambda path: Image.open(io.BytesIO(path.read_bytes())),
        lambda _: jnp.asarray(IMAGE),
        lambda _: IMAGE,
        lambda _: IMAGE.astype(np.uint16) * 257,
    ],
    ids=["str", "bytes", "binary_file", "pil", "jax", "numpy", "uint16"],
)
def test_one_image_gives_one_result(detector, convert, tmp_path):
    Image.fromarray(IMAGE).save(path := tmp_path / "a.png")
    (streamed,), (listed,) = detector.stream(convert(path)), detector([convert(path)])
    for result in (detector(convert(path)), streamed, listed):
        assert_same_detections(result, detector(path))


@pytest.mark.parametrize(
    ("mode", "name"), [("P", "a.png"), ("CMYK", "a.tif"), ("LA", "a.png"), ("1", "a.png"), ("I;16", "a.png")]
)
def test_pil_image_has_the_colors_of_its_file(detector, mode, name, tmp_path):
    image = Image.fromarray(IMAGE[..., 0].astype(np.uint16) * 9) if mode == "I;16" else Image.fromarray(IMAGE)
    image.convert(mode).save(tmp_path / name)
    with Image.open(tmp_path / name) as opened:
        np.testing.assert_array_equal(detector([opened])[0].image, detector(tmp_path / name).image)


def test_pil_image_is_rotated_by_its_exif(detector, tmp_path):
    exif = Image.Exif()
    exif[0x0112] = 6
    Image.fromarray(IMAGE).save(tmp_path / "a.png", exif=exif)
    with Image.open(tmp_path / "a.png") as opened:
        np.testing.assert_array_equal(detector(opened).image, np.rot90(IMAGE, -1))


@pytest.mark.parametrize("convert", [np.stack, jnp.stack, tuple, iter])
def test_batch_gives_a_list(detector, convert):
    images = [IMAGE, IMAGE[::-1]]
    for result, image in zip(detector(convert(images)), images, strict=True):
        assert_same_detections(result, detector(image))


@pytest.mark.parametrize("source", ["in", "in/*", "in/clip.mp4"])
def test_python_and_the_command_expand_sources_alike(detector, run_predict, source):
    write_images("in/a.png", "in/sub/b.jpg")
    write_video("in/clip.mp4", 3)
    expected = [(record["source"], record["detections"]) for record in run_predict(source)[1]]
    for results in (detector(source), detector.stream(Path(source))):
        assert [(result.source, result.as_json()) for result in results] == expected != []


def test_list_of_a_directory_or_a_video_keeps_no_pixels(detector, tmp_path):
    write_images(tmp_path / "a.png")
    write_video(tmp_path / "b.mp4", 1)
    image_result, frame_result = detector(tmp_path)
    assert image_result.pixels is frame_result.pixels is None
    np.testing.assert_array_equal(image_result.draw(), detector(tmp_path / "a.png").draw())
    with pytest.raises(UserError, match=r"detector\.stream"):
        frame_result.draw()


@pytest.mark.parametrize(
    ("value", "message"),
    [
        (None, "got NoneType"),
        (b"junk", "not an image"),
        (IMAGE.tolist(), "nested lists"),
        (0, "detector.stream"),
    ],
    ids=["none", "junk_bytes", "nested_lists", "camera"],
)
def test_invalid_input_names_its_cause(detector, value, message):
    with pytest.raises(UserError, match=message):
        detector(value)


def test_result_is_indexed_masked_and_iterated(detector):
    result = detector(IMAGE)
    rows, mask = result.as_json(), result.scores > np.median(result.scores)
    assert [row for item in result for row in item.as_json()] == rows
    assert result[-1].as_json() == rows[-1:]
    assert result[[2, 0]].as_json() == [rows[2], rows[0]]
    assert result[mask].as_json() == result[: mask.sum()].as_json() == rows[: mask.sum()] != []
    assert result[[]].boxes.shape == (0, 4)
    with pytest.raises(IndexError):
        result[len(result)]


def test_result_converts_to_supervision_and_displays_itself(detector):
    (result,) = detector.stream(IMAGE, track=True)
    detections = result.to_supervision()
    np.testing.assert_array_equal(detections.xyxy, result.boxes)
    np.testing.assert_array_equal(detections.tracker_id, result.track_ids)
    assert detections["class_name"].tolist() == result.class_names
    assert len(result[:0].to_supervision()) == 0
    np.testing.assert_array_equal(Image.open(io.BytesIO(result._repr_png_())), result.draw())


def test_options_of_one_call_equal_the_detectors_and_compile_nothing(detector, weights_path, caplog):
    all_options = [{"score": 0.4}, {"nms_threshold": 0.1}, {"classes": "犬", "max_detections": 2}]
    expected = [yolojax.load(weights_path, **options)(IMAGE) for options in all_options]
    default = detector(IMAGE)
    with jax.log_compiles(), caplog.at_level(logging.WARNING):
        for options, result in zip(all_options, expected, strict=True):
            assert_same_detections(detector(IMAGE, **options), result)
            assert len(result) < len(default)
    assert not caplog.records
    assert_same_detections(expected[2], default[default.labels == 1][:2])
    assert_same_detections(detector(IMAGE), default)


def test_classes_option_takes_names_and_suggests_one(run_predict):
    write_images("a.png")
    _, [record], _ = run_predict("a.png", "--classes", "Cat")
    assert {detection["name"] for detection in record["detections"]} == {"cat"}
    status, _, stderr = run_predict("a.png", "--classes", "cats")
    assert status == 2
    assert "--classes: the model has no class 'cats'. Its classes include cat" in stderr


def test_glob_excludes_the_output_directory(run_predict):
    write_images("images/a.jpg", "images/day/b.jpg")
    for _ in range(2):
        _, records, _ = run_predict("images/**/*.jpg", "--out", "images/found")
        assert [record["source"] for record in records] == ["images/a.jpg", "images/day/b.jpg"]


def test_coco_category_ids_are_matched_by_name(run_predict):
    write_images("a.jpg")
    categories = [{"id": 1, "name": "犬"}, {"id": 2, "name": "bird"}]
    Path("truth.json").write_text(
        json.dumps({"images": [{"id": 4, "file_name": "a.jpg"}], "categories": categories})
    )
    _, [record], _ = run_predict("a.jpg", "--save", "coco", "--annotations", "truth.json")
    entries = json.loads(Path("predictions/coco_results.json").read_text())
    expected = [(1, detection["score"]) for detection in record["detections"] if detection["name"] == "犬"]
    assert [(entry["category_id"], entry["score"]) for entry in entries] == expected != []


def test_saved_dataset_has_the_detections_and_is_not_overwritten(run_predict):
    write_images("in/test/a.jpg", "in/b.png", "in/b.bmp")
    write_video("in/clip.mp4", 2)
    arguments = "in", "--save", "dataset", "--out", "labelled", "--max-detections", "3"
    _, records, _ = run_predict(*arguments)
    names = ["b.png", "b-2.png", "clip-000000.jpg", "clip-000001.jpg", "test-a.jpg"]
    assert list_files("labelled/images/default") == sorted(names)
    assert Path("labelled/images/default/test-a.jpg").read_bytes() == Path("in/test/a.jpg").read_bytes()
    assert len(COCO("labelled/annotations/instances_default.json").anns) == 15

    dataset = yolojax.data.open_dataset("labelled")
    assert (list(dataset), dataset.classes, list(dataset.problems)) == (["train"], ("cat", "犬"), [])
    records_by_name = {record.path.name: record for record in dataset["train"]}
    for name, record in zip(names, records, strict=True):
        expected_boxes = [detection["box"] for detection in record["detections"]]
        np.testing.assert_allclose(records_by_name[name].boxes, expected_boxes, atol=2e-3)
    status, _, stderr = run_predict(*arguments)
    assert (status, "has a dataset already" in stderr) == (2, True)
