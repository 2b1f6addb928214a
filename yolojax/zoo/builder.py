"""A builder of layer lists."""

from yolojax.layers import Activation, Conv, Dense, Grid, Layer, MaxPool, Output, Route


class Builder:
    """Builds a list of layers. A method that returns an integer returns the last added layer's index."""

    def __init__(self, activation: Activation = "leaky", *, batch_norm: bool = True) -> None:
        self.layers: list[Layer] = []
        self.activation = activation
        self.batch_norm = batch_norm

    def add(self, *layers: Layer) -> int:
        self.layers.extend(layers)
        return len(self.layers) - 1

    def conv(self, filters: int, size: int, stride: int = 1) -> int:
        return self.add(Conv(filters, size, stride, size // 2, 1, self.batch_norm, self.activation))

    def pool(self, size: int = 2, stride: int = 2) -> int:
        return self.add(MaxPool(size, stride, padding=size - 1))

    def route(self, *sources: int) -> int:
        return self.add(Route(sources))

    def bottlenecks(self, filters: int, repeats: int) -> None:
        """Add `repeats` pairs of convolutions: 1 × 1 with `filters`, then 3 × 3 with `2 * filters`."""
        for _ in range(repeats):
            self.conv(filters, 1)
            self.conv(2 * filters, 3)

    def anchor_head(self, filters: int, head: Output) -> int:
        self.conv(filters, 3)
        return self.add(Conv(head.input_channels), head)

    def grid_head(self, head: Grid) -> int:
        return self.add(Dense(head.input_channels), head)
