"""Reading and writing `.weights` files."""

import struct

import numpy as np
import pytest

from tests.darknet.samples import (
    ANCHORED,
    GRID,
    SMALL,
    assert_trees_equal,
    build_random_model,
    expand_cfg,
    write_darknet_files,
)
from yolojax.darknet import parse_cfg, read_weights
from yolojax.errors import UserError
from yolojax.graph import with_classes


@pytest.mark.parametrize("text", [ANCHORED, GRID], ids=["anchored", "grid"])
@pytest.mark.parametrize("header", [struct.pack("<3iQ", 0, 2, 0, 1 << 40), struct.pack("<4i", 0, 1, 0, 64)])
def test_16_and_20_byte_headers_are_supported(tmp_path, text, header):
    path, model = write_darknet_files(tmp_path, text), build_random_model(text)
    path.write_bytes(header + path.read_bytes()[20:])
    assert_trees_equal(read_weights(path, model.graph), model.variables)


@pytest.mark.parametrize(
    ("header", "kernel"),
    [
        (struct.pack("<4i", 0, 1, 0, 0), [[2, 5], [3, 6], [4, 7]]),
        (struct.pack("<3fi", 0.001, 0.9, 0.0005, 0), [[2, 3], [4, 5], [6, 7]]),
    ],
    ids=["versioned", "2015"],
)
def test_2015_format_transposes_dense_kernels(tmp_path, header, kernel):
    graph = parse_cfg(expand_cfg("[net] width=1 height=1 channels=3 [connected] output=2"))
    (tmp_path / "old.weights").write_bytes(header + np.arange(8, dtype="<f4").tobytes())
    layer = read_weights(tmp_path / "old.weights", graph)["params"]["layer000"]
    assert (layer["bias"].tolist(), layer["kernel"].tolist()) == ([0, 1], kernel)


@pytest.mark.parametrize("partial", [False, True])
@pytest.mark.parametrize(
    ("corrupt", "message"),
    [
        (lambda data: data[:-4], "3,944 bytes where the network needs 3,948, and is incomplete from layer 3"),
        (
            lambda data: data + bytes(4),
            "3,952 bytes where the network needs 3,948, and has data after layer 3",
        ),
        (lambda data: data[:-4] + struct.pack("<f", np.nan), "layer 3's kernel has non-finite values"),
        (lambda data: b"", "not a Darknet weights file"),
        (lambda data: b"<!DOCTYPE html>" + data, "not a Darknet weights file"),
        (lambda data: b"version https://git-lfs.github.com/spec/v1\n", "Git LFS"),
    ],
)
def test_corrupt_file_is_rejected(tmp_path, corrupt, message, partial):
    path = write_darknet_files(tmp_path)
    path.write_bytes(corrupt(path.read_bytes()))
    with pytest.raises(UserError, match=f"net.weights: .*{message}"):
        read_weights(path, parse_cfg(SMALL), partial=partial)


def test_size_mismatch_error_reports_inferred_class_count(tmp_path):
    with pytest.raises(UserError, match=r"3,948 bytes .* needs 4,164, .* layer 3.* matches classes=2, not 5"):
        read_weights(write_darknet_files(tmp_path), with_classes(parse_cfg(SMALL), 5))
