"""Export to Darknet's `.weights`, `.cfg` and `.names` files."""

import logging
from pathlib import Path

import numpy as np
from msgspec.structs import replace

from yolojax.darknet import format_cfg, format_names, write_weights
from yolojax.darknet.names import format_category_ids
from yolojax.errors import UserError
from yolojax.graph import Graph, get_layer_name
from yolojax.layers import (
    BATCH_NORM_EPSILON,
    Conv,
    CustomOutput,
    Dense,
    Grid,
    ModuleOutput,
    Shortcut,
    Upsample,
)
from yolojax.models.model import Model
from yolojax.runtime.atomic_write import stage_files
from yolojax.structs import Variables

log = logging.getLogger(__name__)

SUFFIXES = (".weights", ".cfg", ".names")
MIN_VARIANCE = 0.1  # at or above this, Darknet's and OpenCV 4's epsilons differ in effect by less than 5e-5


def export_darknet(model: Model, path: Path, *, force: bool = False) -> list[Path]:
    """Write the three files with the stem of `path`. Weights of Darknet origin are written unmodified."""
    if path.is_dir():
        raise UserError(f"{path}: is a directory. Set `path` to a file name, such as model.weights")
    stem = path.stem if path.suffix in SUFFIXES else path.name
    paths = [path.with_name(stem + suffix) for suffix in SUFFIXES]
    if any(isinstance(layer, ModuleOutput | CustomOutput) for layer in model.graph.layers):
        raise UserError('Darknet cannot express custom code. Use `format="stablehlo"`')
    graph, variables = _flatten_grid(*_prepend_normalization(model.graph, model.variables))
    graph = replace(graph, batch_norm_epsilon=BATCH_NORM_EPSILON)
    if model.origin != "darknet" or graph != model.graph:
        variables = _convert_batch_stats(variables, model.graph.batch_norm_epsilon)
    with stage_files(paths, force=force) as (weights_path, cfg_path, names_path):
        cfg_path.write_text(format_category_ids(model.category_ids) + format_cfg(graph), encoding="utf-8")
        names_path.write_text(format_names(model.names), encoding="utf-8")
        write_weights(weights_path, graph, variables)
    _warn_of_opencv_incompatibilities(graph)
    if graph.tile_size:
        log.warning("A cfg cannot store the tile size. Detect in tiles of %d pixels", graph.tile_size)
    return paths


def _prepend_normalization(graph: Graph, variables: Variables) -> tuple[Graph, Variables]:
    """Express the input's mean and standard deviation, which a cfg lacks, as a 1 × 1 convolution."""
    if not graph.normalizes_input:
        return graph, variables
    mean, std = (np.broadcast_to(values, graph.channels) for values in (graph.input_mean, graph.input_std))
    layers = (
        replace(layer, sources=tuple(source + 1 for source in layer.sources))
        if hasattr(layer, "sources")
        else layer
        for layer in graph.layers
    )
    new_names = {get_layer_name(index): get_layer_name(index + 1) for index in range(len(graph.layers))}
    variables = {
        kind: {new_names[name]: arrays for name, arrays in tree.items()} for kind, tree in variables.items()
    }
    variables["params"][get_layer_name(0)] = {"kernel": np.diag(1 / std)[None, None], "bias": -mean / std}
    return replace(
        graph, layers=(Conv(graph.channels), *layers), input_mean=(0.0,), input_std=(1.0,)
    ), variables


def _flatten_grid(graph: Graph, variables: Variables) -> tuple[Graph, Variables]:
    """Follow a grid's convolutional predictor by a dense permutation into the order of `[detection]`."""
    *body, head = graph.layers
    if not (isinstance(head, Grid) and head.per_cell):
        return graph, variables
    channels_first = np.arange(head.input_channels * head.side**2).reshape(head.input_channels, -1)
    order = np.concatenate(
        [block.T.ravel() for block in np.split(channels_first, np.cumsum(head.block_widths))]
    )
    arrays = {"kernel": np.eye(len(order), dtype=np.float32)[:, order], "bias": np.zeros(len(order))}
    graph = replace(graph, layers=(*body, Dense(len(order)), replace(head, per_cell=False)))
    return graph, variables | {"params": variables["params"] | {get_layer_name(len(body)): arrays}}


def _convert_batch_stats(variables: Variables, epsilon: float) -> Variables:
    """Return variables that compute with Darknet's epsilon what `variables` compute with `epsilon`.

    Each variance is shifted by the difference of the epsilons. OpenCV 4 uses 1e-6 where Darknet uses 1e-5,
    so a channel below `MIN_VARIANCE` also has its kernel and statistics scaled up, which batch norm cancels.
    """
    params, batch_stats = dict(variables["params"]), {}
    for name, statistics in variables.get("batch_stats", {}).items():
        mean, variance = np.asarray(statistics["mean"]), np.asarray(statistics["var"])
        effective_variance = variance + epsilon
        # A power of 2 scales without rounding error.
        gain = np.exp2(np.ceil(np.log2(MIN_VARIANCE / effective_variance) / 2).clip(0))
        if "kernel" in params[name]:
            params[name] = {**params[name], "kernel": np.asarray(params[name]["kernel"]) * gain}
        else:
            gain = np.ones_like(gain)
        is_modified = (gain > 1) | (epsilon != BATCH_NORM_EPSILON)
        variance = np.where(is_modified, effective_variance * gain**2 - BATCH_NORM_EPSILON, variance)
        batch_stats[name] = {"mean": mean * gain, "var": variance}
    return {"params": params, "batch_stats": batch_stats}


def _warn_of_opencv_incompatibilities(graph: Graph) -> None:
    for index, layer in enumerate(graph.layers):
        match layer:
            case Shortcut(sources=(_, _, *_)):
                log.warning(
                    'OpenCV 4 adds only the first source of layer %d. Use `format="onnx"` for it', index
                )
            case Upsample(scale=scale) if scale != 1:
                log.warning('OpenCV 4 ignores the scale of layer %d. Use `format="onnx"` for it', index)
