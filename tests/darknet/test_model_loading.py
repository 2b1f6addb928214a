"""`open_model` and `open_pretrained` with each type of source."""

import json
import logging

import pytest

import yolojax
from tests.darknet.samples import GRID, SMALL, assert_trees_equal, build_random_model, write_darknet_files
from yolojax import zoo
from yolojax.darknet import parse_cfg, read_names
from yolojax.darknet.weights import compute_layer_end_offsets
from yolojax.errors import UserError
from yolojax.graph import with_classes
from yolojax.models.pretrained import COCO_IDS, COCO_NAMES, PRETRAINED_MODELS, get_coco_ids
from yolojax.storage.model_loading import open_model, open_pretrained

OFFICIAL_WEIGHTS = "data/yolov4_tiny/yolov4-tiny.weights"


@pytest.fixture
def info_log(caplog, monkeypatch):
    monkeypatch.setattr(logging.getLogger("yolojax"), "propagate", True)  # the CLI disables it
    caplog.set_level(logging.INFO, "yolojax")
    return caplog


@pytest.mark.parametrize(
    ("files", "expected"),
    [
        ({"net.names": "\ufeffcat\r\n 猫 \r\n\r\n", "other.names": "a\nb"}, ("cat", "猫")),
        ({"coco.names": "a\nb\nc", "obj.names": "cat\ndog"}, ("cat", "dog")),
        ({"obj.data": "classes= 2\nnames = data/pets.txt\n", "data/pets.txt": "cat\ndog"}, ("cat", "dog")),
        ({"obj.data": "names=C:\\darknet\\pets.txt", "pets.txt": "cat\ndog"}, ("cat", "dog")),
        ({"classes.txt": "cat\ndog", "obj.names": "cat\ndog\n"}, ("cat", "dog")),
        ({"pets.names": "cat\ndog", "cars.names": "bus\nvan"}, ("0", "1")),
        ({"coco.names": "a\nb\nc"}, ("0", "1")),
        ({}, ("0", "1")),
    ],
)
def test_names_search_requires_unambiguous_list_of_matching_length(tmp_path, info_log, files, expected):
    (tmp_path / "data").mkdir()
    for name, text in files.items():
        (tmp_path / name).write_bytes(text.encode())
    assert open_model(write_darknet_files(tmp_path)).names == expected
    assert ("`names`" in info_log.text) == (expected == ("0", "1"))


def test_explicit_names_must_match_class_count(tmp_path):
    (tmp_path / "three.txt").write_text("a\nb\nc")
    with pytest.raises(UserError, match=r"three\.txt: has 3 names, but the model has 2"):
        open_model(write_darknet_files(tmp_path), names=tmp_path / "three.txt")


@pytest.mark.parametrize("name", ["net_best.weights", "net_12000.weights"])
def test_cfg_lookup_ignores_checkpoint_suffix(tmp_path, name):
    assert open_model(write_darknet_files(tmp_path).rename(tmp_path / name)).graph == parse_cfg(SMALL)


def test_invalid_source_error_includes_hint(tmp_path):
    weights_without_cfg = write_darknet_files(tmp_path).rename(tmp_path / "no_cfg.weights")
    for source, hint in [
        (weights_without_cfg, "`cfg`"),
        ("yolov5", "yolov4-tiny"),
        (tmp_path / "net.cfg", r"a \.weights"),
    ]:
        with pytest.raises(UserError, match=hint):
            open_model(source)
    assert open_model(weights_without_cfg, cfg=tmp_path / "net.cfg").graph == parse_cfg(SMALL)


@pytest.mark.parametrize("load", [open_model, yolojax.load], ids=["model", "detector"])
def test_loaded_object_is_a_valid_source(tmp_path, load):
    source = load(write_darknet_files(tmp_path))
    model = getattr(source, "model", source)
    assert open_model(source) is model
    assert open_pretrained(source, zoo.yolov4_tiny()) is model
    (tmp_path / "pets.txt").write_text("cat\ndog")
    assert open_model(source, names=tmp_path / "pets.txt").names == ("cat", "dog")
    assert model.names == ("0", "1")
    with pytest.raises(UserError, match="Omit `cfg`"):
        open_model(source, cfg=tmp_path / "net.cfg")


def test_coco_ids_accept_alternative_spellings():
    spellings = {"aeroplane": "Airplane", "pottedplant": "potted_plant", "tvmonitor": "tv"}
    assert get_coco_ids([spellings.get(name, name) for name in COCO_NAMES]) == COCO_IDS
    assert get_coco_ids(COCO_NAMES[:-1]) is None


