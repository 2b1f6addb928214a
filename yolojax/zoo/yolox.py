"""YOLOX (Ge et al., arXiv:2107.08430), in a form that computes the same function with fewer layer types.

- The Focus stem, a space-to-depth and a 3 × 3 convolution, is one 6 × 6 convolution with stride 2.
- Each level's three 1 × 1 predictors are one convolution over both towers. Loaded weights make it
  block-diagonal, and training does not constrain it.
"""

from yolojax.graph import Graph
from yolojax.layers import AnchorFree, Conv, Shortcut, Upsample
from yolojax.zoo.builder import Builder

STEM_MODULE = "backbone.backbone.stem.conv"


def yolox_nano(classes: int = 80, size: int = 416) -> Graph:
    return YoloxBuilder(width=16, depth=1, is_depthwise=True).build_graph(classes, size)


def yolox_tiny(classes: int = 80, size: int = 416) -> Graph:
    return YoloxBuilder(width=24, depth=1).build_graph(classes, size)


def yolox_s(classes: int = 80, size: int = 640) -> Graph:
    return YoloxBuilder(width=32, depth=1).build_graph(classes, size)


class YoloxBuilder(Builder):
    """Builds one YOLOX network, and records each convolution's name in the official checkpoints.

    Args:
        width: The stem's filter count, which scales all other layers.
        depth: The number of bottlenecks in the shallowest CSP blocks.
        is_depthwise: Use depthwise separable 3 × 3 convolutions.
    """

    def __init__(self, width: int, depth: int, *, is_depthwise: bool = False) -> None:
        super().__init__("swish")
        self.width, self.depth, self.is_depthwise = width, depth, is_depthwise
        self.module_names: dict[int, str] = {}  # by layer index, for all but the predictors

    def build_graph(self, classes: int, size: int) -> Graph:
        for level, source in enumerate(self._add_neck(*self._add_backbone())):
            self._add_head(level, source, AnchorFree(classes))
        return Graph(
            tuple(self.layers),
            size,
            size,
            letterbox=True,
            letterbox_alignment="top_left",
            pad_value=114,
            input_std=(1 / 255,),
            batch_norm_epsilon=1e-3,
        )

    def _add_backbone(self) -> list[int]:
        """Add CSPDarknet, and return its outputs at strides 8, 16 and 32."""
        self.module_names[self.add(Conv(self.width, 6, 2, 2, 1, True, self.activation))] = STEM_MODULE
        outputs = []
        for stage, depth_factor in ((2, 1), (3, 3), (4, 3), (5, 1)):
            name, filters, is_last = f"backbone.backbone.dark{stage}", self.width << (stage - 1), stage == 5
            self._add_conv_3x3(f"{name}.0", filters // 2, filters, stride=2)
            if is_last:
                self._add_spp(f"{name}.1", filters)
            block_name = f"{name}.{2 if is_last else 1}"
            outputs.append(self._add_csp_block(block_name, filters, depth_factor, is_residual=not is_last))
        return outputs[1:]

    def _add_neck(self, c3: int, c4: int, c5: int) -> list[int]:
        """Add the PAN after the last layer, `c5`, and return its outputs at strides 8, 16 and 32."""
        p5 = self._add_conv("backbone.lateral_conv0", 8 * self.width, 1)
        self.route(self.add(Upsample()), c4)
        self._add_csp_block("backbone.C3_p4", 8 * self.width)
        p4 = self._add_conv("backbone.reduce_conv1", 4 * self.width, 1)
        self.route(self.add(Upsample()), c3)
        outputs = [self._add_csp_block("backbone.C3_p3", 4 * self.width)]
        for conv_name, block_name, lateral, filters in (
            ("bu_conv2", "C3_n3", p4, 4 * self.width),
            ("bu_conv1", "C3_n4", p5, 8 * self.width),
        ):
            self.route(self._add_conv_3x3(f"backbone.{conv_name}", filters, filters, stride=2), lateral)
            outputs.append(self._add_csp_block(f"backbone.{block_name}", 2 * filters))
        return outputs

    def _add_head(self, level: int, source: int, head: AnchorFree) -> None:
        filters, tower_outputs = 4 * self.width, []
        self.route(source)
        stem = self._add_conv(f"head.stems.{level}", filters, 1)
        for tower in ("reg_convs", "cls_convs"):
            self.route(stem)
            self._add_conv_3x3(f"head.{tower}.{level}.0", filters, filters)
            tower_outputs.append(self._add_conv_3x3(f"head.{tower}.{level}.1", filters, filters))
        self.route(*tower_outputs)
        self.add(Conv(head.input_channels), head)

    def _add_csp_block(
        self, name: str, filters: int, depth_factor: int = 1, *, is_residual: bool = False
    ) -> int:
        source, hidden = len(self.layers) - 1, filters // 2
        bypass = self._add_conv(f"{name}.conv2", hidden, 1)
        self.route(source)
        previous = self._add_conv(f"{name}.conv1", hidden, 1)
        for index in range(self.depth * depth_factor):
            self._add_conv(f"{name}.m.{index}.conv1", hidden, 1)
            output = self._add_conv_3x3(f"{name}.m.{index}.conv2", hidden, hidden)
            previous = self.add(Shortcut((previous,))) if is_residual else output
        self.route(previous, bypass)
        return self._add_conv(f"{name}.conv3", filters, 1)

    def _add_spp(self, name: str, filters: int) -> None:
        # Repeating a 5 × 5 pool gives the pools of sizes 9 and 13.
        source = self._add_conv(f"{name}.conv1", filters // 2, 1)
        self.route(source, *(self.pool(5, stride=1) for _ in range(3)))
        self._add_conv(f"{name}.conv2", filters, 1)

    def _add_conv_3x3(self, name: str, input_channels: int, filters: int, stride: int = 1) -> int:
        if not self.is_depthwise:
            return self._add_conv(name, filters, 3, stride)
        depthwise = Conv(input_channels, 3, stride, 1, input_channels, True, self.activation)
        self.module_names[self.add(depthwise)] = f"{name}.dconv"
        return self._add_conv(f"{name}.pconv", filters, 1)

    def _add_conv(self, name: str, filters: int, size: int, stride: int = 1) -> int:
        index = self.conv(filters, size, stride)
        self.module_names[index] = name
        return index
