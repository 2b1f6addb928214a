"""Every setting of a training run, with its default. Add fields last, since configs may be positional."""

from typing import Annotated, Any, Literal

import msgspec
from msgspec import Meta

from yolojax.config.suggestions import UnknownSettingError
from yolojax.graph import MAX_IMAGE_SIDE, Graph
from yolojax.user_code import UserCode

MAX_JITTER = 0.45
LAYOUT_KEYS = ("images", "format", "splits", "unlabeled")
_UNSET: Any = msgspec.UNSET

Count = Annotated[int, Meta(ge=1)]
Side = Annotated[int, Meta(ge=1, le=MAX_IMAGE_SIDE)]
NonNegativeInt = Annotated[int, Meta(ge=0)]
Positive = Annotated[float, Meta(gt=0, le=1e9)]
NonNegative = Annotated[float, Meta(ge=0, le=1e9)]
Fraction = Annotated[float, Meta(ge=0, le=1)]
Factor = Annotated[float, Meta(ge=1, le=16)]


class _SectionMeta(msgspec.StructMeta):
    """Replaces the constructor's "unexpected keyword" error with one that names the intended setting."""

    def __call__(cls, /, *args: Any, **fields: Any) -> Any:
        for name in fields.keys() - set(cls.__struct_fields__):
            section = "" if cls.__name__ == "Config" else f"{cls.__name__.lower()}."
            raise UnknownSettingError(section + name, list_setting_keys())
        return super().__call__(*args, **fields)


class _Section(msgspec.Struct, frozen=True, forbid_unknown_fields=True, metaclass=_SectionMeta):
    pass


class Loss(_Section, frozen=True):
    """Loss settings. YOLOv1 uses the four weights and `iou_target`, and YOLOX all but the IoU thresholds.

    `box` may be a function from predicted and target (center x, center y, width, height), both [N, 4] in
    input pixels, to losses [N]. YOLOv1 then uses it too.

    An omitted field takes the default of its consumer: `DEFAULT_LOSS` in a `Config`, `V4_LOSS` in
    `loss.yolov4`, `YOLOX_LOSS` in `loss.yolox`, and `V1_LOSS` in `loss.yolov1`.
    """

    coord: NonNegative = _UNSET
    obj: NonNegative = _UNSET
    noobj: NonNegative = _UNSET
    cls: NonNegative = _UNSET
    iou_target: bool = _UNSET  # the objectness target (YOLOX: class target) is the box's IoU instead of 1
    box: Literal["iou", "iou_squared", "giou", "diou", "ciou", "custom"] = _UNSET
    constant_alpha: bool = _UNSET
    anchor_iou: Fraction = _UNSET  # anchors with a higher shape IoU with a ground truth are positive too
    ignore_iou: Fraction = _UNSET  # negatives with a higher IoU with a ground truth are ignored
    label_smoothing: Fraction = _UNSET
    box_function: UserCode | None = _UNSET  # set by passing a function as `box`

    def __post_init__(self) -> None:
        if callable(self.box):
            msgspec.structs.force_setattr(self, "box_function", UserCode(self.box))
            msgspec.structs.force_setattr(self, "box", "custom")
        elif self.box == "custom" and not self.box_function:
            raise ValueError("for a custom box loss, pass the function itself: Loss(box=function)")

    def with_defaults(self, defaults: Loss) -> Loss:
        """Return a copy whose omitted fields have their values in `defaults`."""
        named = {name: value for name, value in msgspec.structs.asdict(self).items() if value is not _UNSET}
        return msgspec.structs.replace(defaults, **named)


V4_LOSS = Loss(
    coord=3.0,  # Darknet's 0.07 scales an update that is not a gradient, and is too small for one
    obj=1.0,
    noobj=1.0,
    cls=1.0,
    iou_target=False,
    box="ciou",
    constant_alpha=True,
    anchor_iou=0.213,
    ignore_iou=0.7,
    label_smoothing=0.0,
    box_function=None,
)
V1_LOSS = Loss(coord=5.0, noobj=0.5, iou_target=True).with_defaults(V4_LOSS)
YOLOX_LOSS = Loss(coord=5.0, iou_target=True, box="iou_squared").with_defaults(V4_LOSS)
DEFAULT_LOSS = Loss(coord=20.0, cls=4.0, iou_target=True, ignore_iou=0.5).with_defaults(V4_LOSS)


class Train(_Section, frozen=True):
    """The run's length is `minutes` if set, else `steps` if set, else `epochs`."""

    epochs: Count = 100
    steps: Count | None = None
    minutes: Positive | None = None
    batch_size: Count | None = None  # images in a step, over all devices; by default from the hardware
    accumulate: Count = 1  # microbatches per step; batch norm computes statistics for each
    image_size: Side | None = None  # one size for the entire run, overriding the network's and `sizes`
    sizes: tuple[Side, ...] = ()  # input widths to train at, sampled every 10 steps
    fit_input: bool = True  # adapt the input's aspect ratio to the images, and its size to the objects
    fit_anchors: bool = True  # fit anchors to the data, unless the pretrained ones cover its boxes
    average: Fraction = 0.1  # the EMA of the weights spans about this fraction of the steps so far
    precision: Literal["auto", "float32", "bfloat16"] = "auto"  # bfloat16 on accelerators
    fast_paths: bool = True
    seed: Annotated[int, Meta(ge=0, lt=2**31)] = 0
    freeze: NonNegativeInt = 0  # this many leading layers keep their pretrained weights and statistics
    freeze_statistics: bool = False  # batch norm uses its stored statistics in every pretrained layer


