"""Converts a checkpoint of the official YOLOX implementation to a graph and its variables."""

import zipfile
from pathlib import Path

import numpy as np

from yolojax.errors import UserError
from yolojax.graph import Graph, compute_variable_shapes, find_predictor_index, get_layer_name
from yolojax.models.torch_checkpoint import TorchCheckpoint
from yolojax.structs import Variables
from yolojax.zoo.yolox import STEM_MODULE, YoloxBuilder

MAX_WIDTH, MAX_DEPTH, MAX_CLASS_COUNT = 160, 8, 100_000  # YOLOX-X has width 80 and depth 4
_BATCH_NORM_NAMES = {
    "params": {"scale": "weight", "bias": "bias"},
    "batch_stats": {"mean": "running_mean", "var": "running_var"},
}


def read_yolox_checkpoint(path: Path) -> tuple[Graph, Variables]:
    """Return the network in the `.pth` file at `path`. Its variant is inferred from the tensors' shapes."""
    try:
        archive = zipfile.ZipFile(path)
    except zipfile.BadZipFile:
        raise UserError(f"{path}: is truncated, or is not a checkpoint of PyTorch 1.6 or later") from None
    with archive:
        checkpoint = TorchCheckpoint(path, archive)
        builder, class_count = _infer_variant(path, checkpoint.shapes)
        graph = builder.build_graph(class_count, size=416 if builder.width < 32 else 640)
        shapes = compute_variable_shapes(graph)
        variables: Variables = {"params": {}, "batch_stats": {}}
        for index, module in builder.module_names.items():
            rows, columns, inputs, filters = shapes[index]["params"]["kernel"]
            for collection, names in _BATCH_NORM_NAMES.items():
                variables[collection][get_layer_name(index)] = {
                    name: checkpoint.read_tensor(f"{module}.bn.{torch_name}", (filters,))
                    for name, torch_name in names.items()
                }
            if module == STEM_MODULE:
                kernel = _convert_stem(checkpoint.read_tensor(f"{module}.conv.weight", (filters, 12, 3, 3)))
            else:
                weight = checkpoint.read_tensor(f"{module}.conv.weight", (filters, inputs, rows, columns))
                kernel = np.ascontiguousarray(weight.transpose(2, 3, 1, 0))
            variables["params"][get_layer_name(index)]["kernel"] = kernel
        for level, head_index in enumerate(graph.heads):
            name = get_layer_name(find_predictor_index(graph, head_index))
            variables["params"][name] = _merge_predictors(checkpoint, level, 4 * builder.width, class_count)
    return graph, variables


def _infer_variant(path: Path, shapes: dict[str, tuple[int, ...]]) -> tuple[YoloxBuilder, int]:
    """Return a builder of the matching width and depth, and the class count."""
    width, class_count = (
        (*shapes.get(name, ()), 0)[0] for name in (f"{STEM_MODULE}.bn.bias", "head.cls_preds.0.bias")
    )
    depth = sum(f"backbone.C3_p4.m.{index}.conv1.bn.bias" in shapes for index in range(MAX_DEPTH))
    if not (0 < width <= MAX_WIDTH and 0 < class_count <= MAX_CLASS_COUNT and depth):
        raise UserError(f"{path}: is not a YOLOX checkpoint. Other PyTorch models cannot be loaded")
    return YoloxBuilder(width, depth, is_depthwise="backbone.bu_conv1.dconv.bn.bias" in shapes), class_count


def _convert_stem(weight: np.ndarray) -> np.ndarray:
    """Convert the Focus `weight` [filters, 12, 3, 3] for BGR to a kernel [6, 6, 3, filters] for RGB."""
    # The 12 inputs are (column offset, row offset, channel) within each 2 × 2 block of pixels.
    weight = weight.reshape(len(weight), 2, 2, 3, 3, 3)[:, :, :, ::-1]
    return weight.transpose(4, 2, 5, 1, 3, 0).reshape(6, 6, 3, -1)


def _merge_predictors(
    checkpoint: TorchCheckpoint, level: int, channels: int, class_count: int
) -> dict[str, np.ndarray]:
    """Return one convolution from the concatenated (box, class) towers to (box, objectness, classes)."""
    kernels, biases = [], []
    for name, filters, tower_index in (("reg", 4, 0), ("obj", 1, 0), ("cls", class_count, 1)):
        module = f"head.{name}_preds.{level}"
        kernel = np.zeros((2, channels, filters), np.float32)
        kernel[tower_index] = checkpoint.read_tensor(f"{module}.weight", (filters, channels, 1, 1))[
            ..., 0, 0
        ].T
        kernels.append(kernel.reshape(1, 1, 2 * channels, filters))
        biases.append(checkpoint.read_tensor(f"{module}.bias", (filters,)))
    return {"kernel": np.concatenate(kernels, -1), "bias": np.concatenate(biases)}