def test_coco_names_and_ids_match_annotations(shared):
    [annotations] = (shared / "data/coco_val2017/annotations").glob("instances*.json")
    categories = sorted(
        (entry["id"], entry["name"]) for entry in json.loads(annotations.read_text())["categories"]
    )
    ids, names = zip(*categories, strict=True)
    assert get_coco_ids(names) == ids
    assert get_coco_ids(names[::-1]) is None
    assert read_names(shared / "data/yolov4_tiny/coco.names") == COCO_NAMES


def test_official_file_is_identified_without_cfg(shared, tmp_path):
    (tmp_path / "download (1).weights").symlink_to(shared / OFFICIAL_WEIGHTS)
    model = open_model(tmp_path / "download (1).weights")
    assert (model.graph, model.names, model.category_ids) == (zoo.yolov4_tiny(), COCO_NAMES, COCO_IDS)


def test_pretrained_name_loads_from_cache(shared, tmp_path, monkeypatch):
    offline_model = PRETRAINED_MODELS["yolov4-tiny"]._replace(url="nowhere:/yolov4-tiny.weights")
    monkeypatch.setitem(PRETRAINED_MODELS, "yolov4-tiny", offline_model)
    monkeypatch.setenv("YOLOJAX_CACHE", str(tmp_path))
    monkeypatch.chdir(tmp_path)
    (tmp_path / "yolov4-tiny").mkdir()
    (tmp_path / "models").mkdir()
    (tmp_path / "models/yolov4-tiny.weights").write_bytes((shared / OFFICIAL_WEIGHTS).read_bytes())
    assert open_model("yolov4-tiny").graph == zoo.yolov4_tiny()


def test_download_error_suggests_training_from_scratch(tmp_path, monkeypatch):
    def raise_download_error(*_, hint):
        raise UserError(f"no network. {hint}")

    monkeypatch.setattr("yolojax.runtime.download.fetch_file", raise_download_error)
    with pytest.raises(UserError, match='or pass `weights="none"`'):
        open_pretrained("yolov4", zoo.yolov4())


@pytest.mark.parametrize("name", ["net.conv.3", "unrelated.conv.3"], ids=["with cfg", "without cfg"])
def test_partial_file_loads_for_fine_tuning_only(tmp_path, info_log, name):
    full_model, path = build_random_model(SMALL), tmp_path / name
    path.write_bytes(
        write_darknet_files(tmp_path).read_bytes()[: 20 + compute_layer_end_offsets(full_model.graph)[2]]
    )
    model = open_pretrained(path, with_classes(full_model.graph, 7))
    del full_model.variables["params"]["layer003"]
    assert_trees_equal(model.variables, full_model.variables)
    assert "partial file: loaded the first 2 of 3 weighted layers" in info_log.text
    with pytest.raises(UserError, match="partial backbone"):
        open_model(path, cfg=tmp_path / "net.cfg")


def test_class_count_is_inferred_from_file_size(tmp_path):
    path = write_darknet_files(tmp_path).rename(tmp_path / "no_cfg.weights")
    model = open_pretrained(path, with_classes(parse_cfg(SMALL), 7))
    assert model.graph == parse_cfg(SMALL)
    assert_trees_equal(model.variables, build_random_model(SMALL).variables)
    with pytest.raises(UserError, match="match neither"):
        open_pretrained(path, zoo.yolov4_tiny())


def test_v1_backbone_batch_norm_is_inferred_from_file_size(tmp_path):
    batch_norm_cfg = GRID.replace("[conv]", "[conv]\nbatch_normalize=1")
    data = write_darknet_files(tmp_path, batch_norm_cfg).read_bytes()[
        : 20 + compute_layer_end_offsets(parse_cfg(batch_norm_cfg))[1]
    ]
    (tmp_path / "extraction.conv.weights").write_bytes(data)
    assert open_pretrained(tmp_path / "extraction.conv.weights", parse_cfg(GRID)).graph == parse_cfg(
        batch_norm_cfg
    )


def test_classifier_initializes_common_layer_prefix(tmp_path):
    path = write_darknet_files(
        tmp_path, SMALL[: SMALL.index("filters=14")] + "filters=9\n[avgpool]\n[softmax]\n[cost]"
    )
    model = open_pretrained(path, parse_cfg(SMALL))
    assert (model.graph, list(model.variables["params"])) == (parse_cfg(SMALL), ["layer000", "layer002"])
    with pytest.raises(UserError, match="no detection head"):
        open_model(path)
