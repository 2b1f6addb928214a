"""The `image_id` of each source, and the `category_id` of each class, in COCO results."""

import logging
from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import Path, PurePosixPath
from typing import NamedTuple

import msgspec

from yolojax.errors import UserError
from yolojax.media.sources import Source
from yolojax.metrics import match_classes
from yolojax.models.model import Model

log = logging.getLogger(__name__)

type ImageId = int | str


class _CocoImage(msgspec.Struct):
    id: ImageId
    file_name: str


class _CocoCategory(msgspec.Struct):
    id: int
    name: str = ""


class _CocoAnnotations(msgspec.Struct):
    images: list[_CocoImage]
    categories: list[_CocoCategory] = []


class CocoIds(NamedTuple):
    image_ids: Mapping[Source, ImageId]
    categories: Sequence[_CocoCategory] = ()  # the named ones of the annotation file

    def map_labels(self, model: Model) -> dict[int, int]:
        """Return the category id of each label of `model`, omitting classes that the annotations lack."""
        if not self.categories:
            return dict(enumerate(model.category_ids or range(len(model.names))))
        indices = match_classes(model.names, [category.name for category in self.categories]).tolist()
        if unmatched_count := indices.count(-1):
            log.info("COCO results omit the %d classes that `annotations` does not have", unmatched_count)
        return {label: self.categories[index].id for label, index in enumerate(indices) if index >= 0}


def assign_coco_ids(sources: Sequence[Source], annotations: str | Path | None) -> CocoIds:
    """Return the ids in the COCO file `annotations`.

    Without that, an image's id is the file's stem (as an int if numeric), or its path if stems collide.
    """
    if annotations:
        try:
            document = msgspec.json.decode(Path(annotations).read_text("utf-8-sig"), type=_CocoAnnotations)
        except (msgspec.DecodeError, UnicodeDecodeError) as error:
            raise UserError(f"{annotations}: is not a COCO annotation file ({error})") from None
        categories = sorted((c for c in document.categories if c.name), key=lambda category: category.id)
        return CocoIds(_match_image_ids(sources, document.images, annotations), categories)
    stems = {source: source.path.stem for source in sources}
    stem_ids = {source: int(stem) if stem.isdecimal() else stem for source, stem in stems.items()}
    id_counts = Counter(stem_ids.values())
    return CocoIds(
        {source: stem_id if id_counts[stem_id] == 1 else source.name for source, stem_id in stem_ids.items()}
    )


def _match_image_ids(
    sources: Sequence[Source], images: Sequence[_CocoImage], annotations: str | Path
) -> dict[Source, ImageId]:
    """Match `sources` to `images` by file name, then by path suffix if ambiguous."""
    entries_by_name: dict[str, list[tuple[tuple[str, ...], ImageId]]] = {}
    for image in images:
        declared_path = PurePosixPath(image.file_name.replace("\\", "/"))
        entries_by_name.setdefault(declared_path.name, []).append((declared_path.parts, image.id))

    image_ids = {}
    for source in sources:
        entries, source_parts = entries_by_name.get(source.path.name, []), source.path.absolute().parts
        if len(entries) > 1:
            entries = [
                (parts, image_id) for parts, image_id in entries if source_parts[-len(parts) :] == parts
            ]
        if len(entries) != 1:
            raise UserError(
                f"{annotations}: expected 1 image entry that matches {source.path}, got {len(entries)}. "
                "Set `annotations` to the file of that image's split"
            )
        image_ids[source] = entries[0][1]
    return image_ids
