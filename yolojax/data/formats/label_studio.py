"""Label Studio's JSON and JSON-MIN exports, whose coordinates are percentages of the image size."""

import re
from pathlib import Path
from typing import Any
from urllib.parse import parse_qs, unquote

import msgspec

from yolojax.data.annotations import Annotation, Box
from yolojax.data.discovery.context import ReadContext
from yolojax.data.discovery.files import read_json
from yolojax.data.discovery.naming import get_stem, parse_path_parts
from yolojax.data.formats.class_names import ClassRegistry
from yolojax.data.formats.geometry import Corners, enclose_ellipse, enclose_points, enclose_rectangle
from yolojax.data.validation.problems import FatalProblemError
from yolojax.images import IMAGE_SUFFIXES

_UPLOAD_PREFIX_PATTERN = re.compile(r"^[0-9a-f]{8}-")
_LABEL_KEYS = ("rectanglelabels", "polygonlabels", "ellipselabels", "labels")

type _Region = dict[str, Any]  # a result's "value", with "original_width" and "original_height"


class _Result(msgspec.Struct):
    value: dict[str, Any] | None = None  # a relation has none
    id: str | int | None = None
    original_width: float | None = None
    original_height: float | None = None


class _Revision(msgspec.Struct):
    """One annotator's work on a task."""

    result: list[_Result] = []
    was_cancelled: bool | None = False
    skipped: bool | None = False
    ground_truth: bool | None = False
    updated_at: str | None = None


def parse_label_studio(file: Path, registry: ClassRegistry, context: ReadContext) -> list[Annotation]:
    """Read each task of `file`. A task that nobody completed is an unlabelled image."""
    tasks = read_json(file, list[dict[str, Any]], "Expected a list of tasks.")
    annotations = []
    for index, task in enumerate(tasks):
        try:
            annotations.append(_parse_task(task, file, registry, context))
        except (
            KeyError,
            TypeError,
            ValueError,
            AttributeError,
            OverflowError,
            msgspec.ValidationError,
        ) as error:
            cause = f"has no key {error}" if isinstance(error, KeyError) else f"is invalid: {error}"
            raise FatalProblemError(
                file, None, f"the task at index {index} {cause}. Export it again."
            ) from None
    return annotations


def _parse_task(
    task: dict[str, Any], file: Path, registry: ClassRegistry, context: ReadContext
) -> Annotation:
    annotation = Annotation(file, _find_image(task.get("data", task), context), [], is_normalized=True)
    regions = _select_regions(task, annotation) if "data" in task else _list_minimal_regions(task)
    if regions is None:
        annotation.file = None
    for region in regions or ():
        annotation.declared_size = (
            float(region["original_width"] or 0),
            float(region.get("original_height") or 0),
        )
        names: list[str] = next(filter(None, map(region.get, _LABEL_KEYS)), [])
        if names and (corners := _enclose_region(region, annotation.declared_size)):
            annotation.boxes += [Box(*corners, registry.get_label(name)) for name in names]
        elif {"width", "radiusX"} & region.keys():
            annotation.unused_geometry += ("regions without a label",)
        else:
            annotation.unused_geometry += ("results other than rectangles, polygons and ellipses",)
    return annotation


def _find_image(fields: dict[str, Any], context: ReadContext) -> Path:
    """Return the path in the task's URL, without an upload's prefix unless the file has that too."""
    for value in (fields.get("image"), *fields.values()):
        location, _, query = value.partition("?") if isinstance(value, str) else ("", "", "")
        path = parse_qs(query).get("d", [unquote(location)])[0]  # /data/local-files/?d=PATH
        if path.lower().endswith(tuple(IMAGE_SUFFIXES)):
            *parents, name = parse_path_parts(path)
            has_prefix = get_stem(name) in context.get_image_index().stems
            return Path(*parents, name if has_prefix else _UPLOAD_PREFIX_PATTERN.sub("", name))
    raise ValueError("its data names no image file")


def _select_regions(task: dict[str, Any], annotation: Annotation) -> list[_Region] | None:
    """Return the regions of the revision that is marked as ground truth, or else of the latest."""
    revisions = msgspec.convert(
        task.get("annotations") or task.get("completions") or [], list[_Revision], strict=False
    )
    revisions = [revision for revision in revisions if not (revision.was_cancelled or revision.skipped)]
    if not revisions:
        return None
    annotation.unused_geometry += ("further annotations of the same task",) * (len(revisions) - 1)
    selected = max(reversed(revisions), key=lambda item: (bool(item.ground_truth), item.updated_at or ""))
    regions: dict[object, _Region] = {}  # a shape and its labels may be two results with one id
    for index, result in enumerate(selected.result):
        size = {"original_width": result.original_width, "original_height": result.original_height}
        regions.setdefault(result.id or (index,), {}).update((result.value or {}) | size)
    return list(regions.values())


def _list_minimal_regions(task: dict[str, Any]) -> list[_Region] | None:
    """JSON-MIN lists the regions under the name of their control tag."""
    lists = [value for value in task.values() if isinstance(value, list)]
    regions = [
        item for items in lists for item in items if isinstance(item, dict) and "original_width" in item
    ]
    return regions if regions or task.get("annotation_id") else None


def _enclose_region(region: _Region, size: tuple[float, float]) -> Corners | None:
    """Return the corners as fractions of the image size. Rotations apply to pixels."""
    angle = float(region.get("rotation") or 0)
    width, height = size if angle else (1.0, 1.0)

    def scale_point(x: float, y: float) -> tuple[float, float]:
        return float(x) * width / 100, float(y) * height / 100

    if "points" in region:
        corners = enclose_points(scale_point(*point) for point in region["points"])
    elif "radiusX" in region:
        radii = scale_point(region["radiusX"], region["radiusY"])
        corners = enclose_ellipse(*scale_point(region["x"], region["y"]), *radii, angle)
    elif "height" in region:
        x, y = scale_point(region["x"], region["y"])
        box_width, box_height = scale_point(region["width"], region["height"])
        corners = enclose_rectangle((x, y, x + box_width, y + box_height), angle, pivot=(x, y))
    else:
        return None
    if not (width and height):
        raise ValueError("a rotated region has no original size")
    return corners[0] / width, corners[1] / height, corners[2] / width, corners[3] / height
