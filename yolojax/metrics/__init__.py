"""VOC and COCO metrics: `score` for a dataset on the host, `average_precision` for a batch under `jit`."""

from yolojax.metrics.diagnostics import (
    best_threshold,
    confusion_matrix,
    image_errors,
    precision_recall_curves,
)
from yolojax.metrics.names import match_classes
from yolojax.metrics.scores import ClassScores, Scores, score
from yolojax.metrics.voc import average_precision, mean_average_precision

__all__ = [
    "ClassScores",
    "Scores",
    "average_precision",
    "best_threshold",
    "confusion_matrix",
    "image_errors",
    "match_classes",
    "mean_average_precision",
    "precision_recall_curves",
    "score",
]
