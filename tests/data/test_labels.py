"""Parsing, repair and rejection of label file variants."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import ExifTags, Image

from tests.data.samples import (
    BOX,
    DATA_YAML,
    YOLO_ROW,
    build_coco_json,
    build_voc_object,
    build_voc_xml,
    encode_random_image,
    write_files,
    write_voc_dataset,
    write_yolo_dataset,
)
from yolojax.data import open_dataset
from yolojax.data.discovery import files
from yolojax.errors import UserError
from yolojax.images import read_image


def get_train_boxes(dataset):
    return [box for record in dataset["train"] for box in record.boxes.astype(float).round(3).tolist()]


def write_coco_dataset(root, labels):
    return write_files(root, {"labels.json": labels, "a.jpg": ...})


def write_yaml_dataset(root, description):
    return write_yolo_dataset(root, YOLO_ROW, description)


PART_XML = (
    "<part><name>head</name><bndbox><xmin>1</xmin><ymin>1</ymin><xmax>9</xmax><ymax>9</ymax></bndbox></part>"
)
ENTITY_XML = '<!DOCTYPE a [<!ENTITY e "cat">]>' + build_voc_xml(build_voc_object(name="&e;"))


@pytest.mark.parametrize(
    ("write_dataset", "content"),
    [
        (write_yolo_dataset, "0,0.5,0.5,0.5,0.5"),
        (write_yolo_dataset, "0, 0.5, 0.5, 0.5, 0.5,"),
        (write_yolo_dataset, "0\t.5\t5e-1\t0.5\t0.5\t"),
        (write_yolo_dataset, "\ufeff\r\n0.0  0.5 0.5\u00a00.5 0.5 \r\n\r\n"),
        (write_yolo_dataset, "0 0,5 0,5 0,5 0,5"),
        (write_yolo_dataset, '"0";"0,5";"0,5";"0,5";"0,5"'),
        (write_yolo_dataset, "# comment\n0 0.5 0.5 0.5 0.5 # a cat"),
        (write_yolo_dataset, "0 0.25 0.25 0.75 0.3 0.5 0.75"),
        (write_voc_dataset, build_voc_xml(size=None)),
        (write_voc_dataset, build_voc_xml(size=(0, 0))),
        (
            write_voc_dataset,
            build_voc_xml(build_voc_object((" 21.0 ", "\n11", 60, 30), " cat\n", "<difficult/>")),
        ),
        (write_voc_dataset, "\ufeff" + build_voc_xml().replace("\n", "\r\n")),
        (write_voc_dataset, build_voc_xml().encode("utf-16")),
        (write_voc_dataset, build_voc_xml().replace("<annotation>", '<annotation xmlns="urn:x">')),
        (write_voc_dataset, build_voc_xml().replace("object>", "Object>").replace("xmin>", "XMin>")),
        (write_coco_dataset, "\ufeff" + build_coco_json("a.jpg").replace("\n", "\r\n")),
        (
            write_coco_dataset,
            build_coco_json("a.jpg", bbox=["20", "10.0", 40, 20.0], image_id="0", iscrowd=0.0, area=None),
        ),
        (write_yaml_dataset, "\ufefftrain: ./images/\r\nnc: 2\r\nnames:\r\n  1: dog\r\n  0: cat\r\n"),
        (write_yaml_dataset, "path: .\ntrain: [images]\nval: null\nnames:\n- cat"),
    ],
)
def test_syntax_variant_parses_like_canonical_file(tmp_path, write_dataset, content):
    dataset = open_dataset(write_dataset(tmp_path, content))
    assert (get_train_boxes(dataset), dataset.classes[dataset["train"][0].labels[0]], dataset.problems) == (
        [BOX],
        "cat",
        (),
    )


@pytest.mark.parametrize(
    ("write_dataset", "content", "message"),
    [
        (
            write_yolo_dataset,
            YOLO_ROW + "\n2 0.5 0.5 0.1 0.1",
            r"a\.txt line 3: class 2 is out of range .* one-based",
        ),
        (write_yolo_dataset, "-1 0.5 0.5 0.1 0.1", "class -1 is out of range"),
        (write_yolo_dataset, "0 40 20 40 20", r"a\.txt line 1: 40 is probably a pixel value"),
        (write_yolo_dataset, "0.5 0.5 0.5 0.5 0", "not an integer"),
        (write_yolo_dataset, "0 0.5 0.5 0.5 0.5 0.9", "got 6"),
        (write_yolo_dataset, "0 0.5 0.5 nan 0.5", "line 1: .*not finite"),
        (write_yolo_dataset, "class x y w h\n" + YOLO_ROW, "line 1: expected the numbers"),
        (write_yolo_dataset, YOLO_ROW.encode("utf-16"), "not UTF-8"),
        (write_yolo_dataset, "", "no labels were found"),
        (write_yolo_dataset, YOLO_ROW * 10_001, "exceed the limit of 10,000"),
        (
            write_voc_dataset,
            build_voc_xml(build_voc_object(), build_voc_object(("45,7", 1, 60, 30))),
            r"a\.xml line 3: <xmin> is '45,7'",
        ),
        (
            write_voc_dataset,
            build_voc_xml("<object><name>cat</name></object>"),
            "line 2: this object has no <bndbox>",
        ),
        (write_voc_dataset, build_voc_xml(build_voc_object(name="R&D")), "line 2: the XML is malformed"),
        (write_voc_dataset, build_voc_xml(build_voc_object((0.25, 0.25, 0.75, 0.75))), "units"),
        (write_voc_dataset, ENTITY_XML, "entities"),
        (write_voc_dataset, ENTITY_XML.encode("utf-16"), "entities"),
        (write_voc_dataset, '<?xml version="1.0" encoding="GBK"?>' + build_voc_xml(), "Save it as UTF-8"),
        (write_voc_dataset, build_voc_xml(size=(40, 80)).replace("60", "35"), "rotated or cropped"),
        (
            write_coco_dataset,
            build_coco_json("a.jpg", category_id=7),
            r"annotations\[0\] has the category id 7",
        ),
        (write_coco_dataset, build_coco_json("a.jpg", bbox=[]), r"annotations\[0\].*bbox"),
        (
            write_coco_dataset,
            build_coco_json("a.jpg").replace('"height": 40', '"height": 40,'),
            r"labels\.json line \d+: .*malformed",
        ),
        (
            write_coco_dataset,
            build_coco_json("a.jpg", categories=((1, "cat"), (1, "dog"))),
            "same category id",
        ),
        (write_coco_dataset, build_coco_json("a.jpg", categories=((1, ""),)), "class name '' is empty"),
        (write_yaml_dataset, "", r"data\.yaml: expected the keys"),
        (write_yaml_dataset, DATA_YAML + "nc: 3", "3 classes, but there are 2 names"),
        (write_yaml_dataset, "train: images\nnames: {1: cat, 2: dog}", "consecutive class ids from 0"),
        (write_yaml_dataset, "train: images\nnames: cat, dog", "nor a list"),
        (
            write_yaml_dataset,
            'names: [cat]\ntrain: "C:\\Users\\images"',
            r"data\.yaml line 2: .*single quotes",
        ),
        (write_yaml_dataset, "train: elsewhere\nnames: [cat]", "elsewhere exists neither"),
        (write_yaml_dataset, "train: images\nnames: [café]".encode("cp1252"), "line 2: .*not UTF-8"),
    ],
    ids=lambda value: str(getattr(value, "__name__", value))[:30],
)
def test_invalid_file_is_rejected_with_cause(tmp_path, write_dataset, content, message):
    with pytest.raises(UserError, match=message):
        open_dataset(write_dataset(tmp_path, content))


@pytest.mark.parametrize(
    ("write_dataset", "content", "repaired_boxes", "kind"),
    [
        (write_yolo_dataset, YOLO_ROW + "0 0.5 0.5 1.037 0.5", [[0, 10, 80, 30]], "clipped"),
        (write_yolo_dataset, YOLO_ROW + "0 1.037 0.5 0.2 0.5", [[74.96, 10, 80, 30]], "outside"),
        (write_yolo_dataset, YOLO_ROW + "0 0.5 0.5 0 0.5", [], "Zero-area"),
        (write_yolo_dataset, YOLO_ROW + YOLO_ROW, [], "Duplicate"),
        (
            write_voc_dataset,
            build_voc_xml(build_voc_object((90, 11, 99, 30)), build_voc_object()),
            [],
            "outside",
        ),
        (
            write_voc_dataset,
            build_voc_xml(build_voc_object((30, 20, 11, 6)), build_voc_object()),
            [[10, 5, 30, 20]],
            "swapped",
        ),
    ],
)
def test_invalid_box_is_repaired_and_reported(tmp_path, caplog, write_dataset, content, repaired_boxes, kind):
    dataset = open_dataset(write_dataset(tmp_path, content))
    assert sorted(get_train_boxes(dataset)) == sorted([BOX, *repaired_boxes])
    [problem] = dataset.problems
    assert (problem.file.stem, problem.line, problem.fatal) == ("a", 2, False)
    assert kind in problem.kind
    assert f"{problem.kind} (1)" in caplog.text


def test_voc_parses_fractional_and_zero_coordinates_and_difficult_flag(tmp_path):
    objects = build_voc_object((45.7, 0, 60, 30), extra="<difficult>1</difficult>"), build_voc_object()
    dataset = open_dataset(write_voc_dataset(tmp_path, build_voc_xml(*objects)))
    assert get_train_boxes(dataset) == [[44.7, 0, 60, 30], BOX]
    assert dataset["train"][0].difficult.tolist() == [True, False]


def test_yaml_class_names_are_not_coerced(tmp_path):
    assert open_dataset(write_yaml_dataset(tmp_path, "train: images\nnames: [no, 010, 1.10]")).classes == (
        "no",
        "010",
        "1.10",
    )


def test_keypoints_are_not_parsed_as_polygon(tmp_path):
    assert get_train_boxes(
        open_dataset(
            write_yolo_dataset(tmp_path, "0 .5 .5 .5 .5 .1 .1 2 .9 .9 2", DATA_YAML + "kpt_shape: [2, 3]")
        )
    ) == [BOX]


@pytest.mark.parametrize("ids", [(0, 1), (90, 3)])
def test_coco_category_ids_are_preserved(tmp_path, ids):
    dataset = open_dataset(
        write_coco_dataset(
            tmp_path, build_coco_json("a.jpg", categories=list(zip(ids, ("cat", "dog"), strict=True)))
        )
    )
    [label] = dataset["train"][0].labels
    assert (dataset.category_ids, dataset.classes[label], dataset.category_ids[label]) == (
        tuple(sorted(ids)),
        "dog",
        ids[1],
    )


def test_coco_categories_are_matched_by_name_across_splits(tmp_path):
    train = build_coco_json("a.jpg", categories=((1, "cat"), (2, "dog")))
    val = build_coco_json("b.jpg", categories=((1, "dog"),))
    dataset = open_dataset(
        write_files(tmp_path, {"train.json": train, "val.json": val, "a.jpg": ..., "b.jpg": ...})
    )
    assert [dataset.classes[records[0].labels[0]] for records in dataset.values()] == ["dog", "dog"]


@pytest.mark.parametrize("orientation", [5, 6, 7, 8])
def test_exif_orientation_is_applied_to_boxes_in_stored_coordinates(tmp_path, orientation):
    image, exif = Image.new("L", (80, 40)), Image.Exif()
    image.paste(255, (8, 16, 32, 32))
    exif[ExifTags.Base.Orientation] = orientation
    image.save(tmp_path / "a.jpg", exif=exif)
    dataset = open_dataset(write_files(tmp_path, {"a.xml": build_voc_xml(build_voc_object((9, 17, 32, 32)))}))
    ys, xs = np.nonzero(read_image(dataset["train"][0])[..., 0] > 127)
    assert get_train_boxes(dataset) == [[xs.min(), ys.min(), xs.max() + 1, ys.max() + 1]]
    assert "EXIF" in dataset.problems[0].message


@pytest.mark.parametrize(("size", "expected"), [((160, 80), [40, 20, 120, 60]), ((40, 20), [10, 5, 30, 15])])
def test_boxes_are_rescaled_to_actual_image_size(tmp_path, size, expected):
    dataset = open_dataset(write_voc_dataset(tmp_path, build_voc_xml(), encode_random_image(size=size)))
    assert (get_train_boxes(dataset), len(dataset.problems)) == ([expected], 1)


@pytest.mark.parametrize(
    ("suffix", "label"), [("txt", YOLO_ROW), ("xml", build_voc_xml())], ids=["yolo", "voc"]
)
def test_missing_label_files_are_background_up_to_limit(tmp_path, suffix, label):
    write_files(
        tmp_path,
        {f"{i}.jpg": ... for i in range(8)} | {f"{i}.{suffix}": "" if i else label for i in range(6)},
    )
    dataset = open_dataset(tmp_path)
    assert [record.boxes.shape for record in dataset["train"]] == [(1, 4)] + [(0, 4)] * 7
    assert [problem.file.name for problem in dataset.problems] == ["6.jpg", "7.jpg"]
    (tmp_path / f"5.{suffix}").unlink()
    with pytest.raises(UserError, match=r"3 of the 8 train images.*25%.*partially labelled"):
        open_dataset(tmp_path)


def test_label_file_without_image_is_reported(tmp_path):
    dataset = open_dataset(write_files(write_yolo_dataset(tmp_path, YOLO_ROW), {"labels/b.txt": YOLO_ROW}))
    assert [problem.file.name for problem in dataset.problems] == ["b.txt"]


def test_label_file_size_limit_is_enforced(tmp_path):
    with (write_yolo_dataset(tmp_path, YOLO_ROW) / "labels/a.txt").open("wb") as file:
        file.truncate(files.MAX_LABEL_BYTES + 1)
    with pytest.raises(UserError, match="limit of 64 MiB"):
        open_dataset(tmp_path)


@pytest.mark.parametrize(
    ("write_dataset", "valid_content"),
    [
        (write_yolo_dataset, YOLO_ROW * 2),
        (write_voc_dataset, build_voc_xml()),
        (write_coco_dataset, build_coco_json("a.jpg")),
        (write_yaml_dataset, DATA_YAML),
    ],
    ids=["yolo", "voc", "coco", "yaml"],
)
@given(
    position=st.floats(0, 1),
    deleted_count=st.integers(0, 4),
    inserted_text=st.text('-.,:/\\ \n"[{<e09é', max_size=3),
)
def test_random_edit_yields_valid_records_or_fatal_problem(
    tmp_path_factory, write_dataset, valid_content, position, deleted_count, inserted_text
):
    start = int(position * len(valid_content))
    content = valid_content[:start] + inserted_text + valid_content[start + deleted_count :]
    if write_dataset is write_yaml_dataset:
        content = content.replace("/", "").replace("\\", "").replace("..", "")  # keep paths in the dataset
    dataset = open_dataset(write_dataset(tmp_path_factory.mktemp("edited"), content), strict=False)
    assert dataset or any(problem.fatal for problem in dataset.problems)
    for record in dataset.get("train", ()):
        assert ((record.boxes >= 0) & (record.boxes <= [80, 40, 80, 40])).all()
        assert ((record.labels >= 0) & (record.labels < len(dataset.classes))).all()


@pytest.mark.parametrize(
    ("write_dataset", "content", "kind"),
    [
        (write_voc_dataset, build_voc_xml(build_voc_object(extra=PART_XML)), "<part> elements"),
        (write_yolo_dataset, "0 0.5 0.5 0.5 0.5 7", "track ids"),
        (write_yolo_dataset, "0 0.5 0.5 0.5 0.5 0.91 7", "track ids"),
        (write_coco_dataset, build_coco_json("a.jpg", keypoints=[30, 20, 2]), "sets of keypoints"),
    ],
)
def test_geometry_that_gives_no_box_is_reported(tmp_path, write_dataset, content, kind):
    dataset = open_dataset(write_dataset(tmp_path, content))
    assert get_train_boxes(dataset) == [BOX]
    assert [problem.message.partition(" are ignored: 1 ")[0] for problem in dataset.problems] == [kind]


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ("0 0.5 0.5 0.2 0.2 0.91 1", "a score and a track id, or a triangle"),
        ("0 0.5 0.5 0.2 0.2 0.91", "scores"),
    ],
)
def test_ambiguous_extra_columns_are_rejected(tmp_path, row, message):
    with pytest.raises(UserError, match=f"a.txt line 1: .*{message}"):
        open_dataset(write_yolo_dataset(tmp_path, row))


ROTATION_XML = "<attributes><attribute><name>rotation</name><value>90.0</value></attribute></attributes>"
ROTATED_BOX_XML = "<robndbox><cx>40</cx><cy>20</cy><w>40</w><h>20</h><angle>1.5707963</angle></robndbox>"


@pytest.mark.parametrize(
    ("write_dataset", "content"),
    [
        (write_voc_dataset, build_voc_xml(build_voc_object(extra=ROTATION_XML))),
        (write_voc_dataset, build_voc_xml(f"<object><name>cat</name>{ROTATED_BOX_XML}</object>")),
        (write_coco_dataset, build_coco_json("a.jpg", attributes={"occluded": False, "rotation": 90.0})),
        (write_coco_dataset, build_coco_json("a.jpg", bbox=[], segmentation=[[30, 0, 50, 9, 40, 40]])),
    ],
)
def test_rotated_box_and_polygon_give_their_enclosing_box(tmp_path, write_dataset, content):
    [box] = get_train_boxes(open_dataset(write_dataset(tmp_path, content)))
    assert box == pytest.approx([30, 0, 50, 40], abs=1e-4)
