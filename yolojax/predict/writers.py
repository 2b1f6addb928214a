"""Writing of results as annotated images and videos, JSON lines, YOLO labels, COCO results and a dataset.

Each frame is written immediately, so memory use is constant and an interrupted run keeps its output.
"""

import json
from collections.abc import Collection, Sequence
from contextlib import ExitStack, closing
from pathlib import Path
from typing import TYPE_CHECKING, Any, TextIO

import numpy as np

from yolojax.boxes import xyxy_to_cxcywh
from yolojax.inference.detector import Detector
from yolojax.inference.results import Result
from yolojax.media.sources import Source
from yolojax.predict.coco_ids import CocoIds
from yolojax.predict.dataset_writer import DatasetWriter, build_coco_entries
from yolojax.predict.output_paths import OutputPathAllocator
from yolojax.visualization.draw import save_image

if TYPE_CHECKING:
    from yolojax.media.video_writer import VideoWriter

_PRESERVED_IMAGE_SUFFIXES = (".jpg", ".jpeg", ".png", ".webp", ".bmp")  # other formats are saved as PNG


class OutputWriter(ExitStack):
    """A context manager that writes results, given in order, to `directory` in each of `output_formats`."""

    def __init__(
        self,
        directory: Path,
        output_formats: Collection[str],
        sources: Sequence[Source],
        detector: Detector,
        coco_ids: CocoIds | None,
        *,
        force: bool = False,
    ) -> None:
        super().__init__()
        self.path_allocator = OutputPathAllocator(sources, force=force)
        self._directory, self._formats = directory, output_formats
        self._image_ids = coco_ids.image_ids if coco_ids else {}
        self._category_ids = coco_ids.map_labels(detector.model) if coco_ids else {}
        self._source: Source | None = None
        self._paths: dict[str, Path] = {}  # of that source
        self._video_writer: VideoWriter | None = None
        self._dataset_writer = None
        self._coco_separator = ""

        directory.mkdir(parents=True, exist_ok=True)
        self.callback(self._close_video)
        self._jsonl_file = self._open_file("detections", ".jsonl") if "jsonl" in output_formats else None
        self._coco_file = self._open_file("coco_results", ".json") if "coco" in output_formats else None
        if self._coco_file:
            self._coco_file.write("[")
            self.callback(self._coco_file.write, "\n]\n")
        if "dataset" in output_formats:
            names = detector.model.names
            writer = DatasetWriter(
                directory, names, detector.classes or range(len(names)), self.path_allocator
            )
            self._dataset_writer = self.enter_context(closing(writer))

    def write_result(self, result: Result, record: dict[str, Any]) -> None:
        """Write the outputs of `result`. `record` is `build_json_record(result)`."""
        source, is_video = result.origin, result.frame_index is not None
        assert source
        if source is not self._source:
            self._close_video()
            name = self.path_allocator.reserve_name(
                source.output_name, lambda name: self._get_output_paths(source, name).values()
            )
            self._source, self._paths = source, self._get_output_paths(source, name)
        paths = self._paths
        if self._jsonl_file:
            relative_paths = {key: str(path.relative_to(self._directory)) for key, path in paths.items()}
            self._jsonl_file.write(f"{json.dumps(record | relative_paths)}\n")
            self._jsonl_file.flush()
        if self._coco_file:
            self._write_coco_entries(self._coco_file, source, result)
        if self._dataset_writer:
            self._dataset_writer.write_result(result)
        if "labels" in paths:
            path = paths["labels"] / f"{result.frame_index:06}.txt" if is_video else paths["labels"]
            path.parent.mkdir(parents=True, exist_ok=True)
            text = _format_yolo_labels(result, include_scores="txt-scores" in self._formats)
            path.write_text(text, encoding="utf-8")
        if "drawn" in paths and is_video:
            from yolojax.media.video_writer import VideoWriter  # PyAV loads slowly

            self._video_writer = self._video_writer or VideoWriter(paths["drawn"], result.image)
            self._video_writer.write(result.draw(), result.timestamp or 0)
        elif "drawn" in paths:
            save_image(paths["drawn"], result.draw())

    def _get_output_paths(self, source: Source, name: Path) -> dict[str, Path]:
        """Return the per-source paths by JSON field. A video's "labels" path is a directory."""
        paths, is_image = {}, source.kind == "image"
        if "drawn" in self._formats:
            suffix = source.path.suffix if source.path.suffix.lower() in _PRESERVED_IMAGE_SUFFIXES else ".png"
            paths["drawn"] = self._directory / f"{name}{suffix if is_image else '.mp4'}"
        if "txt" in self._formats or "txt-scores" in self._formats:
            paths["labels"] = self._directory / "labels" / f"{name}{'.txt' if is_image else ''}"
        return paths

    def _write_coco_entries(self, file: TextIO, source: Source, result: Result) -> None:
        image_id = self._image_ids[source]
        image_id = image_id if result.frame_index is None else f"{image_id}/{result.frame_index:06}"
        for label, entry in build_coco_entries(result):
            if label in self._category_ids:
                ids = {"image_id": image_id, "category_id": self._category_ids[label]}
                file.write(f"{self._coco_separator}\n{json.dumps(ids | entry)}")
                self._coco_separator = ","

    def _open_file(self, stem: str, suffix: str) -> TextIO:
        name = self.path_allocator.reserve_name(
            Path(stem), lambda name: [self._directory / f"{name}{suffix}"]
        )
        return self.enter_context((self._directory / f"{name}{suffix}").open("w", encoding="utf-8"))

    def _close_video(self) -> None:
        writer, self._video_writer = self._video_writer, None
        if writer:
            writer.close()


def build_json_record(result: Result) -> dict[str, Any]:
    """Return the JSON object of `result`. Only a video frame has the `frame` and `time` fields."""
    height, width = result.image.shape[:2]
    position = {"frame": result.frame_index, "time": round(result.timestamp or 0, 6)}
    return {
        "source": result.source,
        **({} if result.frame_index is None else position),
        "width": width,
        "height": height,
        "detections": result.as_json(),
    }


def _format_yolo_labels(result: Result, *, include_scores: bool) -> str:
    """Return a line per detection: the label, the normalized center and size, and optionally the score."""
    height, width = result.image.shape[:2]
    values = xyxy_to_cxcywh(result.boxes) / (width, height, width, height)
    values = np.column_stack([values, result.scores]) if include_scores else values
    rows = zip(result.labels, values, strict=True)
    return "".join(f"{label} {' '.join(f'{value:.6f}' for value in row)}\n" for label, row in rows)
