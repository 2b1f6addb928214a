"""PASCAL VOC datasets: one XML file per image."""

import functools
import math
from collections.abc import Callable, Sequence
from pathlib import Path
from xml.etree import ElementTree

from yolojax.data.annotations import Annotation, Box
from yolojax.data.discovery.files import read_bytes
from yolojax.data.discovery.naming import parse_path_parts
from yolojax.data.formats.class_names import ClassRegistry
from yolojax.data.formats.geometry import Corners, convert_from_center, enclose_rectangle
from yolojax.data.formats.xml_parsing import find_element_line, find_tag_lines, parse_xml
from yolojax.data.validation.problems import FatalProblemError

_CORNER_TAGS = ("xmin", "ymin", "xmax", "ymax")
_ROTATED_BOX_TAGS = ("cx", "cy", "w", "h", "angle")
_UNUSED_TAGS = frozenset({"part", "point", "keypoints", "angle", "rotation", "rotated_bndbox"})
_DIFFICULT_VALUES = {
    **dict.fromkeys(("1", "true", "yes"), True),
    **dict.fromkeys(("0", "false", "no", "", "unspecified"), False),
}


def parse_voc(file: Path, registry: ClassRegistry) -> Annotation:
    return parse_annotation(read_bytes(file), file, registry.get_label)


def parse_annotation(content: bytes, file: Path, get_label: Callable[[str], int]) -> Annotation:
    """Parse the XML `content` of `file`. `get_label` maps a class name to its label."""
    if not content.strip():
        return Annotation(file, file.with_suffix(".jpg"), [])
    root = parse_xml(content, file)
    boxes = []
    for element in root.iter("object"):
        try:
            boxes.append(_parse_object(element, get_label))
        except ValueError as error:
            raise FatalProblemError(file, find_element_line(content, root, element), str(error)) from None
    if not boxes and root.find(".//bndbox") is not None:
        raise FatalProblemError(
            file, None, "a <bndbox> is outside any <object>. Export the labels as PASCAL VOC."
        )
    image_name = (parse_path_parts((root.findtext("filename") or "").strip()) or [f"{file.stem}.jpg"])[-1]
    read_line_numbers = functools.partial(_read_object_line_numbers, file)
    annotation = Annotation(
        file, Path(image_name), boxes, _parse_size(root), read_line_numbers=read_line_numbers
    )
    annotation.unused_geometry = tuple(
        f"<{child.tag}> elements"
        for item in root.iter("object")
        for child in item
        if child.tag in _UNUSED_TAGS
    )
    return annotation


def _parse_object(element: ElementTree.Element, get_label: Callable[[str], int]) -> Box:
    if not (name := " ".join((element.findtext("name") or "").split())):
        raise ValueError("this object has no <name>. Add it, or remove the object.")
    flag = (element.findtext("difficult") or "").strip().lower()
    difficult = _DIFFICULT_VALUES[flag] if flag in _DIFFICULT_VALUES else _parse_number(flag, "difficult") > 0
    return Box(*_parse_corners(element), get_label(name), difficult)


def _parse_corners(element: ElementTree.Element) -> Corners:
    if (box := element.find("bndbox")) is not None:
        x0, y0, x1, y1 = [_parse_number(box.findtext(tag), tag) for tag in _CORNER_TAGS]
        (x0, x1), (y0, y1) = _convert_to_zero_based(x0, x1), _convert_to_zero_based(y0, y1)
        if (attributes := element.find("attributes")) is not None:  # CVAT's
            rotation = attributes.findtext("attribute[name='rotation']/value") or "0"
            return enclose_rectangle((x0, y0, x1, y1), _parse_number(rotation, "rotation"))
        return x0, y0, x1, y1
    if (box := element.find("robndbox")) is not None:  # roLabelImg's
        x, y, width, height, radians = (_parse_number(box.findtext(tag), tag) for tag in _ROTATED_BOX_TAGS)
        return enclose_rectangle(convert_from_center(x, y, width, height), math.degrees(radians))
    raise ValueError("this object has no <bndbox>. Add it, or remove the object.")


def _convert_to_zero_based(start: float, end: float) -> tuple[float, float]:
    """Convert a one-based inclusive pixel range to continuous coordinates. A `start` in [0, 1) maps to 0."""
    if start > end:
        return _convert_to_zero_based(end, start)[::-1]
    return (0.0 if 0 <= start < 1 else start - 1), end


def _parse_number(text: str | None, tag: str) -> float:
    try:
        return float(text or "")
    except ValueError:
        actual = repr(text.strip()) if text else "missing"
        raise ValueError(f"<{tag}> is {actual}. Expected a number, such as 45 or 45.7.") from None


def _parse_size(root: ElementTree.Element) -> tuple[float, float] | None:
    """Return the declared (width, height), or None if it is missing or not numeric."""
    size = root.find("size")
    if size is None:
        return None
    try:
        return float(size.findtext("width", "")), float(size.findtext("height", ""))
    except ValueError:
        return None


def _read_object_line_numbers(file: Path) -> Sequence[int]:
    return find_tag_lines(read_bytes(file), "object")
