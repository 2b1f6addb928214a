"""COCO datasets: one JSON file per split."""

import re
from collections.abc import Sequence
from itertools import batched
from pathlib import Path

import msgspec

from yolojax.data.annotations import Annotation, Box, RawDataset
from yolojax.data.discovery.context import ReadContext
from yolojax.data.discovery.files import PREFIX_BYTES, read_json
from yolojax.data.discovery.layout import build_splits_from_shared_files
from yolojax.data.formats.class_names import normalize_class_name
from yolojax.data.formats.geometry import Corners, enclose_points, enclose_rectangle
from yolojax.data.validation.problems import FatalProblemError, Problem

_OTHER_TASK_PREFIXES = ("captions_", "person_keypoints_", "panoptic_", "stuff_", "image_info_")
_NAME_PATTERN = re.compile(r"instances_.*|.*\.coco\.json")
_KEY_PATTERN = re.compile(rb'"(images|annotations|categories)"\s*:\s*\[')
_ABSENT = msgspec.Raw(b"null")


class _CocoImage(msgspec.Struct, gc=False):
    id: int | str
    file_name: str
    width: float | None = None
    height: float | None = None


class _CocoObject(msgspec.Struct, gc=False):
    image_id: int | str
    category_id: int
    bbox: tuple[float, ...] | None = None
    area: float | None = None
    iscrowd: bool | float | None = False
    # These are parsed only if needed. The masks make up most of a file.
    segmentation: msgspec.Raw = _ABSENT
    keypoints: msgspec.Raw = _ABSENT
    attributes: msgspec.Raw = _ABSENT
    angle: object = None  # tools disagree on the unit and the pivot of these two
    rotation: object = None


class _CvatAttributes(msgspec.Struct, gc=False):
    rotation: float | None = None


class _CocoCategory(msgspec.Struct, gc=False):
    id: int
    name: str | int
    supercategory: str | None = None


class _CocoDocument(msgspec.Struct):
    images: list[_CocoImage]
    categories: list[_CocoCategory]
    annotations: list[_CocoObject] | None = None


def is_coco(name: str, prefix: bytes) -> bool:
    """Return whether a JSON file has COCO detection labels. Matching by `name` also detects a corrupt one."""
    if name.startswith(_OTHER_TASK_PREFIXES):
        return False
    keys = set(_KEY_PATTERN.findall(prefix)) if re.match(rb"[^\[{]*\{", prefix) else set()
    if len(prefix) < PREFIX_BYTES // 2:  # Label Studio's notes.json has only categories
        keys.discard(b"categories")
    return bool(keys or _NAME_PATTERN.fullmatch(name))


def read_coco(files: Sequence[Path], context: ReadContext) -> RawDataset:
    """Read `files` as one dataset, with categories matched by name and ordered by id."""
    hint = 'Expected "images", "categories", and "annotations" with a "bbox" of 4 numbers each.'
    documents, problems = {file: read_json(file, _CocoDocument, hint) for file in files}, context.problems
    category_names = {file: _get_category_names(file, document) for file, document in documents.items()}
    id_by_name: dict[str, int] = {}
    for file, name_by_id in category_names.items():
        for category_id, name in name_by_id.items():
            if id_by_name.setdefault(name, category_id) != category_id:
                message = (
                    f"{name!r} has the category ids {id_by_name[name]} and {category_id}, which are merged."
                )
                problems.append(Problem(file, None, message, "Categories matched by name"))
    classes = sorted(id_by_name, key=id_by_name.__getitem__)
    label_by_name = {name: label for label, name in enumerate(classes)}

    annotations_by_file = {}
    for file in files:
        label_by_id = {category_id: label_by_name[name] for category_id, name in category_names[file].items()}
        annotations_by_file[file] = _build_annotations(file, documents.pop(file), label_by_id, problems)
    splits = build_splits_from_shared_files(annotations_by_file, classes, context)
    return RawDataset("coco", classes, splits, tuple(id_by_name[name] for name in classes))


