"""Adapting a network and its pretrained weights to a dataset."""

import dataclasses
from pathlib import Path

import numpy as np
import pytest

from yolojax import network, zoo
from yolojax.config import Config, load_config, override
from yolojax.data import open_dataset
from yolojax.decode import split_grid
from yolojax.graph import Graph
from yolojax.layers import Dense, Dropout, Grid
from yolojax.models.anchors import compute_anchor_coverage, fit_anchors
from yolojax.storage.model_loading import open_model
from yolojax.structs import Record
from yolojax.training.initialization import initialize_model, initialize_variables
from yolojax.training.input_fitting import fit_graph_to_data


@pytest.mark.parametrize("names", [("Dog", "gizmo", "airplane"), ("dogs", "gizmos", "Airplanes")])
def test_predictor_transfers_box_weights_and_matching_classes(shared, dataset_directory, names):
    weights = shared / "data/yolov4_tiny/yolov4-tiny.weights"
    dataset = dataclasses.replace(open_dataset(dataset_directory), classes=names)
    config = Config(zoo.yolov4_tiny(), weights=str(weights))
    model, *_ = initialize_model(config, dataset)
    expected, actual = open_model(weights).variables["params"], model.variables["params"]
    np.testing.assert_array_equal(actual["layer028"]["kernel"], expected["layer028"]["kernel"])
    old, new = (params["layer029"]["kernel"].reshape(512, 3, -1) for params in (expected, actual))
    np.testing.assert_array_equal(new[..., [0, 1, 2, 3, 4, 5, 7]], old[..., [0, 1, 2, 3, 4, 5 + 16, 5 + 4]])
    assert 0 < abs(new[..., 6]).max() < 0.01


def test_darknet_weights_replace_the_network_and_input_size(shared, dataset_directory):
    weights = shared / "data/yolo_fastest/Yolo-Fastest/VOC/yolo-fastest.weights"
    model, *_ = initialize_model(
        override(load_config("v4_tiny"), {"weights": str(weights)}), open_dataset(dataset_directory)
    )
    assert len(model.graph.layers) == len(open_model(weights).graph.layers)
    assert (model.graph.classes, model.graph.width, model.graph.height) == (3, 320, 320)


def test_dense_grid_predictor_is_initialized_as_pointwise():
    head = Grid(3, side=4)
    graph = Graph((Dropout(0.5), Dense(head.input_channels), head), 4, 4, channels=5)
    images = np.zeros((2, 4, 4, 5), np.float32)
    images[1, 2, 1] = 1
    blank, marked = (
        split_grid(raw, head) for raw in network.apply(graph, initialize_variables(graph, 0), images)[0]
    )
    for before, after in zip(blank, marked, strict=True):
        assert np.argwhere((before != after).reshape(4, 4, -1).any(-1)).tolist() == [[2, 1]]


@pytest.mark.parametrize(
    ("image_size", "box", "changes", "size", "crop_size"),
    [
        ((1200, 400), 100, {}, (672, 256), (672, 256)),
        ((640, 640), 400, {}, (288, 288), (288, 288)),
        ((4000, 4000), 150, {}, (640, 640), (416, 416)),
        ((4000, 4000), 10, {}, (416, 416), (416, 416)),  # with tiles
        ((640, 640), 10, {}, (640, 640), (416, 416)),
        ((4000, 1000), 10, {"train.image_size": 96}, (96, 96), (96, 96)),
    ],
)
def test_input_size_follows_aspect_ratio_and_object_size(image_size, box, changes, size, crop_size):
    flags = np.zeros(1, bool)
    record = Record(Path(), *image_size, np.float32([[0, 0, box, box]]), np.zeros(1, int), flags, flags)
    graph, actual = fit_graph_to_data(
        zoo.yolov4_tiny(), override(load_config("v4_tiny"), changes).train, [record], is_pretrained=False
    )
    assert ((graph.width, graph.height), actual) == (size, crop_size)
    assert sorted(anchor_index for head in graph.heads.values() for anchor_index in head.mask) == list(
        range(6)
    )


@pytest.mark.parametrize(("box", "is_kept"), [((80, 80), True), ((300, 20), False)])
def test_pretrained_anchors_are_kept_if_they_cover_and_all_are_masked(box, is_kept):
    flags = np.zeros(1, bool)
    record = Record(Path(), 416, 416, np.float32([[0, 0, *box]]), np.zeros(1, int), flags, flags)
    graph, _ = fit_graph_to_data(
        zoo.yolov4_tiny(), load_config("v4_tiny").train, [record], is_pretrained=True
    )
    coarse, fine = graph.heads.values()
    assert {*fine.mask, *coarse.mask} == set(range(len(fine.anchors)))
    assert (
        [fine.anchors[anchor_index] for anchor_index in fine.mask] == list(zoo.TINY_ANCHORS[1:4])
    ) == is_kept


@pytest.mark.parametrize("sizes", [[[4, 90], [5, 100], [300, 20]], [[7, 7]]])
def test_fitted_anchors_are_distinct_and_cover_extreme_shapes(sizes):
    sizes = np.array(sizes, np.float32)
    anchors = fit_anchors(sizes, 3)
    assert compute_anchor_coverage(sizes, anchors) == 1 > compute_anchor_coverage(sizes, zoo.TINY_ANCHORS)
    assert len(set(anchors)) == 3
