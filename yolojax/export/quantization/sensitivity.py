"""Selection of the layers that stay in float, by measuring each one's effect on the detections."""

import bisect
import logging
from collections.abc import Collection, Sequence

import numpy as np
import onnx

from yolojax.boxes import iou
from yolojax.export.onnx.precision import convert_to_int8
from yolojax.export.quantization.plan import QuantizationPlan, Quantizer
from yolojax.graph import Graph, find_predictor_index, get_layer_name
from yolojax.models.exported import OnnxProgram
from yolojax.runtime.console import create_progress_bar

log = logging.getLogger(__name__)

MAX_DISTORTION = 0.018  # costs up to about 0.01 AP
SCORE_WEIGHT, BOX_WEIGHT = 0.5, 5  # of the squared errors: AP at high IoU depends mostly on the boxes
PROBE_IMAGE_COUNT, LAYER_PROBE_IMAGE_COUNT = 24, 8


class DistortionMeter:
    """Compares a model's candidates with those of `model`, on `images` [H, W, C]."""

    def __init__(self, model: onnx.ModelProto, images: Sequence[np.ndarray]) -> None:
        program = OnnxProgram(model.SerializeToString())
        self._images, self._expected = images, [program(image[None]) for image in images]

    def measure_distortion(self, model: onnx.ModelProto) -> float:
        """Return the squared errors of the scores and the score-weighted boxes, relative to the scores."""
        program, error, energy = OnnxProgram(model.SerializeToString()), 0.0, 1e-9
        for image, (expected_boxes, expected_scores) in zip(self._images, self._expected, strict=True):
            boxes, scores = program(image[None])
            weights = (expected_scores**2).sum(-1)
            error += SCORE_WEIGHT * ((scores - expected_scores) ** 2).sum()
            error += BOX_WEIGHT * (weights * (1 - iou(boxes, expected_boxes)) ** 2).sum()
            energy += weights.sum()
        return float(error / energy)


def plan_quantization(model: onnx.ModelProto, graph: Graph, images: Sequence[np.ndarray]) -> QuantizationPlan:
    """Calibrate on `images` [H, W, C], and keep as few layers in float as `MAX_DISTORTION` allows."""
    quantizer = Quantizer(model, graph, images)
    predictors = {get_layer_name(find_predictor_index(graph, index)) for index in graph.heads}
    layers = [name for name in quantizer.convolutions if name not in predictors]  # boxes need over 8 bits
    meter = DistortionMeter(model, images[:PROBE_IMAGE_COUNT])

    def is_too_distorted(integer_layers: Collection[str]) -> bool:
        return (
            meter.measure_distortion(convert_to_int8(model, quantizer.build_plan(integer_layers)))
            > MAX_DISTORTION
        )

    count = len(layers)
    if is_too_distorted(layers):
        layers = _sort_by_distortion(model, quantizer, layers, images[:LAYER_PROBE_IMAGE_COUNT])
        count = bisect.bisect(
            range(1, len(layers)), False, key=lambda count: is_too_distorted(layers[:count])
        )
    log.info("%d of %d convolutions compute in int8.", count, len(quantizer.convolutions))
    return quantizer.build_plan(layers[:count])


def _sort_by_distortion(
    model: onnx.ModelProto, quantizer: Quantizer, layers: Sequence[str], images: Sequence[np.ndarray]
) -> list[str]:
    """Sort `layers` by the effect of quantising only that layer, from the least."""
    meter, full_plan = DistortionMeter(model, images), quantizer.build_plan(layers)
    distortions = {}
    for name in create_progress_bar(layers, desc="Measuring layers", leave=False):
        plan = full_plan.select_layer(name)
        distortions[name] = meter.measure_distortion(convert_to_int8(model, plan))
    return sorted(layers, key=distortions.__getitem__)
