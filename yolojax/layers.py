"""Layer types as immutable records. Each is one Darknet section, so layer indices equal Darknet's."""

from typing import Literal

import msgspec

from yolojax.user_code import UserCode

Activation = Literal["linear", "leaky", "mish", "swish", "logistic", "relu", "relu6"]

LEAKY_SLOPE = 0.1
BATCH_NORM_EPSILON = 1e-5  # Darknet's, and the default of `Graph.batch_norm_epsilon`


class _Record(msgspec.Struct, frozen=True, tag=True, forbid_unknown_fields=True):
    """Hashable, so that `jit` can take it as static, and tagged, so that JSON records its type."""


class Conv(_Record, frozen=True):
    filters: int
    size: int = 1
    stride: int = 1
    padding: int = 0  # zeros on each side
    groups: int = 1
    batch_norm: bool = False
    activation: Activation = "linear"
    dilation: int = 1  # also multiplies `padding`


class Local(_Record, frozen=True):
    """A convolution with its own kernel and bias at each position."""

    filters: int
    size: int
    stride: int = 1
    padding: int = 0
    activation: Activation = "linear"


class Dense(_Record, frozen=True):
    """Flattens its input channels first, as Darknet does."""

    units: int
    batch_norm: bool = False
    activation: Activation = "linear"


class BatchNorm(_Record, frozen=True):
    """Batch norm as a layer of its own."""


class MaxPool(_Record, frozen=True):
    size: int
    stride: int
    padding: int  # total for both sides: `padding // 2` goes before the first element


class LocalAvgPool(_Record, frozen=True):
    """The mean of each window, excluding padding. The fields are those of `MaxPool`."""

    size: int
    stride: int
    padding: int


class AvgPool(_Record, frozen=True):
    """The mean over all positions."""


class Route(_Record, frozen=True):
    """Concatenates channel slice `group`, of `groups`, from each source."""

    sources: tuple[int, ...]  # absolute layer indices
    groups: int = 1
    group: int = 0


class Shortcut(_Record, frozen=True):
    """Adds each source to the previous layer, on the channels that both have."""

    sources: tuple[int, ...]
    activation: Activation = "linear"


class Multiply(_Record, frozen=True):
    """Scales its source by the previous layer, which has the same shape, one position or one channel."""

    sources: tuple[int]
    activation: Activation = "linear"


class Reorg(_Record, frozen=True):
    """Moves blocks of `stride` × `stride` values into channels."""

    stride: int
    is_3d: bool = False  # a true space-to-depth, instead of YOLOv2's permutation


class ModuleOutput(_Record, frozen=True):
    """One feature map of a user's Flax module, which reads the network's input."""

    code: UserCode  # a `zoo.flax_backbone.FlaxModule`
    level: int  # the index among the module's outputs. Level 0 has its variables
    stride: int
    channels: int
    variable_shapes: tuple[tuple[str, str, tuple[int, ...]], ...] = ()  # (collection, name, shape)


class Upsample(_Record, frozen=True):
    stride: int = 2
    scale: float = 1.0


class Dropout(_Record, frozen=True):
    rate: float


class Crop(_Record, frozen=True):
    """The input stage of early YOLOv1 files: a central crop, and rescaling from [0, 1] to [-1, 1]."""

    height: int
    width: int
    rescale: bool = True


class Yolo(_Record, frozen=True):
    """An anchor head (v2, v3, v4)."""

    classes: int
    anchors: tuple[tuple[float, float], ...]  # (width, height) in input pixels, for all heads
    mask: tuple[int, ...]  # indices of the anchors that this head predicts
    scale_xy: float = 1.0
    new_coords: bool = False  # sizes are (2σ)², not exp; the previous layer has a logistic activation
    softmax: bool = False  # classes are mutually exclusive, as in YOLOv2's `[region]`

    @property
    def input_channels(self) -> int:
        return len(self.mask) * (5 + self.classes)


class AnchorFree(_Record, frozen=True):
    """YOLOX's head: one box per cell. Darknet has no such section."""

    classes: int

    @property
    def input_channels(self) -> int:
        return 5 + self.classes


class Grid(_Record, frozen=True):
    """YOLOv1's head. Its input is three blocks: class scores, confidences, then coordinates."""

    classes: int
    side: int = 7
    boxes: int = 2
    sqrt: bool = True  # the network emits the square roots of width and height
    softmax: bool = False
    per_cell: bool = False  # the input is a `side` × `side` feature map, with the three blocks in each cell

    @property
    def input_channels(self) -> int:
        return (1 if self.per_cell else self.side**2) * (5 * self.boxes + self.classes)

    @property
    def block_widths(self) -> tuple[int, int, int]:
        """Each block's number of elements per cell."""
        return self.classes, self.boxes, 4 * self.boxes


class Softmax(_Record, frozen=True):
    """A classifier's head."""

    classes: int

    @property
    def input_channels(self) -> int:
        return self.classes


class CustomOutput(_Record, frozen=True):
    """The output layer of a user's own head."""

    classes: int
    code: UserCode  # a subclass of `heads.CustomHead`

    @property
    def input_channels(self) -> int:
        return self.code.value.count_channels(self.classes)


def count_anchors(head: Yolo | AnchorFree) -> int:
    """Return the number of boxes that `head` predicts in each cell."""
    return head.input_channels // (5 + head.classes)


Weighted = Conv | Local | Dense | BatchNorm
Output = Yolo | AnchorFree | Grid | Softmax | CustomOutput
Layer = (
    Weighted
    | Output
    | MaxPool
    | LocalAvgPool
    | AvgPool
    | Route
    | Shortcut
    | Multiply
    | Reorg
    | Upsample
    | Dropout
    | Crop
    | ModuleOutput
)
