"""ImageNet backbones as layer lists, with the names of their weights in timm's checkpoints."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from yolojax.graph import Graph
from yolojax.layers import Activation, Conv, Layer, Shortcut
from yolojax.zoo.builder import Builder

IMAGENET_MEAN, IMAGENET_STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)

# For each stage of MobileNetV4-Conv-Small: its filters, and each block's (size of the depthwise convolution
# before the expansion, size of the one after it, expansion factor). A size of 0 omits that convolution.
_MOBILENET_STAGES = (
    (96, [(5, 5, 3), *[(0, 3, 2)] * 4, (3, 0, 4)]),
    (128, [(3, 3, 6), (5, 5, 4), (0, 5, 4), (0, 5, 3), (0, 3, 4), (0, 3, 4)]),
)


class Backbone(NamedTuple):
    """The first layers of a detector."""

    layers: tuple[Layer, ...]
    feature_indices: tuple[int, ...]  # the layers whose outputs the neck reads, from fine to coarse
    input_mean: tuple[float, ...] = (0.0,)
    input_std: tuple[float, ...] = (1.0,)
    module_names: Mapping[int, tuple[str, str]] = {}  # timm's convolution and batch norm, by layer index

    def build_graph(self, size: int = 224) -> Graph:
        """Return the backbone alone. Run it with `network.apply(..., layers=feature_indices)`."""
        return Graph(self.layers, size, size, input_mean=self.input_mean, input_std=self.input_std)


def resnet18() -> Backbone:
    """Build ResNet-18 (He et al., arXiv:1512.03385), with features at strides 8, 16 and 32."""
    return _build_resnet((2, 2, 2, 2), has_bottlenecks=False)


def resnet50() -> Backbone:
    """Build ResNet-50, with each stride on a 3 × 3 convolution, and features at strides 8, 16 and 32."""
    return _build_resnet((3, 4, 6, 3), has_bottlenecks=True)


def mobilenetv4_small() -> Backbone:
    """Build MobileNetV4-Conv-Small (Qin et al., arXiv:2404.10518), with features at strides 8, 16 and 32."""
    net = _TimmBuilder()
    net.add_conv("conv_stem", "bn1", 32, 3, stride=2)
    for stage, (hidden, channels) in enumerate([(32, 32), (96, 64)]):
        net.add_conv(f"blocks.{stage}.0.conv", f"blocks.{stage}.0.bn1", hidden, 3, stride=2)
        net.add_conv(f"blocks.{stage}.1.conv", f"blocks.{stage}.1.bn1", channels, 1)
    stage_outputs = [len(net.layers) - 1]
    for stage, (filters, blocks) in enumerate(_MOBILENET_STAGES, start=2):
        for index, block in enumerate(blocks):
            _add_inverted_bottleneck(net, f"blocks.{stage}.{index}", channels, filters, *block)
            channels = filters
        stage_outputs.append(len(net.layers) - 1)
    return net.build_backbone([*stage_outputs[:2], net.add_conv("blocks.4.0.conv", "blocks.4.0.bn1", 960, 1)])


class _TimmBuilder(Builder):
    def __init__(self) -> None:
        super().__init__("relu")
        self.module_names: dict[int, tuple[str, str]] = {}

    def add_conv(
        self,
        conv_name: str,
        norm_name: str,
        filters: int,
        size: int,
        stride: int = 1,
        *,
        groups: int = 1,
        activation: Activation = "relu",
    ) -> int:
        index = self.add(Conv(filters, size, stride, size // 2, groups, True, activation))
        self.module_names[index] = conv_name, norm_name
        return index

    def build_backbone(self, feature_indices: Sequence[int]) -> Backbone:
        layers = tuple(self.layers)
        return Backbone(layers, tuple(feature_indices), IMAGENET_MEAN, IMAGENET_STD, self.module_names)


def _build_resnet(block_counts: Sequence[int], *, has_bottlenecks: bool) -> Backbone:
    net, channels, stage_outputs = _TimmBuilder(), 64, []
    net.add_conv("conv1", "bn1", channels, 7, stride=2)
    source = net.pool(3, stride=2)
    for stage, block_count in enumerate(block_counts):
        width = 64 << stage
        for block in range(block_count):
            name, stride = f"layer{stage + 1}.{block}", 2 if stage and not block else 1
            convolutions = [(width, 3, stride), (width, 3, 1)]
            if has_bottlenecks:
                convolutions = [(width, 1, 1), (width, 3, stride), (4 * width, 1, 1)]
            for number, shape in enumerate(convolutions, start=1):
                activation: Activation = "linear" if number == len(convolutions) else "relu"
                residual = net.add_conv(
                    f"{name}.conv{number}", f"{name}.bn{number}", *shape, activation=activation
                )
            if channels != (filters := convolutions[-1][0]):
                net.route(source)
                names = f"{name}.downsample.0", f"{name}.downsample.1"
                net.add_conv(*names, filters, 1, stride, activation="linear")
                source, channels = residual, filters
            source = net.add(Shortcut((source,), "relu"))
        stage_outputs.append(source)
    return net.build_backbone(stage_outputs[1:])


def _add_inverted_bottleneck(
    net: _TimmBuilder, name: str, channels: int, filters: int, start_size: int, middle_size: int, factor: int
) -> None:
    """Add a residual block, or one that halves the resolution if `filters` differs from `channels`."""

    def get_names(part: str) -> tuple[str, str]:
        return f"{name}.{part}.conv", f"{name}.{part}.bn"

    source, hidden, stride = len(net.layers) - 1, factor * channels, 1 if filters == channels else 2
    if start_size:
        net.add_conv(*get_names("dw_start"), channels, start_size, groups=channels, activation="linear")
    net.add_conv(*get_names("pw_exp"), hidden, 1)
    if middle_size:
        net.add_conv(*get_names("dw_mid"), hidden, middle_size, stride, groups=hidden)
    net.add_conv(*get_names("pw_proj"), filters, 1, activation="linear")
    if stride == 1:
        net.add(Shortcut((source,)))
