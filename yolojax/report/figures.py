"""The report's images. Boxes are HTML overlays, so that the browser renders class names in any script."""

import base64
from typing import NamedTuple

import cv2
import numpy as np

from yolojax.boxes import xyxy_to_xywh
from yolojax.errors import UserError
from yolojax.images import read_image
from yolojax.inference.evaluation import Evaluation
from yolojax.metrics import image_errors

MAX_ERROR_FIGURE_COUNT = 6
MAX_IMAGE_SIDE = 640  # pixels


class BoxOverlay(NamedTuple):
    box: list[float]  # left, top, width and height, as percentages of the image size
    label: int
    score: float | None  # None for ground truth


class Figure(NamedTuple):
    jpeg_base64: str
    overlays: list[BoxOverlay]
    caption: str = ""


def build_sample_figure(image: np.ndarray, boxes: np.ndarray, labels: np.ndarray) -> Figure:
    """Return a figure of the uint8 `image` [H, W, C] with its ground-truth corner `boxes` [N, 4]."""
    return Figure(_encode_jpeg(image), _build_overlays(image, boxes, labels))


def build_error_figures(evaluation: Evaluation, score_threshold: float) -> list[Figure]:
    """Return figures of the images with the most false positives and negatives at `score_threshold`."""
    metrics, records, detections_by_image = evaluation
    errors = image_errors(metrics, score_threshold)
    error_counts = errors.false + errors.missed
    figure_count = min(MAX_ERROR_FIGURE_COUNT, np.count_nonzero(error_counts))
    figures = []
    for index in np.argsort(-error_counts, kind="stable")[:figure_count]:
        record, detections = records[index], detections_by_image[index]
        try:
            image = read_image(record)
        except UserError:  # an image that was deleted after evaluation must not abort training
            continue
        keep_mask = (detections.scores > score_threshold) & (detections.labels >= 0)
        overlays = _build_overlays(image, record.boxes, record.labels)
        overlays += _build_overlays(
            image, detections.boxes[keep_mask], detections.labels[keep_mask], detections.scores[keep_mask]
        )
        false_negatives, false_positives = errors.missed[index], errors.false[index]
        caption = f"{record.path.name}: false negatives {false_negatives}, false positives {false_positives}"
        figures.append(Figure(_encode_jpeg(image), overlays, caption))
    return figures


def _build_overlays(
    image: np.ndarray, boxes: np.ndarray, labels: np.ndarray, scores: np.ndarray | None = None
) -> list[BoxOverlay]:
    percentages = 100 * xyxy_to_xywh(boxes) / np.tile(image.shape[1::-1], 2)
    optional_scores = [None] * len(labels) if scores is None else scores.tolist()
    return list(map(BoxOverlay, percentages.round(1).tolist(), labels.tolist(), optional_scores, strict=True))


def _encode_jpeg(image: np.ndarray) -> str:
    """Encode `image` [H, W, C] as a base64 JPEG, downscaled to at most `MAX_IMAGE_SIDE`."""
    scale = min(1, MAX_IMAGE_SIDE / max(image.shape))
    size = [max(1, round(side * scale)) for side in image.shape[1::-1]]
    resized = np.atleast_3d(cv2.resize(image, size, interpolation=cv2.INTER_AREA))
    _, encoded = cv2.imencode(".jpg", resized[..., ::-1], (cv2.IMWRITE_JPEG_QUALITY, 80))
    return base64.b64encode(encoded.data).decode()
