"""A prediction job: validated sources and output options, and the loop that runs a detector on them."""

import logging
from collections.abc import Collection, Generator, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from yolojax.errors import UserError
from yolojax.graph import Graph
from yolojax.inference.detector import Detector
from yolojax.inference.results import Result
from yolojax.media.sources import Source, find_sources
from yolojax.predict import DEFAULT_OUTPUT_FORMATS, OUTPUT_FORMATS
from yolojax.predict.coco_ids import CocoIds, assign_coco_ids
from yolojax.predict.dataset_writer import ANNOTATION_FILE
from yolojax.predict.writers import OutputWriter, build_json_record
from yolojax.runtime.console import create_progress_bar

log = logging.getLogger(__name__)

DEFAULT_OUTPUT_DIRECTORY = Path("predictions")
MAX_UNTILED_SHRINK_FACTOR = 4


@dataclass(frozen=True)
class PredictionJob:
    sources: Sequence[Source]
    source_errors: Sequence[str]  # patterns without a match, and unreadable directories
    output_directory: Path | None  # None if no file is written
    output_formats: Collection[str]
    coco_ids: CocoIds | None  # set if `output_formats` has "coco"
    force: bool


def create_prediction_job(
    sources: Sequence[str | Path],
    *,
    output_directory: str | Path | None = None,
    save: Collection[str] = (),
    annotations: str | Path | None = None,
    force: bool = False,
    save_by_default: bool = True,
) -> PredictionJob:
    """Expand `sources` and validate the options. Needs no model, so it can fail before one is loaded.

    Args:
        sources: image files, video files, directories, glob patterns, URLs or camera indices.
        output_directory: defaults to `DEFAULT_OUTPUT_DIRECTORY`.
        save: any of `OUTPUT_FORMATS`. Defaults to `DEFAULT_OUTPUT_FORMATS`.
        annotations: the COCO annotation file that defines the image and category ids of the "coco" format.
        force: overwrite existing files other than sources, instead of adding a numeric suffix.
        save_by_default: whether to write files if neither `output_directory` nor `save` is set.
    """
    if unknown_formats := [name for name in save if name not in OUTPUT_FORMATS]:
        raise UserError(f"`save` accepts {', '.join(OUTPUT_FORMATS)}, got {unknown_formats[0]!r}")
    if annotations and "coco" not in save:
        raise UserError('`annotations` only sets the ids of COCO results. Add `save="coco"`')
    directory = None
    if output_directory or save or save_by_default:
        directory = Path(output_directory or DEFAULT_OUTPUT_DIRECTORY)
        if directory.is_file():
            raise UserError(f"{directory}: is a file. Set `output_directory` to a directory")
        if "dataset" in save and (directory / ANNOTATION_FILE).exists() and not force:
            raise UserError(
                f"{directory}: has a dataset already. Choose another `output_directory`, "
                "or replace its labels with `force=True`"
            )
    source_list, errors = find_sources(sources, excluded_directory=directory)
    if not source_list:
        raise UserError("\n".join(errors))
    coco_ids = assign_coco_ids(source_list, annotations) if "coco" in save else None
    return PredictionJob(source_list, errors, directory, save or DEFAULT_OUTPUT_FORMATS, coco_ids, force)


def run_prediction_job(job: PredictionJob, detector: Detector, **options: Any) -> Generator[dict[str, Any]]:
    """Yield the JSON record of each image and video frame, in order, after writing its output files.

    `options` are those of `Detector.stream`. Unreadable sources are skipped, and listed in a `UserError`
    after the last record. Closing the generator early finalizes the output files.
    """
    errors, summary = list(job.source_errors), _Summary(job.output_directory)
    with ExitStack() as stack:
        stack.callback(summary.log_totals)
        writer = None
        if job.output_directory:
            writer = OutputWriter(
                job.output_directory, job.output_formats, job.sources, detector, job.coco_ids, force=job.force
            )
            stack.enter_context(writer)
        results = detector.stream(job.sources, on_error=lambda error: errors.append(str(error)), **options)
        total = len(job.sources) if all(source.kind == "image" for source in job.sources) else float("inf")
        for result in stack.enter_context(
            create_progress_bar(results, total=total, unit="image", leave=False)
        ):
            record = build_json_record(result)
            if writer:
                writer.write_result(result, record)
            summary.add_result(result, detector.model.graph)
            yield record

    if writer and writer.path_allocator.has_avoided_existing_file:
        log.info(
            "Added a numeric suffix to names that exist. `force=True` overwrites any file except a source"
        )
    if errors:
        raise UserError("\n  ".join([f"could not read {len(errors)} of the sources:", *errors]))


def format_class_counts(counts: Mapping[str, int]) -> str:
    return ", ".join(f"{count} × {name}" for name, count in counts.items())


class _Summary:
    """What a job reports besides its records."""

    def __init__(self, output_directory: Path | None) -> None:
        self._output_directory, self._has_suggested_tiles = output_directory, False
        self._frame_count = self._detection_count = 0
        self._track_counts: dict[str, Mapping[str, int]] = {}  # by video

    def add_result(self, result: Result, graph: Graph) -> None:
        self._frame_count += 1
        self._detection_count += len(result)
        if result.track_counts is not None:
            name = "the images" if result.frame_index is None else str(result.source)
            self._track_counts[name] = result.track_counts
        height, width = result.image.shape[:2]
        factor = max(width / graph.width, height / graph.height)
        if factor > MAX_UNTILED_SHRINK_FACTOR and not (graph.tile_size or self._has_suggested_tiles):
            self._has_suggested_tiles = True
            log.info(
                "%s is shrunk %.1f times, which can hide small objects. To find them, add `tile_size=%d`",
                *(result.source, factor, max(graph.width, graph.height)),
            )

    def log_totals(self) -> None:
        location = f". Results are in {self._output_directory}" if self._output_directory else ""
        log.info("Images: %d. Detections: %d%s", self._frame_count, self._detection_count, location)
        for name, counts in self._track_counts.items():
            log.info("Distinct objects in %s: %s", name, format_class_counts(counts) or "none")
