"""Folding inference-mode batch norm, a per-channel affine transform, into the kernel and bias."""

import numpy as np
from msgspec.structs import replace

from yolojax.graph import Graph, get_layer_name
from yolojax.layers import BatchNorm, Conv, Dense
from yolojax.structs import Variables


def fold_batch_norm(graph: Graph, variables: Variables) -> tuple[Graph, Variables]:
    """Return an equivalent graph and variables with no batch norm but that of a user's module."""
    layers, params = list(graph.layers), dict(variables["params"])
    batch_stats = dict(variables.get("batch_stats", {}))
    for index, layer in enumerate(graph.layers):
        if isinstance(layer, BatchNorm) or (isinstance(layer, Conv | Dense) and layer.batch_norm):
            name = get_layer_name(index)
            arrays = {"kernel": np.ones((1, 1, 1, 1)), **params[name], **batch_stats.pop(name)}
            kernel, bias, scale, mean, variance = (
                np.asarray(arrays[key], np.float32) for key in ("kernel", "bias", "scale", "mean", "var")
            )
            gain = scale / np.sqrt(variance + graph.batch_norm_epsilon)
            params[name] = {"kernel": kernel * gain, "bias": bias - mean * gain}
            depthwise = Conv(len(bias), groups=len(bias))
            layers[index] = depthwise if isinstance(layer, BatchNorm) else replace(layer, batch_norm=False)
    return replace(graph, layers=tuple(layers)), {"params": params, "batch_stats": batch_stats}
