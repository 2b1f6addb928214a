"""Reading and writing `.cfg` files."""

import re

import numpy as np
import pytest
from msgspec.structs import replace

import yolojax
from tests.darknet.samples import ANCHORED, GRID, SMALL, expand_cfg, write_darknet_files
from yolojax import zoo
from yolojax.darknet import format_cfg, parse_cfg, read_cfg, write_weights
from yolojax.errors import UserError
from yolojax.layers import Conv, Local, MaxPool, Route, Yolo


def test_cfg_options_are_parsed_into_graph():
    graph = parse_cfg(ANCHORED)
    assert (graph.width, graph.height, graph.channels, graph.letterbox) == (48, 32, 1, True)
    assert (graph.nms, graph.nms_exponent) == ("diou", 0.8)  # from the last head
    assert graph.layers[2] == Route((1, 0), groups=2, group=1)
    assert graph.layers[11] == Yolo(3, ((4, 4), (8.5, 12), (20, 10)), (1, 2), scale_xy=2, new_coords=True)


def test_defaults_match_darknet():
    graph = parse_cfg(
        expand_cfg("[network] width=8 height=8 channels=3 [conv] [max] stride=2 [conv] size=3 padding=2")
    )
    assert graph.layers == (
        Conv(1, activation="logistic"),
        MaxPool(2, 2, 1),
        Conv(1, 3, 1, 2, activation="logistic"),
    )


def test_greedynms_ignores_beta():
    graph = parse_cfg(SMALL + "nms_kind=greedynms\nbeta_nms=0.9")
    assert (graph.nms, graph.nms_exponent) == ("diou", 0.6)
    assert parse_cfg(SMALL).nms == "iou"


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ("mask=0", (24, 8, 8, 4)),
        ("mask=1", (24, 8, 16, 6)),
        ("mask=0 scale_x_y=1.25", (26, 6, 8, 4)),
        ("mask=0 new_coords=1", (24, 8, 4 * (4 / 3) ** 2, 2 * (4 / 3) ** 2)),
    ],
)
def test_cfg_options_control_box_decoding(tmp_path, options, expected):
    """A single cell outputs its biases: σ(t) is (3/4, 1/4) for the centre, and exp(t) is 2 for the size."""
    activation = "logistic" if "new_coords" in options else "linear"
    text = f"""[net] width=32 height=32 channels=1 [conv] filters=6 size=32 stride=32 activation={activation}
        [yolo] classes=1 num=2 anchors=4,2,8,3 {options}"""
    weights = write_darknet_files(tmp_path, expand_cfg(text))
    bias = np.log([3, 1 / 3, 2, 2, 99, 99])
    layer = {"kernel": np.zeros((32, 32, 1, 6)), "bias": bias}
    write_weights(weights, parse_cfg(expand_cfg(text)), {"params": {"layer000": layer}})
    boxes = yolojax.load(weights)(np.zeros((32, 32, 3), np.uint8)).boxes
    np.testing.assert_allclose(boxes, yolojax.boxes.cxcywh_to_xyxy([expected]), atol=1e-4)


@pytest.mark.parametrize(
    "transform_text",
    [
        lambda text: "\ufeff" + text.replace("\n", "\r\n"),
        lambda text: text.replace("\n", "\r"),
        lambda text: text.replace("=", " =\t").replace(",", " ,  "),
        lambda text: text.replace("\n", "  # was 3, or 4\n; note\n\n"),
        lambda text: text.replace("filters=14", "filters=14\nfilters=99").replace("20,10", "20,10,"),
        lambda text: text.replace("stride=2", "stride=2.0\nstopbackward=800\nstride_x=2\ndilation=1\nxnor=0"),
        lambda text: (
            text.replace("[net]", "[net]\nema_alpha=.9998\npolicy=sgdr") + "objectness_smooth=1\n----"
        ),
    ],
)
def test_formatting_variants_parse_identically(tmp_path, transform_text):
    path = tmp_path / "net.cfg"
    path.write_bytes(transform_text(SMALL).encode() + "\n# 注释".encode("gbk"))
    assert read_cfg(path) == parse_cfg(SMALL)


@pytest.mark.parametrize(
    ("section", "line"),
    [
        *(
            ("convolutional", f"{key}=1")
            for key in ("antialiasing", "xnor", "binary", "flipped", "coordconv")
        ),
        *(("convolutional", line) for line in ("dilation=0", "stride_x=1", "stride_y=3", "share_index=0")),
        *(("convolutional", line) for line in ("activation=gelu", "filters=0", "size=three", "dontload=1")),
        *(("maxpool", line) for line in ("maxpool_depth=1", "stride_x=1", "antialiasing=1", "stride=0")),
        *(("yolo", line) for line in ("nms_kind=cornersnms", "mask=1,3", "anchors=1,2,3", "new_coords=1")),
        *(("net", line) for line in ("channels=4", "width=99999999999999999999", "height=-32")),
    ],
)
def test_invalid_option_error_names_key_and_line(section, line):
    text = SMALL.replace(f"[{section}]", f"[{section}]\n{line}", 1)
    line_number = text.split("\n").index(line) + 1
    with pytest.raises(UserError, match=f"^net.cfg line {line_number}: {re.escape(line)} "):
        parse_cfg(text, "net.cfg")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", r"needs a \[net\]"),
        ("<html>", r"line 1: expected \[net\]"),
        (SMALL.replace("[maxpool]", "[crnn]"), r"line 12: \[crnn\] is not a supported layer"),
        (SMALL.replace("classes=2", "classes=3"), "line 26: .* needs 16 inputs for 3 classes.* outputs 14"),
        (SMALL.replace("width=64\n", ""), "line 1: .* has no width="),
        (SMALL.replace("filters=8", "filters=1000000"), "line 15: .* exceeds the limit"),
        (SMALL + "[route]\nlayers=-2\n" + "[upsample]\nstride=200\n" * 3, "line 36: .* exceeds the limit"),
        (SMALL + "[route]\nlayers=5", "line 33: layers=5 is out of range"),
        (SMALL + "[conv]", "line 32: .* reads a head's output"),
        (ANCHORED.replace("from=4", "from=4\nweights_type=per_feature"), "weights_type=per_feature is not"),
        (
            ANCHORED.replace("mask=0", "mask=0\nclasses=11").replace(
                "=8\nactivation=lin", "=16\nactivation=lin"
            ),
            "differs",
        ),
    ],
    ids=lambda value: value[-24:],
)
def test_invalid_network_is_rejected(text, message):
    with pytest.raises(UserError, match=message):
        parse_cfg(text)


@pytest.mark.parametrize(
    "graph", [parse_cfg(ANCHORED), parse_cfg(GRID), zoo.yolov1_classifier(), zoo.fast_yolo()]
)
def test_cfg_round_trip_preserves_graph(graph):
    assert parse_cfg(format_cfg(graph)) == graph


def test_format_cfg_rejects_inexpressible_layer():
    graph = replace(parse_cfg(GRID), layers=(Local(4, size=5, padding=1),))
    with pytest.raises(UserError, match=r"cannot express .* pad=1"):
        format_cfg(graph)
