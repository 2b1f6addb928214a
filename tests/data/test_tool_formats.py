"""What is particular to the formats of LabelMe, CVAT, Label Studio and the smaller tools."""

import base64
import json

import numpy as np
import pytest

from tests.data.samples import BOX, encode_random_image, get_relative_paths, write_files
from yolojax.data import open_dataset
from yolojax.errors import UserError
from yolojax.images import read_image


def open_files(root, files, **options):
    """Write `files`, with JSON for lists and dicts, and the image a.jpg."""
    encoded = {
        name: json.dumps(item) if isinstance(item, list | dict) else item for name, item in files.items()
    }
    return open_dataset(write_files(root, {"a.jpg": ...} | encoded), **options)


def assert_boxes(dataset, expected):
    np.testing.assert_allclose(
        np.concatenate([record.boxes for record in dataset["train"]]), expected, atol=0.01
    )


def build_shape(shape_type, *points, **fields):
    return {"label": "cat", "shape_type": shape_type, "points": points, **fields}


def test_labelme_shapes_give_enclosing_boxes_and_grouped_regions_are_one_object(tmp_path):
    shapes = [
        build_shape("circle", [20, 20], [23, 24]),
        build_shape("mask", [1, 1], [4, 4]),
        build_shape("polygon", [0, 0], [5, 0], [5, 5], group_id=1),
        build_shape("polygon", [30, 30], [35, 30], [35, 36], group_id=1),
        build_shape("point", [3, 3]),
    ]
    dataset = open_files(tmp_path, {"a.json": {"shapes": shapes}})
    assert_boxes(dataset, [[15, 15, 25, 25], [1, 1, 5, 5], [0, 0, 35, 36]])
    assert "point shapes are ignored: 1" in dataset.problems[0].message


def test_labelme_embedded_image_is_read_if_there_is_no_file(tmp_path):
    document = {
        "shapes": [build_shape("rectangle", BOX[:2], BOX[2:])],
        "imageData": base64.b64encode(encode_random_image()).decode(),
    }
    [record] = open_dataset(write_files(tmp_path, {"a.json": json.dumps(document)}))["train"]
    assert read_image(record).shape == (40, 80, 3)


def test_cvat_shapes_give_enclosing_boxes_in_the_declared_class_order(tmp_path):
    text = """<annotations><meta><job><labels><label><name>z</name></label><label><name>a</name></label>
        </labels></job></meta><image name="a.jpg" width="80" height="40">
        <box label="a" xtl="20" ytl="10" xbr="60" ybr="30" rotation="90.00"/>
        <ellipse label="a" cx="40" cy="20" rx="10" ry="5" rotation="90"/>
        <polygon label="z" points="1,2;9,3;4,8"/>
        <mask label="z" rle="0, 6" left="5" top="6" width="2" height="3"/>
        <tag label="z"/></image></annotations>"""
    dataset = open_files(tmp_path, {"annotations.xml": text})
    assert_boxes(dataset, [[30, 0, 50, 40], [35, 10, 45, 30], [1, 2, 9, 8], [5, 6, 7, 9]])
    assert (dataset.classes, dataset["train"][0].labels.tolist()) == (("z", "a"), [1, 1, 0, 0])
    assert "<tag> elements" in dataset.problems[0].message


def test_cvat_track_labels_its_frames_and_other_frames_of_the_job_are_background(tmp_path):
    boxes = "".join(
        f'<box frame="{frame}" outside="{outside}" xtl="20" ytl="10" xbr="60" ybr="30"/>'
        for frame, outside in ((11, 0), (12, 0), (13, 1))
    )
    meta = "<meta><job><start_frame>10</start_frame><stop_frame>13</stop_frame></job></meta>"
    files = {f"images/frame_{frame:06}.PNG": ... for frame in range(10, 15)}
    files["annotations.xml"] = f'<annotations>{meta}<track id="0" label="cat">{boxes}</track></annotations>'
    dataset = open_dataset(write_files(tmp_path, files))
    assert [len(record.boxes) for record in dataset["train"]] == [0, 1, 1, 0]
    assert "frame_000014" in dataset.problems[0].message


def test_cvat_subsets_are_splits(tmp_path):
    images = "".join(
        f'<image name="a.jpg" subset="{subset}"><box label="cat" xtl="2" ytl="2" xbr="9" ybr="9"/></image>'
        for subset in ("Train", "Validation")
    )
    files = {"images/Train/a.jpg": ..., "images/Validation/a.jpg": ...}
    dataset = open_dataset(
        write_files(tmp_path, files | {"annotations.xml": f"<annotations>{images}</annotations>"})
    )
    assert get_relative_paths(dataset) == {
        "train": ["images/Train/a.jpg"],
        "val": ["images/Validation/a.jpg"],
    }


SIZE = {"original_width": 80, "original_height": 40}
RECTANGLE = {"x": 25, "y": 25, "width": 50, "height": 50, "rectanglelabels": ["cat"]}


def build_task(*revisions, image="/data/local-files/?d=photos%2Fa.jpg"):
    return {"data": {"image": image}, "annotations": revisions}


def build_revision(*values, **fields):
    return {"result": [{"id": "region", "value": value, **SIZE} for value in values], **fields}


