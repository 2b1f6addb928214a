"""In every format and layout, a dataset reads back unchanged, and no stray file changes it silently."""

import re
import tempfile
import zipfile
from pathlib import Path

import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st

from tests.data.samples import HEIGHT, WIDTH, YOLO_ROW, build_coco_json, build_voc_xml, write_files
from tests.data.writers import LAYOUTS, WRITERS, Sample, build_files, read_samples
from yolojax.data import open_dataset
from yolojax.data.formats.registry import FORMATS
from yolojax.errors import UserError

CLASSES = ["cat", "traffic light", "train", "test_tube", "Größe <1>", "0", "猫"]
SAMPLES = {
    "train": [Sample("a 1.jpg", [("cat", (20, 10, 60, 30)), ("猫", (0, 0, 9, 9))]), Sample("b.jpg", [])],
    "val": [Sample("é.jpg", [("traffic light", (1, 2, 80, 40))])],
}
each_format = pytest.mark.parametrize("format", WRITERS)


@st.composite
def draw_corners(draw):
    x0, y0 = draw(st.integers(0, WIDTH - 2)), draw(st.integers(0, HEIGHT - 2))
    return x0, y0, draw(st.integers(x0 + 2, WIDTH)), draw(st.integers(y0 + 2, HEIGHT))


@st.composite
def draw_samples(draw):
    objects = st.tuples(st.sampled_from(CLASSES), draw_corners())
    stems = st.text("abxé 1.-_,", max_size=5).map(lambda text: f"i{text}n")
    return {
        split: sorted(
            Sample(f"{stem}.jpg", draw(st.lists(objects, min_size=index == 0, max_size=3, unique=True)))
            for index, stem in enumerate(draw(st.lists(stems, min_size=1, max_size=3, unique=True)))
        )
        for split in draw(st.sampled_from([("train",), ("train", "val"), ("train", "val", "test")]))
    }


def test_every_format_has_a_writer():
    assert WRITERS.keys() == FORMATS.keys()


@each_format
@pytest.mark.parametrize("layout", LAYOUTS)
@settings(max_examples=5)
@given(samples=draw_samples(), classes=st.permutations(CLASSES))
def test_random_dataset_reads_back(format, layout, samples, classes):
    with tempfile.TemporaryDirectory() as directory:
        dataset = open_dataset(write_files(Path(directory), build_files(format, layout, samples, classes)))
    assert (dataset.format, read_samples(dataset), dataset.problems) == (format, samples, ())


WORDS = [
    "train",
    "val",
    "test",
    "eval",
    "dev",
    "images",
    "labels",
    "classes",
    "data",
    "old",
    "b",
    "a 1",
    "_annotations",
]
stray_names = st.lists(
    st.sampled_from(WORDS) | st.text("abtes_ 2é", min_size=1, max_size=5), min_size=1, max_size=2
)
stray_paths = st.builds(
    lambda parts, suffix: "/".join(map("_".join, parts)) + suffix,
    st.lists(stray_names, min_size=1, max_size=3),
    st.sampled_from(
        [".jpg", ".png", ".txt", ".xml", ".json", ".jsonl", ".csv", ".yaml", ".names", ".md", ""]
    ),
)
stray_contents = st.sampled_from(
    [
        ...,
        "",
        "b\n",
        "dog\nfox\n",
        "{}",
        "[]",
        "names: [dog]",
        YOLO_ROW,
        build_voc_xml(),
        build_coco_json("b.jpg"),
    ]
) | st.binary(max_size=20)


@each_format
@settings(max_examples=25)
@given(
    layout=st.sampled_from(list(LAYOUTS)),
    strays=st.dictionaries(stray_paths, stray_contents, min_size=1, max_size=2),
)
def test_stray_files_change_nothing_or_are_reported(format, layout, strays):
    files = build_files(format, layout, SAMPLES, CLASSES)
    paths = [*files, *strays]
    assume(len(set(paths)) == len(paths) and not any(a.startswith(f"{b}/") for a in paths for b in paths))
    with tempfile.TemporaryDirectory() as directory:
        dataset = open_dataset(write_files(Path(directory), files | strays), strict=False)
    actual = read_samples(dataset)
    # A stray image with a stray label file is one more sample.
    keeps_samples = all(sample in actual.get(split, ()) for split in SAMPLES for sample in SAMPLES[split])
    assert actual == SAMPLES or dataset.problems or (keeps_samples and len(strays) == 2)