def _get_category_names(file: Path, document: _CocoDocument) -> dict[int, str]:
    """Return category names by id, without the unused supercategory that Roboflow lists as a category."""
    used_ids = {coco_object.category_id for coco_object in document.annotations or ()}
    supercategories = {category.supercategory for category in document.categories}
    name_by_id: dict[int, str] = {}
    for category in document.categories:
        if (
            category.id not in used_ids
            and category.supercategory == "none"
            and category.name in supercategories
        ):
            continue
        name = normalize_class_name(str(category.name))
        if name_by_id.setdefault(category.id, name) != name:
            message = f"{name_by_id[category.id]!r} and {name!r} have the same category id {category.id}."
            raise FatalProblemError(file, None, f"{message} Make the ids unique.")
    return name_by_id


def _build_annotations(
    file: Path,
    document: _CocoDocument,
    label_by_id: dict[int, int],
    problems: list[Problem],
) -> list[Annotation]:
    annotation_by_id: dict[str, Annotation] = {}
    for image in document.images:
        annotation = Annotation(
            file if document.annotations is not None else None,
            Path(image.file_name),
            [],
            declared_size=(image.width or 0, image.height or 0),
            image_id=int(image.id) if re.fullmatch(r"-?\d{1,18}", str(image.id)) else None,
        )
        existing = annotation_by_id.setdefault(str(image.id), annotation)
        if existing.image != annotation.image:
            message = f"{existing.image.name} and {image.file_name} have the same image id {image.id}."
            raise FatalProblemError(file, None, f"{message} Make the ids unique.")
    for index, coco_object in enumerate(document.annotations or ()):
        image_annotation = annotation_by_id.get(str(coco_object.image_id))
        if coco_object.category_id not in label_by_id:
            message = (
                f"annotations[{index}] has the category id {coco_object.category_id}, which is out of range: "
                'it is not in "categories". Add the category or correct the id.'
            )
            problems.append(Problem(file, None, message))
        elif image_annotation is None:
            message = (
                f'annotations[{index}] has the image id {coco_object.image_id}, which is not in "images".'
            )
            problems.append(Problem(file, None, message, "Boxes without an image dropped"))
        else:
            try:
                corners = _parse_corners(coco_object)
            except (ValueError, msgspec.ValidationError) as error:
                raise FatalProblemError(file, None, f"annotations[{index}] is invalid: {error}.") from None
            label, crowd = label_by_id[coco_object.category_id], bool(coco_object.iscrowd)
            # Some tools write 0, which would put every box in the small range.
            image_annotation.boxes.append(Box(*corners, label, crowd=crowd, area=coco_object.area or None))
            if len(coco_object.keypoints) > len(_ABSENT):
                image_annotation.unused_geometry += ("sets of keypoints",)
            if coco_object.angle or coco_object.rotation:
                image_annotation.unused_geometry += ('"angle" and "rotation" values outside "attributes"',)
    return list(annotation_by_id.values())


def _parse_corners(coco_object: _CocoObject) -> Corners:
    """Return the box around "bbox", which CVAT may rotate, or without one around the polygons."""
    if not coco_object.bbox and bytes(coco_object.segmentation).startswith(b"["):
        polygons = msgspec.json.decode(coco_object.segmentation, type=list[list[float]])
        if points := [point for polygon in polygons for point in batched(polygon, 2, strict=True)]:
            return enclose_points(points)
    if not coco_object.bbox or len(coco_object.bbox) != 4:
        raise ValueError('expected a "bbox" of 4 numbers, or polygons in "segmentation"')
    x, y, width, height = coco_object.bbox
    angle = None
    if coco_object.attributes is not _ABSENT and bytes(coco_object.attributes).startswith(b"{"):
        angle = msgspec.json.decode(coco_object.attributes, type=_CvatAttributes, strict=False).rotation
    return enclose_rectangle((x, y, x + width, y + height), angle or 0)
