"""Calls of every public toolbox function, in the form that test_transformations.py transforms.

Each function takes two pytrees: `inputs`, which is differentiated, and `context`, which is not.
"""

import jax
import numpy as np

from tests.toolbox.samples import (
    ANCHOR_FREE_HEADS,
    ANCHOR_HEADS,
    CLASS_COUNT,
    GRID_HEAD,
    GRID_SIZES,
    IMAGE_SIZE,
    build_ground_truth,
    sample_anchor_free_logits,
    sample_anchor_logits,
    sample_boxes,
    sample_grid_output,
    sample_objects,
)
from yolojax import boxes, decode, loss, metrics, targets
from yolojax.nms import nms
from yolojax.structs import Detections

ANCHOR_HEAD, GRID_SIZE = ANCHOR_HEADS[1], GRID_SIZES[1]


def sample_ground_truth(rng):
    return build_ground_truth(sample_objects(rng, 1), row_count=2)


def sample_box_pairs(rng):
    return sample_boxes(rng, 3), sample_boxes(rng, 3)


def apply_box_functions(a, b):
    unary = (boxes.cxcywh_to_xyxy, boxes.xyxy_to_cxcywh, boxes.xywh_to_xyxy, boxes.xyxy_to_xywh, boxes.area)
    names = ("iou", "giou", "diou", "ciou")
    binary = [getattr(boxes, prefix + name) for name in names for prefix in ("", "pairwise_")]
    binary += [getattr(loss, name) for name in names]
    return (
        [function(a) for function in unary],
        [function(a, b) for function in binary],
        boxes.clip(a, 1 + abs(b[0, 0]), 2),
    )


def apply_yolov4_loss(raw, ground_truth):
    return loss.yolov4([raw], ground_truth, [ANCHOR_HEAD], IMAGE_SIZE)


def apply_yolox_loss(raw, ground_truth):
    return loss.yolox([raw], ground_truth, ANCHOR_FREE_HEADS[:1], IMAGE_SIZE)[0]


def apply_yolov1_loss(raw, ground_truth):
    return loss.yolov1(raw, ground_truth, GRID_HEAD, IMAGE_SIZE)


def sample_encoder_arguments(rng):
    ground_truth = sample_ground_truth(rng)
    return ground_truth.boxes, ground_truth._replace(boxes=None)


def apply_encoders(target_boxes, ground_truth):
    ground_truth = ground_truth._replace(boxes=target_boxes)
    return (
        targets.encode_anchors(ground_truth, ANCHOR_HEAD, GRID_SIZE, IMAGE_SIZE),
        targets.encode_grid(ground_truth, GRID_HEAD, IMAGE_SIZE),
    )


def sample_decoder_arguments(rng):
    return (sample_anchor_logits(rng)[1], sample_grid_output(rng)), rng.normal(size=(3, 3, 2, 4))


def apply_decoders(outputs, coordinates):
    logits, grid_output = outputs
    return (
        decode.decode_anchors(logits, ANCHOR_HEAD, IMAGE_SIZE),
        decode.decode_grid(grid_output, GRID_HEAD, IMAGE_SIZE),
        decode.split_anchors(logits, ANCHOR_HEAD),
        decode.split_grid(grid_output, GRID_HEAD),
        decode.anchor_boxes(coordinates, ANCHOR_HEAD, IMAGE_SIZE),
        decode.grid_boxes(coordinates, GRID_HEAD, IMAGE_SIZE),
    )


def sample_nms_arguments(rng):
    return sample_boxes(rng, 6), (rng.random(6), rng.integers(2, size=6))


def apply_nms(candidate_boxes, scores_and_labels):
    return nms(candidate_boxes, *scores_and_labels, threshold=0.1, max_detections=4)


def sample_metric_arguments(rng):
    ground_truth = jax.tree.map(lambda array: array[None], sample_ground_truth(rng))
    detected_boxes = ground_truth.boxes + rng.random(ground_truth.boxes.shape)
    return (detected_boxes, rng.random((1, 2))), ground_truth


def apply_metrics(boxes_and_scores, ground_truth):
    detections = Detections(*boxes_and_scores, ground_truth.labels, np.ones((1, 2), bool))
    return (
        metrics.average_precision(detections, ground_truth, CLASS_COUNT),
        metrics.mean_average_precision(detections, ground_truth, CLASS_COUNT, points=11),
    )


CASES = {  # name -> (function, sampler of its arguments)
    "ciou": (loss.ciou, sample_box_pairs),
    "boxes": (apply_box_functions, sample_box_pairs),
    "yolov4": (apply_yolov4_loss, lambda rng: (sample_anchor_logits(rng)[1], sample_ground_truth(rng))),
    "yolox": (apply_yolox_loss, lambda rng: (sample_anchor_free_logits(rng)[1], sample_ground_truth(rng))),
    "yolov1": (apply_yolov1_loss, lambda rng: (sample_grid_output(rng), sample_ground_truth(rng))),
    "targets": (apply_encoders, sample_encoder_arguments),
    "decode": (apply_decoders, sample_decoder_arguments),
    "nms": (apply_nms, sample_nms_arguments),
    "metrics": (apply_metrics, sample_metric_arguments),
}