class Optimizer(_Section, frozen=True):
    kind: Literal["muon", "adamw", "sgd"] = "muon"
    rate: NonNegative = 3e-3  # the peak learning rate
    momentum: Fraction = 0.9
    weight_decay: NonNegative = 0.05  # of kernels only
    clip_norm: Positive | None = None
    backbone_factor: NonNegative = 1.0  # multiplies `rate` in the backbone, if that is pretrained
    neck_factor: NonNegative = 1.0  # likewise in the later pretrained layers, except the predictors
    relative: bool = False  # the update of a pretrained filter is proportional to its RMS
    initial_ap_factor: Fraction = 1.0  # `rate` is multiplied by this to the power of the initial AP50


class Schedule(_Section, frozen=True):
    """The learning rate over the run, as a fraction of its peak."""

    kind: Literal["linear", "cosine", "steps"] = "linear"
    final: Fraction = 0.01  # where `linear` and `cosine` end
    drops: tuple[Fraction, ...] = (0.8, 0.9)  # fractions of the run after which `steps` divides by 10
    warmup_steps: NonNegativeInt = 100  # or the first tenth of the run, if that is shorter
    warmup_start: Fraction = 0.0
    warmup_power: Positive = 1.0  # Darknet's burn-in has 4


class Augment(_Section, frozen=True):
    mosaic: Fraction = 1.0  # probability that a sample is a mosaic of four images
    mosaic_until: Fraction | None = None  # fraction of the run with mosaics; by default from the epoch count
    zoom: Factor = 1.5  # maximum scale factor, up or down
    jitter: Annotated[float, Meta(ge=0, le=MAX_JITTER)] = (
        0.05  # maximum edge shift, as a fraction of the side
    )
    flip: Fraction = 0.5
    hue: Fraction = 0.015  # maximum hue rotation, as a fraction of a full rotation
    saturation: Factor = 1.5
    exposure: Factor = 1.3
    after_mosaic: Fraction = 0.1  # fraction of `zoom` and `jitter` that remains once mosaics have ended
    growth: Factor = 2.0  # the ranges above widen by this factor from epoch 10 to epoch 30
    mosaic_start_epoch: NonNegative = 0.0  # `mosaic` is phased in from this epoch to twice this epoch
    check_flip: bool = True  # disable `flip` if the images show that it changes labels


class Validation(_Section, frozen=True):
    hold_out: Annotated[float, Meta(ge=0, le=0.5)] = 0.1  # fraction of train to validate on, if no val
    every_steps: Count | None = None  # by default, so that validation is at most 10% of the work
    early_stopping: Count | None = None  # end the run after this many validations without a better AP


class Checkpoint(_Section, frozen=True):
    every_minutes: Positive = 3.0
    every_steps: Count | None = None


class Loader(_Section, frozen=True):
    threads: Count | None = None  # by default one per core up to 8, or 1 when training on the CPU
    cache_megabytes: NonNegativeInt | None = None  # of decoded images; by default 40% of available memory


class Config(_Section, frozen=True):
    """What a config file's `get_config()` returns."""

    network: Graph  # its heads are fitted to the data's classes
    data: str | None = None
    images: str | None = None  # the image directory, if it cannot be inferred from the dataset's layout
    weights: str = "none"  # a complete detector replaces `network`; a backbone initialises its first layers
    cfg: str | None = None  # of `weights`, if it is not in the same directory
    names: str | None = None  # likewise
    tensorboard: bool = False
    train: Train = Train()
    loss: Loss = DEFAULT_LOSS
    optimizer: Optimizer = Optimizer()
    schedule: Schedule = Schedule()
    augment: Augment = Augment()
    validation: Validation = Validation()
    checkpoint: Checkpoint = Checkpoint()
    loader: Loader = Loader()
    format: str | None = None  # this and the next two are the arguments of `open_dataset`
    splits: str | None = None  # "train=PATH,val=PATH"
    unlabeled: Literal["background", "skip"] | None = None

    def __post_init__(self) -> None:
        if isinstance(self.loss, Loss):  # `load_config` reports a value of another type
            msgspec.structs.force_setattr(self, "loss", self.loss.with_defaults(DEFAULT_LOSS))

    @property
    def user_code(self) -> list[UserCode]:
        return [*self.network.user_code, *filter(None, [self.loss.box_function])]


def get_layout(config: Config) -> dict[str, Any]:
    """Return the settings that are keyword arguments of `open_dataset`."""
    return {key: getattr(config, key) for key in LAYOUT_KEYS}


def flatten_config(config: Config) -> dict[str, Any]:
    """Return each setting by its dotted key."""
    settings: dict[str, Any] = {}
    for section, value in msgspec.structs.asdict(config).items():
        if isinstance(value, msgspec.Struct):
            settings |= {f"{section}.{name}": item for name, item in msgspec.structs.asdict(value).items()}
        else:
            settings[section] = value
    return settings


def list_setting_keys() -> list[str]:
    return list(flatten_config(Config(Graph((), 1, 1))))
