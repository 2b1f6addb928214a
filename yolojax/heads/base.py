"""The interface through which training, inference and export use a network's output layers."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import ClassVar, NamedTuple, cast

import numpy as np

from yolojax.config import Loss, Train
from yolojax.errors import UserError
from yolojax.graph import Graph
from yolojax.heads.onnx_boxes import OnnxBuilder, OnnxCandidates
from yolojax.structs import Array, Detections, GroundTruth, Variables

HEAD_INIT_SCALE = 0.05  # of a new predictor's kernel, so that its first outputs are close to the priors

type LayerParams = dict[str, Array]  # one layer's arrays, by name
type Suppress = Callable[[Array, Array], Detections]  # NMS of boxes [N, 4] and scores [N, classes]


class LossSums(NamedTuple):
    """One image's loss. A step minimises Σ terms / max(Σ normalizer, 1), over the images of all devices."""

    terms: dict[str, Array]  # weighted scalars, logged by name
    normalizer: Array = 1.0  # 1 gives the mean over images; a positive count, the mean over positives


@dataclass(frozen=True)
class Head[Layer](ABC):
    """The output layers of `graph`, which all have the type `Layer`.

    `outputs` arguments have one image's array for each of them, without final logistics
    (`graph.with_logits`). A predictor is the weighted layer that produces one of those arrays.
    """

    graph: Graph
    is_convolutional: ClassVar[bool] = False  # accepts any input size, and may have several output layers

    @property
    def layers(self) -> tuple[Layer, ...]:
        return cast(tuple[Layer, ...], tuple(self.graph.heads.values()))

    @property
    def image_size(self) -> tuple[int, int]:
        return self.graph.width, self.graph.height

    @abstractmethod
    def compute_loss(self, outputs: Sequence[Array], ground_truth: GroundTruth, settings: Loss) -> LossSums:
        """Return the loss of one image."""

    @abstractmethod
    def decode(self, outputs: Sequence[Array]) -> tuple[Array, Array]:
        """Return boxes [N, 4] in input pixels, and scores [N, classes]."""

    @abstractmethod
    def compute_prior_bias(self, layer: Layer) -> np.ndarray:
        """Return the predictor bias [layer.input_channels] of an untrained network."""

    def initialize_predictor(self, layer: Layer, params: LayerParams, seed: int) -> LayerParams:
        """Return the initial arrays of `layer`'s predictor, from the randomly initialised `params`."""
        bias = self.compute_prior_bias(layer).astype(np.float32)
        return params | {"kernel": params["kernel"] * HEAD_INIT_SCALE, "bias": bias}

    def transfer_predictor(
        self, layer: Layer, pretrained: LayerParams, initial: LayerParams, class_indices: np.ndarray
    ) -> LayerParams | None:
        """Return the arrays of `layer`'s predictor for fine-tuning, or None if no weight can be reused.

        `class_indices` [classes] has each class's index among the pretrained classes, or -1.
        """
        has_same_classes = np.array_equal(class_indices, np.arange(len(class_indices)))
        return pretrained if has_same_classes and have_same_shapes(pretrained, initial) else None

    def fit_to_boxes(self, box_sizes: np.ndarray, settings: Train, *, is_pretrained: bool) -> Graph:
        """Return the graph adapted to the training boxes' (width, height) [N, 2], in input pixels."""
        return self.graph

    # Detection calls the next three, so that a head can skip work for candidates below the score threshold.

    def prepare_detection(self, variables: Variables) -> Variables:
        """Return the `variables` for `detect`, from those with batch norm folded."""
        return variables

    def get_feature_layer_indices(self) -> list[int]:
        """Return the indices of the layers whose outputs `detect` takes."""
        return list(self.graph.heads)

    def detect(
        self, variables: Variables, features: Sequence[Array], min_score: Array, suppress: Suppress
    ) -> Detections:
        """Decode one image's `features` and apply `suppress`, which drops scores up to `min_score`."""
        return suppress(*self.decode(features))

    def add_onnx_decoding(self, op: OnnxBuilder, index: int, logits: str) -> OnnxCandidates:
        """Add the nodes that decode the NCHW `logits` of the output layer at `index`, as `decode` does."""
        raise UserError(f'{type(self).__name__} has no ONNX export. Use `format="stablehlo"`')


def have_same_shapes(first: LayerParams, second: LayerParams) -> bool:
    return first.keys() == second.keys() and all(first[name].shape == second[name].shape for name in first)
