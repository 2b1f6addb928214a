"""CIoU, NMS and evaluation, compared with torchvision and pycocotools, on the CPU.

Each comparison first checks that both sides give the same result.
"""

import argparse
import contextlib
import io
import itertools
import time
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import jax
import numpy as np
import torch
import torchvision
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

from benchmarks.timing import Row, Timing, time_in_process
from yolojax import loss, metrics
from yolojax.boxes import cxcywh_to_xyxy, xyxy_to_xywh
from yolojax.nms import nms
from yolojax.structs import Detections, Record

type Comparison = tuple[str, float, str, float]  # workload, yolojax's seconds, baseline's name and seconds

CLASSES = 80
NMS_THRESHOLD = 0.45
MAX_DETECTIONS = 300


def generate_rows(_: argparse.Namespace) -> Iterator[Row]:
    for workload, seconds, name, baseline_seconds in itertools.chain(
        compare_ciou(), compare_nms(), compare_evaluation()
    ):
        yield Row(workload, Timing(seconds), {name: Timing(baseline_seconds)})


def compare_ciou() -> Iterator[Comparison]:
    """Time the summed loss and its gradient, with α constant."""
    rng = np.random.default_rng(0)
    ciou = partial(loss.ciou, box_format="xyxy", constant_alpha=True)
    value_and_grad = jax.jit(jax.value_and_grad(lambda pred, target: ciou(pred, target).sum()))

    def run_torchvision(pred: torch.Tensor, target: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        value = torchvision.ops.complete_box_iou_loss(pred, target, "sum")
        return value.detach(), torch.autograd.grad(value, pred)[0]

    for pairs in (1_000, 1_000_000):
        target = _sample_boxes(rng, pairs)
        pred = _jitter_boxes(rng, target, 0.2)
        run_yolojax = partial(value_and_grad, *_put_on_cpu(pred, target))
        run_baseline = partial(run_torchvision, torch.tensor(pred, requires_grad=True), torch.tensor(target))
        np.testing.assert_allclose(run_yolojax()[0], run_baseline()[0], rtol=1e-4)
        yield _compare_with_torchvision(
            f"CIoU value and gradient, {pairs:,} pairs", run_yolojax, run_baseline
        )


def compare_nms() -> Iterator[Comparison]:
    """Time per-class NMS to the best 300: of listed candidates, and of a detector's class scores."""
    rng = np.random.default_rng(0)
    for count in (300, 3_000, 30_000):
        boxes, labels = _sample_clusters(rng, count, objects=count // 10)
        arrays = boxes, _sample_distinct_scores(rng, count), labels
        run_yolojax = partial(
            nms, *_put_on_cpu(*arrays), threshold=NMS_THRESHOLD, max_detections=MAX_DETECTIONS
        )
        yield _compare_nms_call(
            f"NMS, {count:,} candidates", run_yolojax, partial(_run_torch_nms, *map(torch.tensor, arrays))
        )

    for count in (2_535, 22_743):  # YOLOv4-tiny at 416, YOLOv4 at 608
        boxes, scores = _simulate_detector_output(rng, count)
        for min_score in (0.25, 0.001):
            options = {"threshold": NMS_THRESHOLD, "min_score": min_score, "max_detections": MAX_DETECTIONS}
            yield _compare_nms_call(
                f"NMS, {count:,} × {CLASSES} scores, {(scores > min_score).sum():,} above {min_score}",
                partial(nms, *_put_on_cpu(boxes, scores), **options),
                partial(_run_torch_detector_nms, torch.tensor(boxes), torch.tensor(scores), min_score),
            )


def compare_evaluation(images: int = 5_000) -> Iterator[Comparison]:
    """Time VOC and COCO metrics together, against pycocotools' COCO metrics without building its input."""
    rng = np.random.default_rng(0)
    records, detections = [], []
    for count in 1 + rng.poisson(6.3, images):  # COCO has 7.3 objects an image
        boxes, labels = _sample_boxes(rng, count), rng.choice(_sample_labels(rng, 4), count)
        records.append(Record(Path(), 640, 640, boxes, labels, *np.zeros((2, count), bool)))
        object_indices, is_background = rng.integers(count, size=100), rng.random(100) < 0.6
        detections.append(
            SimpleNamespace(
                boxes=np.where(
                    is_background[:, None],
                    _sample_boxes(rng, 100),
                    _jitter_boxes(rng, boxes[object_indices], 0.15),
                ),
                scores=(rng.random(100) ** np.where(is_background, 8, 2)).astype(np.float32),
                labels=np.where(is_background, _sample_labels(rng, 100), labels[object_indices]),
            )
        )
    run_yolojax = partial(metrics.score, records, detections, [str(label) for label in range(CLASSES)])
    (seconds,) = time_in_process(run_yolojax)
    ap, baseline_seconds = _run_pycocotools(records, detections)
    np.testing.assert_allclose(run_yolojax().coco_ap, ap, atol=1e-6)
    yield f"Evaluating {images:,} images × 100 detections", seconds, "pycocotools", baseline_seconds


def _compare_with_torchvision(
    workload: str, run_yolojax: Callable[[], Any], *baseline_functions: Callable[[], Any]
) -> Comparison:
    seconds, *baseline_seconds = time_in_process(
        lambda: run_yolojax()[-1].block_until_ready(), *baseline_functions
    )
    return workload, seconds, "torchvision", min(baseline_seconds)


def _put_on_cpu(*arrays: np.ndarray) -> tuple[jax.Array, ...]:
    return jax.device_put(arrays, jax.devices("cpu")[0])


def _sample_boxes(rng: np.random.Generator, count: int) -> np.ndarray:
    table = np.hstack([rng.uniform(0, 640, (count, 2)), 2 ** rng.uniform(4, 8, (count, 2))])
    return cxcywh_to_xyxy(table.astype(np.float32))


def _jitter_boxes(rng: np.random.Generator, boxes: np.ndarray, spread: float) -> np.ndarray:
    sizes = np.tile(boxes[:, 2:] - boxes[:, :2], 2)
    return (boxes + sizes * rng.uniform(-spread, spread, boxes.shape)).astype(np.float32)


def _sample_labels(rng: np.random.Generator, count: int) -> np.ndarray:
    """Sample labels from a long-tailed distribution, as in COCO."""
    weights = 1 / np.arange(1, CLASSES + 1)
    return rng.choice(CLASSES, count, p=weights / weights.sum()).astype(np.int32)


def _sample_distinct_scores(rng: np.random.Generator, count: int) -> np.ndarray:
    """Sample scores without ties, which torchvision breaks nondeterministically."""
    return ((1 + rng.permutation(count)) / count).astype(np.float32)


def _sample_clusters(rng: np.random.Generator, count: int, objects: int) -> tuple[np.ndarray, np.ndarray]:
    object_indices = rng.integers(objects, size=count)
    return _jitter_boxes(rng, _sample_boxes(rng, objects)[object_indices], 0.2), _sample_labels(rng, objects)[
        object_indices
    ]


def _simulate_detector_output(rng: np.random.Generator, count: int) -> tuple[np.ndarray, np.ndarray]:
    """Simulate twelve objects, detected by 1% of the boxes, and low-scoring background."""
    boxes, logits = _sample_boxes(rng, count), rng.normal(-5, 1.5, (count, CLASSES))
    objectness = rng.normal(-9, 2.5, count)
    detecting_indices = rng.choice(count, count // 100, replace=False)
    boxes[detecting_indices], labels = _sample_clusters(rng, len(detecting_indices), objects=12)
    objectness[detecting_indices], logits[detecting_indices, labels] = (
        rng.normal(0, 2, len(detecting_indices)),
        3,
    )
    return boxes, (1 / (1 + np.exp(-objectness[:, None])) / (1 + np.exp(-logits))).astype(np.float32)


def _compare_nms_call(
    workload: str, run_yolojax: Callable[[], Detections], run_baseline: Callable[..., Any]
) -> Comparison:
    """Compare with the faster of torchvision's two per-class NMS strategies."""
    strategies = [
        torchvision.ops.boxes._batched_nms_vanilla,
        torchvision.ops.boxes._batched_nms_coordinate_trick,
    ]
    kept = run_yolojax()
    np.testing.assert_array_equal(kept.scores[kept.valid], run_baseline(strategies[0])[1])
    return _compare_with_torchvision(
        workload, run_yolojax, *(partial(run_baseline, strategy) for strategy in strategies)
    )


def _run_torch_nms(boxes: torch.Tensor, scores: torch.Tensor, labels: torch.Tensor, strategy: Any) -> Any:
    kept = strategy(boxes, scores, labels, NMS_THRESHOLD)[:MAX_DETECTIONS]
    return boxes[kept], scores[kept], labels[kept]


def _run_torch_detector_nms(
    boxes: torch.Tensor, scores: torch.Tensor, min_score: float, strategy: Any
) -> Any:
    candidate_indices = torch.where(scores.amax(1) > min_score)[0]
    boxes, scores = boxes[candidate_indices], scores[candidate_indices]
    indices, labels = torch.where(scores > min_score)
    return _run_torch_nms(boxes[indices], scores[indices, labels], labels, strategy)


def _run_pycocotools(records: list[Record], detections: list[SimpleNamespace]) -> tuple[float, float]:
    """Return the AP, and the seconds from indexed ground truth and detections to the summary."""

    def build_index(items: list[Any]) -> COCO:
        table = [
            {"image_id": image, "category_id": label, "bbox": box, "area": box[2] * box[3], "score": score}
            for image, item in enumerate(items)
            for box, label, score in zip(
                xyxy_to_xywh(item.boxes.astype(float)).tolist(),
                item.labels.tolist(),
                getattr(item, "scores", np.ones(len(item.labels))).tolist(),
                strict=True,
            )
        ]
        dataset = COCO()
        dataset.dataset = {
            "images": [{"id": image} for image in range(len(items))],
            "categories": [{"id": label} for label in range(CLASSES)],
            "annotations": [
                row | {"id": annotation_id, "iscrowd": 0} for annotation_id, row in enumerate(table, 1)
            ],
        }
        dataset.createIndex()
        return dataset

    with contextlib.redirect_stdout(io.StringIO()):
        evaluation = COCOeval(build_index(records), build_index(detections), "bbox")
        start = time.perf_counter()
        evaluation.evaluate()
        evaluation.accumulate()
        evaluation.summarize()
        return evaluation.stats[0], time.perf_counter() - start
