"""Pre-labelling: results as a COCO dataset, in the layout that CVAT imports and exports."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from yolojax.images import read_header
from yolojax.inference.results import Result
from yolojax.predict.output_paths import OutputPathAllocator
from yolojax.runtime.atomic_write import write_atomically
from yolojax.visualization.draw import save_image

ANNOTATION_FILE, IMAGE_DIRECTORY = Path("annotations/instances_default.json"), Path("images/default")
_SUFFIXES_BY_FORMAT = {"JPEG": ".jpg", "PNG": ".png"}  # every labelling tool opens these


class DatasetWriter:
    """Writes each image at once, and the annotations on `close`. The categories are `names[labels]`."""

    def __init__(
        self,
        directory: Path,
        names: Sequence[str],
        labels: Sequence[int],
        path_allocator: OutputPathAllocator,
    ) -> None:
        self._directory, self._path_allocator = directory, path_allocator
        self._category_ids = {label: index for index, label in enumerate(sorted(set(labels)), start=1)}
        self._categories = [
            {"id": category_id, "name": names[label], "supercategory": ""}
            for label, category_id in self._category_ids.items()
        ]
        self._images: list[dict[str, Any]] = []
        self._annotations: list[dict[str, Any]] = []

    def write_result(self, result: Result) -> None:
        image_id, (height, width) = len(self._images) + 1, result.image.shape[:2]
        image = {"id": image_id, "file_name": self._write_image(result), "width": width, "height": height}
        annotations: list[dict[str, Any]] = [
            {"id": annotation_id, "area": round(entry["bbox"][2] * entry["bbox"][3], 3), "iscrowd": 0}
            | {"image_id": image_id, "category_id": self._category_ids[label]}
            | {"segmentation": []}  # CVAT requires the field
            | entry
            for annotation_id, (label, entry) in enumerate(
                build_coco_entries(result), start=len(self._annotations) + 1
            )
        ]
        self._images.append(image)
        self._annotations += annotations

    def close(self) -> None:
        if self._images:
            document: dict[str, Any] = {"info": {"description": "Model-labelled by yolojax"}, "licenses": []}
            document |= {"categories": self._categories, "images": self._images}
            document |= {"annotations": self._annotations}
            write_atomically(self._directory / ANNOTATION_FILE, json.dumps(document).encode())

    def _write_image(self, result: Result) -> str:
        """Copy an upright JPEG or PNG file, or else encode the pixels. Return the file's name."""
        assert result.origin
        source, directory = result.origin, self._directory / IMAGE_DIRECTORY
        # A subdirectory's name could be taken for a split's.
        stem = "-".join(source.output_name.parts)
        stem += "" if result.frame_index is None else f"-{result.frame_index:06}"
        is_image_file = source.kind == "image" and isinstance(source.location, Path)
        header = read_header(source.path) if is_image_file else None
        suffix = _SUFFIXES_BY_FORMAT.get(header.format, ".png") if header else ".jpg"
        name = self._path_allocator.reserve_name(
            Path(stem),
            lambda name: [directory / f"{name}{suffix}" for suffix in _SUFFIXES_BY_FORMAT.values()],
        )
        path = directory / f"{name}{suffix}"
        if header and header.format in _SUFFIXES_BY_FORMAT and header.orientation == 1:
            directory.mkdir(parents=True, exist_ok=True)
            path.write_bytes(source.path.read_bytes())
        else:
            save_image(path, result.image)
        return path.name


def build_coco_entries(result: Result) -> list[tuple[int, dict[str, Any]]]:
    """Return each detection's label, and its COCO `bbox` and `score`."""
    entries = []
    for detection in result.as_json():
        x0, y0, x1, y1 = detection["box"]
        box = [x0, y0, round(x1 - x0, 3), round(y1 - y0, 3)]
        entries.append((detection["class_id"], {"bbox": box, "score": detection["score"]}))
    return entries
