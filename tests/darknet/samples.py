"""Small cfgs that cover every layer type, and random weights for them."""

import math
from dataclasses import replace
from pathlib import Path

import msgspec
import numpy as np

from yolojax.darknet import parse_cfg, write_weights
from yolojax.graph import Graph, compute_variable_shapes, get_layer_name
from yolojax.models.model import Model


def expand_cfg(compact_text: str) -> str:
    """Convert whitespace-separated section headers and options to one per line."""
    return "\n".join(compact_text.split()) + "\n"


SMALL = expand_cfg("""
    [net] width=64 height=32 channels=3
    [convolutional] batch_normalize=1 filters=8 size=3 stride=2 pad=1 activation=leaky
    [maxpool] size=2 stride=2
    [convolutional] batch_normalize=1 filters=8 size=3 stride=2 pad=1 activation=mish
    [convolutional] filters=14 size=1 activation=linear
    [yolo] mask=1,2 anchors=4,4,8,12,20,10 classes=2 num=3 scale_x_y=1.1
""")
ANCHORED = expand_cfg("""
    [net] width=48 height=32 channels=1 letter_box=1
    [conv] batch_normalize=1 filters=8 size=3 stride=2 pad=1 activation=mish
    [conv] batch_normalize=1 filters=8 groups=8 size=5 pad=1 activation=relu6
    [route] layers=-1,0 groups=2 group_id=1
    [conv] filters=12 size=1 activation=swish
    [shortcut] from=-3,-4 activation=leaky
    [conv] filters=4 size=3 padding=1 activation=relu
    [shortcut] from=4
    [maxpool] size=2 stride=2
    [maxpool] size=2 stride=1
    [dropout] probability=.15
    [conv] filters=16 activation=logistic
    [yolo] mask=1,2 anchors=4,4,8.5,12,20,10 classes=3 num=3 scale_x_y=2 new_coords=1
    [route] layers=-3
    [upsample] stride=2 scale=.5
    [conv] filters=8 activation=linear
    [yolo] mask=0 anchors=4,4,8.5,12,20,10 classes=3 num=3 nms_kind=diounms beta_nms=.8
""")
GRID = expand_cfg("""
    [net] width=20 height=18 channels=3
    [crop] crop_width=16 crop_height=12
    [conv] filters=4 size=3 stride=2 pad=1 activation=leaky
    [local] filters=5 size=3 stride=2 pad=1 activation=leaky
    [connected] output=9 batch_normalize=1 activation=leaky
    [connected] output=52 activation=linear
    [detection] classes=3 coords=4 side=2 num=2 sqrt=1 softmax=1
""")
ATTENTION = expand_cfg("""
    [net] width=48 height=32 channels=3 letter_box=1
    [conv] batch_normalize=1 filters=8 size=3 stride=2 pad=1 activation=leaky
    [conv] filters=8 size=3 dilation=2 pad=1 activation=logistic
    [sam] from=-2 activation=leaky
    [batchnorm]
    [avgpool]
    [conv] filters=8 activation=logistic
    [scale_channels] from=-3
    [conv] filters=1 activation=logistic
    [scale_channels] from=-2 scale_wh=1
    [local_avgpool] size=3 stride=1
    [local_avgpool] size=2 stride=1
    [reorg3d] stride=2
    [conv] filters=16 size=3 stride=2 dilation=3 pad=1 activation=swish
    [conv] filters=14 activation=linear
    [yolo] mask=0,1 anchors=14,18,20,10 classes=2 num=2 nms_kind=diounms
""")
REGION = expand_cfg("""
    [net] width=48 height=32 channels=3
    [conv] batch_normalize=1 filters=8 size=3 stride=2 pad=1 activation=leaky
    [maxpool] size=3 stride=2
    [reorg] stride=2
    [conv] filters=16 activation=linear
    [region] anchors=1.5,2,3,1.25 bias_match=1 classes=3 coords=4 num=2 softmax=1
""")
RESULT_CFGS = {"attention": ATTENTION, "region": REGION, "diou": SMALL + "nms_kind=diounms"}
RESULT_IMAGE, RESULT_SCORE = np.random.default_rng(0).integers(0, 256, (45, 111, 3), np.uint8), 0.1


def build_random_model(graph: Graph | str) -> Model:
    graph = parse_cfg(graph) if isinstance(graph, str) else graph
    rng = np.random.default_rng(0)

    def sample_array(name, shape):
        if name in ("scale", "var"):
            return rng.uniform(0.5, 1.5, shape).astype(np.float32)
        std = math.prod(shape[:-1]) ** -0.5 if name == "kernel" else 0.3
        return rng.normal(0, std, shape).astype(np.float32)

    variables = {"params": {}, "batch_stats": {}}
    for index, collections in compute_variable_shapes(graph).items():
        for collection, shapes in collections.items():
            variables[collection][get_layer_name(index)] = {
                name: sample_array(name, shape) for name, shape in shapes.items()
            }
    return Model(graph, variables, tuple(f"type {label}" for label in range(graph.classes)))


def build_low_variance_model(text=SMALL):
    """Return a random model whose first layer's variances are close to the batch-norm epsilon."""
    model = build_random_model(text)
    params, stats = (model.variables[collection]["layer000"] for collection in ("params", "batch_stats"))
    params["kernel"] *= 0.003
    stats["mean"] *= 0.003
    stats["var"] *= 0.003**2
    return model


def replace_graph_fields(model, **fields):
    return replace(model, graph=msgspec.structs.replace(model.graph, **fields))


def write_darknet_files(directory: Path, text: str = SMALL) -> Path:
    """Write `net.cfg` and `net.weights`, and return the path of the weights."""
    model = build_random_model(text)
    (directory / "net.cfg").write_text(text)
    write_weights(directory / "net.weights", model.graph, model.variables)
    return directory / "net.weights"


def assert_trees_equal(actual, expected):
    assert actual.keys() == expected.keys()
    for key in actual:
        assert_equal = assert_trees_equal if isinstance(actual[key], dict) else np.testing.assert_array_equal
        assert_equal(actual[key], expected[key])
