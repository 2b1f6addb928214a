"""A graph as an ordinary PyTorch module, as a baseline."""

from collections.abc import Callable

import torch
from torch import nn
from torch.nn import functional

from yolojax import layers
from yolojax.graph import Graph, compute_variable_shapes

ACTIVATIONS = {
    "linear": nn.Identity,
    "leaky": lambda: nn.LeakyReLU(layers.LEAKY_SLOPE, inplace=True),
    "mish": nn.Mish,
    "swish": lambda: nn.SiLU(inplace=True),
}


class TorchNetwork(nn.Module):
    """Channels last, with in-place activations. Covers the layers of the benchmarked networks."""

    def __init__(self, graph: Graph) -> None:
        super().__init__()
        self.layers = graph.layers
        shapes = compute_variable_shapes(graph)
        self.blocks = nn.ModuleList(
            _build_block(layer, shapes.get(i)) for i, layer in enumerate(graph.layers)
        )
        self.source_indices = {source for layer in graph.layers for source in getattr(layer, "sources", ())}
        self.to(memory_format=torch.channels_last)

    def forward(self, x: torch.Tensor) -> list[torch.Tensor]:
        saved, heads = {}, []
        for index, (layer, block) in enumerate(zip(self.layers, self.blocks, strict=True)):
            if isinstance(layer, layers.Route):
                sources = [saved[source].chunk(layer.groups, 1)[layer.group] for source in layer.sources]
                x = torch.cat(sources, 1) if len(sources) > 1 else sources[0]
            elif isinstance(layer, layers.Shortcut):
                x = x + saved[layer.sources[0]]
            elif isinstance(layer, layers.Upsample):
                x = functional.interpolate(x, scale_factor=layer.stride)
            elif isinstance(layer, layers.Output):
                heads.append(x)
            else:
                x = block(x)
            if index in self.source_indices:
                saved[index] = x
        return heads


def _build_block(layer: layers.Layer, shapes: dict | None) -> nn.Module:
    match layer:
        case layers.Conv():
            inputs = shapes["params"]["kernel"][2] * layer.groups
            geometry = layer.size, layer.stride, layer.padding
            conv = nn.Conv2d(inputs, layer.filters, *geometry, groups=layer.groups, bias=not layer.batch_norm)
            norm = [nn.BatchNorm2d(layer.filters)] if layer.batch_norm else []
            return nn.Sequential(conv, *norm, ACTIVATIONS[layer.activation]())
        case layers.Dense():
            dense = nn.Linear(*shapes["params"]["kernel"])
            return nn.Sequential(nn.Flatten(), dense, ACTIVATIONS[layer.activation]())
        case layers.MaxPool():
            return nn.MaxPool2d(layer.size, layer.stride, layer.padding // 2)
        case layers.Dropout():
            return nn.Dropout(layer.rate)
    return nn.Identity()


def capture_cuda_graph(function: Callable[[], object]) -> Callable[[], None]:
    """Return a function that replays the kernels of `function`, on the same tensors, in one launch."""
    stream = torch.cuda.Stream()
    stream.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(stream):  # cuDNN's autotuning and the optimizer's allocations cannot be captured
        for _ in range(3):
            function()
    torch.cuda.current_stream().wait_stream(stream)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        function()
    return graph.replay
