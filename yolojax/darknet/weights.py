"""Darknet `.weights` files: a short header, then float32 arrays with no names, shapes or checksum."""

import math
import struct
from collections.abc import Iterator
from itertools import accumulate
from pathlib import Path
from typing import NamedTuple

import numpy as np

from yolojax.errors import UserError
from yolojax.graph import Graph, LayerError, compute_variable_shapes, get_layer_name, with_classes
from yolojax.layers import BATCH_NORM_EPSILON, BatchNorm, Conv, Dense, Local
from yolojax.structs import Variables

# Layer type -> array name, in file order -> the transposition from the in-memory layout to the file's.
_FILE_LAYOUTS: dict[type, dict[str, tuple[int, ...]]] = {
    Conv: {"bias": (0,), "scale": (0,), "mean": (0,), "var": (0,), "kernel": (3, 2, 0, 1)},
    Dense: {"bias": (0,), "kernel": (1, 0), "scale": (0,), "mean": (0,), "var": (0,)},
    BatchNorm: {"bias": (0,), "scale": (0,), "mean": (0,), "var": (0,)},
    Local: {"bias": (2, 0, 1), "kernel": (0, 2, 1)},
}
_HEADER_BYTES = struct.pack("<3iQ", 0, 2, 5, 0)  # version 0.2.5, and a training image count of 0


class Header(NamedTuple):
    size: int  # in bytes
    payload_size: int  # bytes after the header
    is_2015_format: bool  # dense kernels are transposed relative to later formats


class _ArraySpec(NamedTuple):
    layer_index: int
    collection: str
    name: str
    shape: tuple[int, ...]
    file_axes: tuple[int, ...]


def _iterate_array_specs(graph: Graph) -> Iterator[_ArraySpec]:
    """Yield the arrays of `graph` in file order."""
    for index, collections in compute_variable_shapes(graph).items():
        for name, file_axes in _FILE_LAYOUTS[type(graph.layers[index])].items():
            for collection, shapes in collections.items():
                if name in shapes:
                    yield _ArraySpec(index, collection, name, shapes[name], file_axes)


def compute_layer_end_offsets(graph: Graph) -> dict[int, int]:
    """Map each weighted layer's index to the byte offset in the payload at which its arrays end."""
    specs = list(_iterate_array_specs(graph))
    end_offsets = accumulate(4 * math.prod(spec.shape) for spec in specs)
    return {spec.layer_index: offset for spec, offset in zip(specs, end_offsets, strict=True)}


def compute_payload_size(graph: Graph) -> int:
    """Return the size in bytes of all variables of `graph` as float32."""
    return max(compute_layer_end_offsets(graph).values(), default=0)


def infer_class_count(graph: Graph, payload_size: int) -> int | None:
    """Return the class count for which `graph` has exactly `payload_size` bytes of weights, if any."""
    try:
        one_class_size, two_class_size = (
            compute_payload_size(with_classes(graph, count)) for count in (1, 2)
        )
    except LayerError:
        return None
    bytes_per_class, extra_bytes = two_class_size - one_class_size, payload_size - one_class_size
    if not bytes_per_class or extra_bytes < 0 or extra_bytes % bytes_per_class:
        return None
    return 1 + extra_bytes // bytes_per_class


def read_header(path: Path) -> Header:
    """Parse the header of a `.weights` file. Raises `UserError` for any other type of file."""
    if not path.is_file():
        raise UserError(f"{path}: no such file. Check the path")
    with path.open("rb") as file:
        prefix = file.read(len(_HEADER_BYTES))
    if len(prefix) == len(_HEADER_BYTES):
        major, minor = struct.unpack_from("<2i", prefix)
        # The 2015 format starts with optimizer hyperparameters instead of a version.
        learning_rate, momentum, weight_decay = struct.unpack_from("<3f", prefix)
        is_2015_format = 1e-12 < learning_rate <= 1 and 0 <= momentum <= 1 and 0 <= weight_decay <= 1
        if is_2015_format or (0 <= major < 1000 and 0 <= minor < 1000):
            size = 16 if is_2015_format or 10 * major + minor < 2 else 20
            return Header(size, path.stat().st_size - size, is_2015_format)
    raise UserError(
        f"{path}: is not a Darknet weights file (it starts with {prefix!r}). "
        "If it was downloaded, it may be a web page or a Git LFS pointer: download it again"
    )


def read_weights(path: Path, graph: Graph, *, partial: bool = False) -> Variables:
    """Read the variables of `graph`. With `partial`, the file may end after any layer, as a backbone does."""
    header = read_header(path)
    if header.payload_size != compute_payload_size(graph) and not (
        partial and header.payload_size in compute_layer_end_offsets(graph).values()
    ):
        raise UserError(f"{path}: {_describe_size_mismatch(header, graph)}")

    variables: Variables = {"params": {}, "batch_stats": {}}
    with path.open("rb") as file:
        file.seek(header.size)
        for index, collection, name, shape, file_axes in _iterate_array_specs(graph):
            if file.tell() == header.size + header.payload_size:
                break
            if header.is_2015_format and isinstance(graph.layers[index], Dense):
                file_axes = file_axes[::-1]
            array = np.fromfile(file, "<f4", math.prod(shape)).reshape([shape[axis] for axis in file_axes])
            if not np.isfinite(array).all() or (name == "var" and array.min() <= -BATCH_NORM_EPSILON):
                raise UserError(
                    f"{path}: layer {index}'s {name} has {'negative or ' if name == 'var' else ''}non-finite "
                    "values. Training diverged, the file is corrupt, or it belongs to another cfg. "
                    "Try an earlier checkpoint"
                )
            layer_variables = variables[collection].setdefault(get_layer_name(index), {})
            layer_variables[name] = array.transpose(np.argsort(file_axes).tolist())
    return variables


def _describe_size_mismatch(header: Header, graph: Graph) -> str:
    end_offsets = compute_layer_end_offsets(graph)
    if incomplete_layers := [index for index, offset in end_offsets.items() if offset > header.payload_size]:
        location = f"is incomplete from layer {incomplete_layers[0]}"
    else:
        location = f"has data after layer {max(end_offsets, default=0)}, the last weighted layer"
    hint = "It is truncated or corrupt, or belongs to another cfg"
    if class_count := infer_class_count(graph, header.payload_size):
        hint = (
            f"That size matches classes={class_count}, not {graph.classes}: use the cfg it was trained with"
        )
    elif header.payload_size in end_offsets.values():
        hint = "That size matches a partial backbone file, which can only initialise training"
    actual_size, expected_size = header.size + header.payload_size, header.size + compute_payload_size(graph)
    return f"has {actual_size:,} bytes where the network needs {expected_size:,}, and {location}. {hint}"


def write_weights(path: Path, graph: Graph, variables: Variables) -> None:
    """Write the `variables` of `graph` with a version 0.2.5 header."""
    with path.open("wb") as file:
        file.write(_HEADER_BYTES)
        for index, collection, name, _, file_axes in _iterate_array_specs(graph):
            array = np.asarray(variables[collection][get_layer_name(index)][name])
            file.write(np.ascontiguousarray(array.transpose(file_axes), "<f4").data)
