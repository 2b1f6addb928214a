"""The published networks, as graphs."""

from yolojax.zoo.backbones import Backbone, mobilenetv4_small, resnet18, resnet50
from yolojax.zoo.builder import Builder
from yolojax.zoo.detectors import build_detector
from yolojax.zoo.v1 import fast_yolo, yolov1, yolov1_classifier, yolov1_tiny
from yolojax.zoo.v4 import TINY_ANCHORS, V4_ANCHORS, yolov4, yolov4_tiny
from yolojax.zoo.v7 import yolov7_tiny
from yolojax.zoo.yolox import yolox_nano, yolox_s, yolox_tiny

__all__ = [
    "TINY_ANCHORS",
    "V4_ANCHORS",
    "Backbone",
    "Builder",
    "build_detector",
    "fast_yolo",
    "mobilenetv4_small",
    "resnet18",
    "resnet50",
    "yolov1",
    "yolov1_classifier",
    "yolov1_tiny",
    "yolov4",
    "yolov4_tiny",
    "yolov7_tiny",
    "yolox_nano",
    "yolox_s",
    "yolox_tiny",
]