@each_format
@settings(max_examples=20)
@given(
    token_index=st.integers(0, 200),
    replacement=st.sampled_from(
        ["", "null", "[]", "{}", '""', "-1", "1e999", "nan", "9" * 30, "../x", r"\u0000"]
    ),
)
def test_corrupt_label_file_is_read_or_reported_without_an_exception(format, token_index, replacement):
    files = build_files(format, "adjacent", {"train": SAMPLES["train"]}, CLASSES)
    name = next(name for name in files if "classes" not in name)
    tokens = list(re.finditer(r"\[[^\[\]]*\]|\{[^{}]*\}" if token_index % 4 == 0 else r"[\w.]+", files[name]))
    assume(tokens)
    token = tokens[token_index % len(tokens)]
    files[name] = files[name][: token.start()] + replacement + files[name][token.end() :]
    with tempfile.TemporaryDirectory() as directory:
        dataset = open_dataset(write_files(Path(directory), files), strict=False)
    assert dataset.problems or len(dataset["train"]) == 2


@each_format
@pytest.mark.parametrize(
    "save",
    [
        lambda text: "\ufeff" + text.replace("\n", "\r\n") + "\r\n\r\n",
        lambda text: text.replace("traffic light", "traffic\u00a0light"),
    ],
    ids=["notepad", "no-break space"],
)
def test_file_saved_again_gives_the_same_result(tmp_path, format, save):
    files = build_files(format, "adjacent", SAMPLES, CLASSES)
    files = {name: content if content is ... else save(content) for name, content in files.items()}
    assert read_samples(open_dataset(write_files(tmp_path, files))) == SAMPLES


@each_format
def test_utf_16_gives_the_same_result_or_names_the_encoding(tmp_path, format):
    files = build_files(format, "adjacent", SAMPLES, CLASSES)
    write_files(
        tmp_path, {name: text if text is ... else text.encode("utf-16") for name, text in files.items()}
    )
    if format in ("voc", "cvat"):
        assert read_samples(open_dataset(tmp_path)) == SAMPLES
    else:
        with pytest.raises(UserError, match="not UTF-8"):
            open_dataset(tmp_path)


@each_format
def test_zip_opens_like_its_directory(tmp_path, format, monkeypatch):
    monkeypatch.setenv("YOLOJAX_CACHE", str(tmp_path / "cache"))
    root = write_files(tmp_path / "data", files := build_files(format, "split first", SAMPLES, CLASSES))
    with zipfile.ZipFile(tmp_path / "export.zip", "w") as archive:
        for name in files:
            archive.writestr(name.replace("/", "\\"), (root / name).read_bytes())
    for _ in range(2):
        assert read_samples(open_dataset(tmp_path / "export.zip")) == SAMPLES
    assert len(list((tmp_path / "cache/archives").iterdir())) == 1


def test_zip_cannot_write_outside_the_cache_or_expand_without_limit(tmp_path, monkeypatch):
    monkeypatch.setenv("YOLOJAX_CACHE", str(tmp_path / "cache"))
    with zipfile.ZipFile(file := tmp_path / "export.zip", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("..\\..\\..\\..\\..\\outside.txt", bytes(1 << 20))
    with monkeypatch.context() as patch:
        patch.setattr("yolojax.data.discovery.archive.UNCHECKED_BYTES", 0)
        with pytest.raises(UserError, match="over 200 times its size"):
            open_dataset(file)
    dataset = open_dataset(file, strict=False)
    assert list(tmp_path.rglob("outside.txt")) == [dataset.root / "outside.txt"]
    file.write_bytes(file.read_bytes()[:-30])
    with pytest.raises(UserError, match="truncated or corrupt"):
        open_dataset(file)
