"""CVAT's XML 1.1, for images and for video. A video export has every interpolated box of a track."""

import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from xml.etree.ElementTree import Element

from yolojax.data.annotations import Annotation, Box
from yolojax.data.discovery.context import ReadContext
from yolojax.data.discovery.files import MAX_SPLIT_FILE_BYTES, read_bytes
from yolojax.data.formats.class_names import ClassRegistry
from yolojax.data.formats.geometry import Corners, enclose_ellipse, enclose_points, enclose_rectangle
from yolojax.data.formats.xml_parsing import find_element_line, parse_xml
from yolojax.data.validation.problems import FatalProblemError

_FRAME_PATTERN = re.compile(r"frame_(\d{6,9})")


def parse_cvat(file: Path, registry: ClassRegistry, context: ReadContext) -> list[Annotation]:
    """Read the <image> and <track> elements of `file`."""
    content = read_bytes(file, MAX_SPLIT_FILE_BYTES)
    root = parse_xml(content, file)
    registry.declare(
        label.findtext("name", "")
        for label in root.iterfind("meta/*/labels/label")
        if not label.findtext("parent")
    )
    annotations: dict[tuple[str, str], Annotation] = {}

    def get_annotation(subset: str, name: str) -> Annotation:
        if (subset, name) not in annotations:
            annotations[subset, name] = Annotation(file, Path(subset, name), [], subset=subset)
        return annotations[subset, name]

    video_size = _parse_video_size(root)
    element = root
    try:
        for parent in root.iterfind("image"):
            element = parent
            annotation = get_annotation(parent.get("subset", ""), parent.attrib["name"])
            annotation.declared_size = float(parent.get("width") or 0), float(parent.get("height") or 0)
            for element in parent:
                _add_shape(annotation, element, element.attrib, registry)
        for parent in root.iterfind("track"):
            for element in parent:
                if element.get("outside") != "1":
                    name = f"frame_{int(element.attrib['frame']):06}.PNG"
                    annotation = get_annotation(parent.get("subset", ""), name)
                    annotation.declared_size = video_size
                    _add_shape(annotation, element, parent.attrib, registry)
        if root.find("image") is None:
            element = root
            for subset, name in _list_frames(root, context):
                annotation = get_annotation(subset, name)
                annotation.is_optional = not annotation.boxes
    except (KeyError, ValueError) as error:
        cause = f"has no attribute {error}" if isinstance(error, KeyError) else f"is invalid ({error})"
        line_number = find_element_line(content, root, element)
        raise FatalProblemError(
            file, line_number, f"this <{element.tag}> {cause}. Export it again."
        ) from None
    return list(annotations.values())


def _add_shape(
    annotation: Annotation, shape: Element, attributes: Mapping[str, str], registry: ClassRegistry
) -> None:
    if corners := _enclose_shape(shape):
        annotation.boxes.append(Box(*corners, registry.get_label(attributes["label"])))
    else:
        annotation.unused_geometry += (f"<{shape.tag}> elements",)


def _enclose_shape(shape: Element) -> Corners | None:
    """Return None for a shape without an area, such as a tag, a polyline or a skeleton, and for a cuboid."""

    def parse_attributes(*names: str) -> Iterator[float]:
        return (float(shape.attrib[name]) for name in names)

    angle = float(shape.get("rotation") or 0)
    match shape.tag:
        case "box":
            x0, y0, x1, y1 = parse_attributes("xtl", "ytl", "xbr", "ybr")
            return enclose_rectangle((x0, y0, x1, y1), angle)
        case "ellipse":
            x, y, x_radius, y_radius = parse_attributes("cx", "cy", "rx", "ry")
            return enclose_ellipse(x, y, x_radius, y_radius, angle)
        case "mask":
            left, top, width, height = parse_attributes("left", "top", "width", "height")
            return left, top, left + width, top + height
        case "polygon":
            points = shape.attrib["points"].split(";")
            return enclose_points(list(map(float, point.split(","))) for point in points)
    return None


def _parse_video_size(root: Element) -> tuple[float, float] | None:
    """Return the frame size, unless a project's videos differ in it."""
    sizes = {(size.findtext("width", ""), size.findtext("height", "")) for size in root.iter("original_size")}
    if len(sizes) != 1 or not all(side.isdecimal() for side in next(iter(sizes))):
        return None
    width, height = sizes.pop()
    return float(width), float(height)


def _list_frames(root: Element, context: ReadContext) -> Iterator[tuple[str, str]]:
    """Yield (subset, name) for the frames that the export may cover, since it omits those without shapes."""
    start, stop = (root.findtext(f"meta/*/{tag}") for tag in ("start_frame", "stop_frame"))
    subsets = {track.get("subset", "") for track in root.iterfind("track")} or {""}
    for stem in context.get_image_index().stems:
        if (match := _FRAME_PATTERN.fullmatch(stem)) and int(start or 0) <= int(match[1]) <= int(stop or 1e9):
            yield from ((subset, f"{stem}.PNG") for subset in sorted(subsets))