@pytest.mark.parametrize(
    ("task", "expected_box"),
    [
        # A quarter turn about the corner (20, 10) of a rectangle of 16 x 10 pixels.
        (
            build_task(build_revision(RECTANGLE | {"width": 20, "height": 25, "rotation": 90})),
            [10, 10, 20, 26],
        ),
        (
            build_task(build_revision({"points": [[25, 25], [75, 30], [50, 75]], "polygonlabels": ["cat"]})),
            BOX,
        ),
        (
            build_task(
                build_revision({"x": 50, "y": 50, "radiusX": 25, "radiusY": 25, "ellipselabels": ["cat"]})
            ),
            BOX,
        ),
        (build_task(build_revision(RECTANGLE | {"rectanglelabels": []}, {"labels": ["cat"]})), BOX),
        (build_task(build_revision(RECTANGLE), build_revision(was_cancelled=True)), BOX),
        (build_task(build_revision(RECTANGLE, ground_truth=True), build_revision(RECTANGLE | {"x": 0})), BOX),
        (build_task(build_revision(RECTANGLE | {"x": 0}), build_revision(RECTANGLE)), BOX),
        (build_task(build_revision(RECTANGLE), image="https://bucket.example/a.jpg?signature=1"), BOX),
        ({"image": "/data/upload/1/0123abcd-a.jpg", "label": [RECTANGLE | SIZE]}, BOX),
    ],
    ids=[
        "rotated",
        "polygon",
        "ellipse",
        "separate labels",
        "cancelled",
        "ground truth",
        "latest",
        "url",
        "minimal",
    ],
)
def test_label_studio_task_gives_its_box(tmp_path, task, expected_box):
    assert_boxes(open_files(tmp_path, {"export.json": [task]}), [expected_box])


def test_label_studio_task_without_annotations_is_an_unlabeled_image(tmp_path):
    tasks = [build_task(build_revision(RECTANGLE)), build_task(image="b.jpg"), build_task(image="c.jpg")]
    with pytest.raises(UserError, match="2 of the 3 train images"):
        open_files(tmp_path, {"export.json": tasks, "b.jpg": ..., "c.jpg": ...})
    assert get_relative_paths(open_dataset(tmp_path, unlabeled="skip")) == {"train": ["a.jpg"]}


COORDINATES = {"x": 40, "y": 20, "width": 40, "height": 20}
CSV_HEADER = "filename,class,xmin,ymin,xmax,ymax\n"


def build_metadata(objects):
    return {
        "metadata.jsonl": json.dumps({"file_name": "a.jpg", "objects": objects}),
        "classes.txt": "dog\ncat",
    }


@pytest.mark.parametrize(
    "files",
    [
        {"boxes.csv": "XMin;XMax;YMin;YMax;Class;Filename\r\n20,0;60;10;30;cat;C:\\a.jpg\r\n;;;;;\r\n"},
        {
            "a.json": [
                {"imagefilename": "a.jpg", "annotation": [{"label": "cat", "coordinates": COORDINATES}]}
            ]
        },
        {"boxes.csv": f"sep=,\nMy boxes\n\n{CSV_HEADER}a.jpg,cat,20,10,60,30"},
        {"train.txt": '"/home/my data/a.jpg" 20,10,60,30,1', "classes.txt": "dog\ncat"},
        build_metadata({"bbox": [[20, 10, 40, 20]], "categories": [1]}),
        build_metadata([{"bbox": [20, 10, 40, 20], "label": "cat"}]),
    ],
)
def test_variant_gives_the_same_box(tmp_path, files):
    dataset = open_files(tmp_path, files)
    assert_boxes(dataset, [BOX])
    assert dataset.classes[dataset["train"][0].labels[0]] == "cat"


def test_hugging_face_boxes_that_fit_only_as_corners_are_read_so_and_reported(tmp_path):
    dataset = open_files(tmp_path, build_metadata({"bbox": [[40, 20, 70, 35]], "category": [0]}))
    assert_boxes(dataset, [[40, 20, 70, 35]])
    assert "(x0, y0, x1, y1)" in dataset.problems[0].message


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({"b.csv": CSV_HEADER + "a.jpg,cat,1,2,9,9\na.jpg,cat,1,x,9,9"}, "b.csv line 3: ymin is 'x'"),
        ({"b.csv": CSV_HEADER + "a.jpg,cat, black,1,2,9,9"}, "b.csv line 2: expected 6 values"),
        ({"_annotations.csv": "a.jpg,1,2,9,9,cat"}, "line 1: the header has no 'filename'"),
        ({"b.txt": "a.jpg 1,2,9,9,0\na.jpg 1,2,9,0"}, "b.txt line 2: expected .*'1,2,9,0'"),
        ({"b.txt": "a.jpg 1,2,9,9,1", "classes.txt": "cat"}, "b.txt line 1: class 1 is out of range"),
        (build_metadata({"bbox": [[1, 2, 9, 9]]}), "line 1: there are 1 boxes, but 0 categories"),
        (
            {"b.xml": '<annotations><image name="a.jpg">\n<box xtl="1"/></image></annotations>'},
            "line 2: .*'ytl'",
        ),
        ({"a.json": '{"shapes": [\n{"points": [[1, 2]],\n]}'}, "a.json line 3: JSON is malformed"),
        ({"b.json": [build_task(build_revision(RECTANGLE | {"x": None}))]}, "the task at index 0 is invalid"),
        ({"b.json": [{"image": "a.jpg", "annotations": [{"coordinates": COORDINATES}]}]}, "`label`"),
    ],
)
def test_invalid_file_is_rejected_with_its_location(tmp_path, files, message):
    with pytest.raises(UserError, match=message):
        open_files(tmp_path, files)
