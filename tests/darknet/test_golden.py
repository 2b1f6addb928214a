"""Comparison of network outputs with Darknet's golden outputs, and of the zoo with the official files."""

import math

import numpy as np
import pytest
from msgspec.structs import replace

import yolojax
from yolojax import zoo
from yolojax.darknet import format_cfg, parse_cfg, read_cfg
from yolojax.darknet.weights import compute_layer_end_offsets
from yolojax.graph import compute_variable_shapes
from yolojax.storage.model_loading import open_model

NETWORKS = [
    *("yolov1", "yolov1-tiny", "yolov3", "yolov3-tiny", "yolov3-tiny-prn"),
    *("yolov4", "yolov4-csp", "yolov4-tiny", "yolov4-tiny-3l"),
]
PRETRAINED = {
    "yolov4-tiny": "yolov4_tiny",
    "yolo-fastest-1.1": "yolo_fastest/ModelZoo/yolo-fastest-1.1_coco",
}
# Files in golden/pretrained that do not contain Darknet head outputs.
EXCLUDED_GOLDEN_NAMES = {"yolox-nano", "yolox-tiny", "yolov4_activation_moments"}


def write_seeded_weights(layout, path):
    """Sample each (count, low, high) row of `layout` in chunks: one YOLOv1 array has 113 million elements."""
    rng, chunk_size = np.random.RandomState(0), 1 << 20
    with path.open("wb") as file:
        np.array([0, 2, 5, 0, 0], "<i4").tofile(file)
        for count, low, high in layout:
            for start in range(0, int(count), chunk_size):
                rng.uniform(low, high, min(chunk_size, int(count) - start)).astype("<f4").tofile(file)


def assert_head_outputs_close(detector, golden):
    heads = detector.raw(golden["image"][None])
    expected_heads = [
        golden[f"head{index}"] for index in range(sum(key.startswith("head") for key in golden))
    ]
    errors = [abs(actual[0] - expected).max() for actual, expected in zip(heads, expected_heads, strict=True)]
    print(f"largest difference {max(errors):.1e}")
    assert all(error < 1e-3 for error in errors)


def test_all_golden_files_are_covered(shared):
    golden_names = {path.stem for path in (shared / "golden/networks").glob("*.npz")}
    assert golden_names == set(NETWORKS)
    pretrained_names = {path.stem for path in (shared / "golden/pretrained").glob("*.npz")}
    assert pretrained_names - EXCLUDED_GOLDEN_NAMES == set(PRETRAINED)


@pytest.mark.parametrize("name", NETWORKS)
def test_seeded_network_outputs_match_darknet(shared, tmp_path, name):
    golden, weights = np.load(shared / f"golden/networks/{name}.npz"), tmp_path / "seeded.weights"
    try:
        write_seeded_weights(golden["layout"], weights)
        detector = yolojax.load(weights, cfg=shared / f"golden/networks/{name}.cfg")
    finally:
        weights.unlink()  # pytest retains temporary directories, and this file is up to 790 MB
    assert_head_outputs_close(detector, golden)


@pytest.mark.parametrize("name", PRETRAINED)
def test_pretrained_model_outputs_match_darknet(shared, name):
    detector = yolojax.load(shared / "data" / PRETRAINED[name] / f"{name}.weights")
    assert_head_outputs_close(detector, np.load(shared / f"golden/pretrained/{name}.npz"))


@pytest.mark.parametrize(
    ("name", "graph"),
    [
        ("yolov4", zoo.yolov4()),
        ("yolov4-tiny", zoo.yolov4_tiny()),
        ("yolov1", zoo.yolov1(boxes=3, batch_norm=True, local=True)),
        ("yolov1-tiny", zoo.yolov1_tiny()),
    ],
)
def test_zoo_graph_equals_official_cfg(shared, name, graph):
    official = read_cfg(shared / f"golden/networks/{name}.cfg")
    assert replace(official, width=graph.width, height=graph.height) == graph


@pytest.mark.parametrize(
    ("graph", "param_count", "batch_stat_count", "file_size"),
    [
        (zoo.yolov4(), 64_363_101, 66_304, 257_717_640),
        (zoo.yolov4(20), 64_040_001, 66_304, 256_425_240),
        (zoo.yolov4_tiny(), 6_056_606, 6_208, 24_251_276),
        (zoo.yolov4_tiny(20), 5_918_006, 6_208, 23_696_876),
        (zoo.yolov1(), 271_703_550, 0, 1_086_814_220),
        (zoo.fast_yolo(), 45_089_374, 0, 180_357_516),
        (zoo.yolov1(boxes=3, batch_norm=True, local=True), 197_301_875, 26_368, 789_312_992),
        (zoo.yolov1_tiny(), 27_095_374, 4_576, 108_399_820),
    ],
)
def test_zoo_parameter_counts_match_darknet(graph, param_count, batch_stat_count, file_size):
    def count_elements(collection):
        layers = compute_variable_shapes(graph).values()
        return sum(math.prod(shape) for layer in layers for shape in layer.get(collection, {}).values())

    assert (count_elements("params"), count_elements("batch_stats")) == (param_count, batch_stat_count)
    assert 20 + max(compute_layer_end_offsets(graph).values()) == file_size


def test_yolov7_tiny_file_is_recognized_without_its_cfg(shared, tmp_path):
    directory = shared / "data/yolov7_tiny"
    (tmp_path / "renamed.weights").symlink_to(directory / "yolov7-tiny.weights")
    assert open_model(tmp_path / "renamed.weights").graph == read_cfg(directory / "yolov7-tiny.cfg")


def test_official_backbone_files_end_at_layer_boundary():
    assert 20 + compute_layer_end_offsets(zoo.yolov4(3))[136] == 170_038_676  # yolov4.conv.137
    assert 20 + compute_layer_end_offsets(zoo.yolov4_tiny(3))[28] == 19_789_716  # yolov4-tiny.conv.29


def test_all_real_cfgs_round_trip(shared):
    graphs = [read_cfg(path) for path in shared.rglob("*.cfg")]
    assert len(graphs) >= 14
    assert all(parse_cfg(format_cfg(graph)) == graph for graph in graphs)
