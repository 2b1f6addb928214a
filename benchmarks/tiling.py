"""AP50 and time on a canvas of 36 labelled images: one by one, with tiles, and with SAHI if it is installed.

python -m benchmarks.tiling MODEL DATA
"""

import argparse
import dataclasses
import importlib.util
import time
from collections.abc import Callable, Sequence

import cv2
import numpy as np

import yolojax
from yolojax.images import read_image
from yolojax.inference.detector import Detector
from yolojax.inference.results import Result
from yolojax.metrics import match_classes, score
from yolojax.runtime.process import configure_process
from yolojax.structs import Record

GRID_SIDE, CELL_SIDE, OFFSET = 6, 416, (137, 211)
SAHI_SETTINGS = {
    "SAHI, defaults": {},
    "SAHI, NMS": {"postprocess_type": "NMS", "postprocess_match_metric": "IOU"},
}


def build_canvas(records: Sequence[Record]) -> tuple[np.ndarray, Record, list[np.ndarray], np.ndarray]:
    """Return the canvas, its ground truth, each image as it is on the canvas, and their origins [36, 2]."""
    origins = np.indices((GRID_SIDE, GRID_SIDE)).reshape(2, -1).T * CELL_SIDE + OFFSET
    width, height = origins[-1] + CELL_SIDE
    canvas, images, boxes = np.full((height, width, 3), 114, np.uint8), [], []
    for record, (x, y) in zip(records, origins, strict=True):
        scale = CELL_SIDE / max(record.width, record.height)
        images.append(cv2.resize(read_image(record), None, fx=scale, fy=scale))
        canvas[y : y + images[-1].shape[0], x : x + images[-1].shape[1]] = images[-1]
        boxes.append(record.boxes * scale + (x, y, x, y))
    columns = (
        np.concatenate([getattr(r, name) for r in records]) for name in ("labels", "difficult", "crowd")
    )
    return canvas, Record(records[0].path, width, height, np.concatenate(boxes), *columns), images, origins


def detect_separately(detector: Detector, images: Sequence[np.ndarray], origins: np.ndarray) -> Result:
    results = detector(images)
    boxes = np.concatenate(
        [result.boxes + np.tile(origin, 2) for result, origin in zip(results, origins, strict=True)]
    )
    scores, labels = (np.concatenate([getattr(r, name) for r in results]) for name in ("scores", "labels"))
    return Result(boxes, scores, labels, detector.model.names)


def detect_with_sahi(detector: Detector, canvas: np.ndarray, **options: str) -> Result:
    from sahi.models.base import DetectionModel
    from sahi.predict import get_sliced_prediction
    from sahi.prediction import ObjectPrediction

    class Model(DetectionModel):
        def load_model(self) -> None:
            self.model = detector

        def perform_inference(self, image: np.ndarray) -> None:
            self._original_predictions = detector(image)

        def perform_batch_inference(self, images: list[np.ndarray]) -> None:
            self._original_predictions = detector(images)

        def _create_object_prediction_list_from_original_predictions(
            self, shift_amount_list, full_shape_list
        ):
            results = self._original_predictions
            results = results if isinstance(results, list) else [results]
            shifts = np.reshape(shift_amount_list, (-1, 2)).tolist()
            self._object_prediction_list_per_image = [
                [
                    ObjectPrediction(
                        row["box"], row["class_id"], row["name"], score=row["score"], shift_amount=shift
                    )
                    for row in result.as_json()
                ]
                for result, shift in zip(results, shifts, strict=True)
            ]

    model = Model(confidence_threshold=detector.score, device="cpu")
    predictions = get_sliced_prediction(
        canvas, model, slice_height=CELL_SIDE, slice_width=CELL_SIDE, verbose=0, **options
    ).object_prediction_list
    rows = np.array([[*p.bbox.to_xyxy(), p.score.value, p.category.id] for p in predictions])
    return Result(rows[:, :4], rows[:, 4], rows[:, 5].astype(int), detector.model.names)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    parser.add_argument("data")
    parser.add_argument("--first", type=int, default=0, help="the index of the first image")
    parser.add_argument("--scores", type=float, nargs="+", default=[0.001, 0.25])
    args = parser.parse_args()
    configure_process()
    dataset, detector = yolojax.data.open_dataset(args.data), yolojax.load(args.model, max_detections=None)
    records = next(iter(dataset.values()))[args.first : args.first + GRID_SIDE**2]
    canvas, truth, images, origins = build_canvas(records)
    labels = match_classes(detector.model.names, dataset.classes)
    methods: dict[str, Callable[[], Result]] = {
        "One by one": lambda: detect_separately(detector, images, origins),
        "Entire canvas": lambda: detector(canvas),
        "Tiles": lambda: detector(canvas, tile_size=CELL_SIDE),
    }
    for name, options in SAHI_SETTINGS.items() if importlib.util.find_spec("sahi") else ():
        methods[name] = lambda options=options: detect_with_sahi(detector, canvas, **options)
    for detector.score in args.scores:
        detector(images[:4])  # compiles
        for name, detect in methods.items():
            start_time = time.perf_counter()
            result = detect()
            seconds = time.perf_counter() - start_time
            metrics = score(
                [truth], [dataclasses.replace(result, labels=labels[result.labels])], dataset.classes
            )
            print(f"Score {detector.score}, {name}: AP50 {metrics.coco_ap50:.3f}, {seconds:.2f} s")


if __name__ == "__main__":
    main()
