"""Rendering of the report template, `report.html`."""

from collections.abc import Mapping, Sequence
from typing import Any

import jinja2
import numpy as np

from yolojax.inference.evaluation import Evaluation
from yolojax.metrics import best_threshold, confusion_matrix, precision_recall_curves
from yolojax.metrics.thresholds import compute_threshold_curve
from yolojax.pipeline.loader import Batch
from yolojax.report.charts import build_history_chart, build_threshold_chart, format_polyline
from yolojax.report.figures import build_error_figures, build_sample_figure
from yolojax.structs import CROWD_LABEL
from yolojax.visualization.draw import get_class_color

MAX_SAMPLE_COUNT = 8
MAX_CONFUSION_CLASS_COUNT = 24  # a larger confusion matrix is illegible
FALLBACK_SCORE_THRESHOLD = 0.25  # used if F1 is 0 at every threshold
_LOSS_KEYS = {"total": "loss", "box": "coord", "object": "obj", "background": "noobj", "class": "cls"}
_VALIDATION_KEYS = {"COCO AP50": "val_coco_ap50", "COCO AP": "val_coco_ap"}
_JINJA_ENVIRONMENT = jinja2.Environment(
    loader=jinja2.PackageLoader("yolojax", "report"), autoescape=True, trim_blocks=True
)


def render_report(
    title: str,
    summary: str,
    names: Sequence[str],
    settings: Mapping[str, Any],
    evaluation: Evaluation | None = None,
    history: Sequence[Mapping[str, Any]] = (),
    sample_batch: Batch | None = None,
    warnings: Sequence[str] = (),
) -> bytes:
    """Return the report as HTML, with sections for any `evaluation`, `history` and `sample_batch`."""
    charts = [
        build_history_chart("Training loss", history, _LOSS_KEYS),
        build_history_chart("Validation", history, _VALIDATION_KEYS),
        evaluation and build_threshold_chart(compute_threshold_curve(evaluation.scores.matches)),
    ]
    sample_figures = []
    if sample_batch:
        images, (boxes, labels, valid) = sample_batch
        masks = (valid & (labels != CROWD_LABEL))[:MAX_SAMPLE_COUNT]
        sample_figures = [
            build_sample_figure(images[row], boxes[row, mask], labels[row, mask])
            for row, mask in enumerate(masks)
        ]
    html = _JINJA_ENVIRONMENT.get_template("report.html").render(
        title=title,
        summary=summary,
        warnings=warnings,
        names=names,
        colors=[f"#{bytes(get_class_color(label)).hex()}" for label in range(len(names))],
        settings=settings,
        charts=[chart for chart in charts if chart],
        sample_figures=sample_figures,
        **(_build_evaluation_context(evaluation) if evaluation else {}),
    )
    return html.encode(errors="replace")  # file names may contain surrogate escapes


def _build_evaluation_context(evaluation: Evaluation) -> dict[str, Any]:
    """Return the template variables of the metrics, confusion matrix and error sections."""
    metrics = evaluation.scores
    operating_point = best_threshold(metrics)
    score_threshold = operating_point.threshold if operating_point.f1 else FALLBACK_SCORE_THRESHOLD
    confusion = confusion_matrix(metrics, score_threshold)
    class_counts = (confusion.sum(0) + confusion.sum(1))[:-1]  # the last index is the background
    present_class_count = np.count_nonzero(class_counts)
    labels_by_count = np.argsort(-class_counts, kind="stable")
    labels = sorted(labels_by_count[: min(MAX_CONFUSION_CLASS_COUNT, present_class_count)].tolist())
    return {
        "metrics": metrics,
        "operating_point": operating_point,
        "curves": {
            name: format_polyline(np.append(0, curve.recall), np.append(curve.precision[:1], curve.precision))
            for name, curve in precision_recall_curves(metrics).items()
            if len(curve.recall)
        },
        "confusion_labels": labels,
        "present_class_count": present_class_count,
        "confusion": confusion[np.ix_([*labels, -1], [*labels, -1])].tolist(),
        "error_figures": build_error_figures(evaluation, score_threshold),
    }
