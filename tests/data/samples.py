"""Builders of minimal datasets from literals."""

import io
import json
import zlib
from pathlib import Path

import numpy as np
from PIL import ExifTags, Image

WIDTH, HEIGHT = 80, 40
BOX = [20, 10, 60, 30]  # the box in YOLO_ROW, build_voc_xml() and build_coco_json()
YOLO_ROW = "0 0.5 0.5 0.5 0.5\n"
DATA_YAML = "train: images\nnames: [cat, dog]\n"


def encode_random_image(seed=0, size=(WIDTH, HEIGHT), orientation=None, format="JPEG") -> bytes:
    pixels = np.random.default_rng(seed).integers(0, 256, (*size[::-1], 3), np.uint8)
    exif, file = Image.Exif(), io.BytesIO()
    if orientation:
        exif[ExifTags.Base.Orientation] = orientation
    Image.fromarray(pixels).save(file, format, exif=exif)
    return file.getvalue()


def write_files(root: Path, files: dict) -> Path:
    """Write `files` (relative path -> text or bytes) under `root`. `...` means a unique random image."""
    for name, content in files.items():
        content = encode_random_image(zlib.crc32(name.encode())) if content is ... else content
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_bytes(content.encode() if isinstance(content, str) else content)
    return root


def build_voc_object(corners=(21, 11, 60, 30), name="cat", extra="") -> str:
    box = "".join(
        f"<{tag}>{value}</{tag}>"
        for tag, value in zip(("xmin", "ymin", "xmax", "ymax"), corners, strict=True)
    )
    return f"<object>{extra}<name>{name}</name><bndbox>{box}</bndbox></object>"


def build_voc_xml(*objects, size=(WIDTH, HEIGHT), filename="outdated.jpg") -> str:
    """Return a VOC annotation with one object per line, starting at line 2."""
    size_element = f"<size><width>{size[0]}</width><height>{size[1]}</height></size>" if size else ""
    return "\n".join(
        [
            f"<annotation><filename>{filename}</filename>{size_element}",
            *(objects or [build_voc_object()]),
            "</annotation>",
        ]
    )


def build_coco_json(*names, categories=((1, "cat"),), **fields) -> str:
    """Return a COCO document with one box of the last category in each image of `names`."""
    box = {"category_id": categories[-1][0], "bbox": [20, 10, 40, 20], **fields}
    return json.dumps(
        {
            "images": [
                {"id": i, "file_name": name, "width": WIDTH, "height": HEIGHT} for i, name in enumerate(names)
            ],
            "annotations": [{"id": i, "image_id": i, **box} for i in range(len(names))],
            "categories": [{"id": i, "name": name} for i, name in categories],
        },
        indent=1,
    )


def write_yolo_dataset(root: Path, labels, description=DATA_YAML) -> Path:
    return write_files(root, {"data.yaml": description, "images/a.jpg": ..., "labels/a.txt": labels})


def write_voc_dataset(root: Path, labels, image=...) -> Path:
    return write_files(root, {"a.jpg": image, "a.xml": labels})


def get_relative_paths(dataset) -> dict[str, list[str]]:
    """Return each split's image paths, relative to `dataset.root`."""
    return {
        split: [record.path.relative_to(dataset.root).as_posix() for record in records]
        for split, records in dataset.items()
    }
