"""Measure the time and peak memory to open a large generated dataset in each format.

    python benchmarks/datasets.py [--images 12000 120000] [--formats voc yolo coco]

Each dataset has 7.5 boxes per image, and is opened in a new process, with its files in the page cache.
"""

import argparse
import json
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from PIL import Image

WIDTH, HEIGHT, CLASS_COUNT = 640, 480, 80
Sample = tuple[str, list[list[int]]]  # an image's stem, and rows of (class, x, y, width, height)

MEASUREMENT_SCRIPT = """
import json, re, sys, time
start = time.perf_counter()
from yolojax.data import open_dataset
records = open_dataset(sys.argv[1])["train"]
seconds = time.perf_counter() - start
peak = int(re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1])
print(json.dumps([len(records), sum(len(record.boxes) for record in records), seconds, peak / 1024]))
"""


def generate_samples(image_count: int) -> Iterator[Sample]:
    rng = np.random.default_rng(0)
    for index in range(image_count):
        yield (
            f"{index:012}",
            rng.integers([0, 0, 0, 8, 8], [CLASS_COUNT, 400, 300, 240, 180], (7 + index % 2, 5)).tolist(),
        )


def write_images(directory: Path, image_count: int) -> None:
    """Create one blank JPEG per 1,000 images and hard-link the rest: only the headers are read."""
    directory.mkdir()
    for index in range(image_count):
        path = directory / f"{index:012}.jpg"
        if index % 1000:
            path.hardlink_to(directory / f"{index - index % 1000:012}.jpg")
        else:
            Image.new("RGB", (WIDTH, HEIGHT)).save(path)


def write_voc(directory: Path, image_count: int) -> None:
    for stem, rows in generate_samples(image_count):
        objects = "".join(
            f"<object>\n<name>class{label}</name>\n<pose>Unspecified</pose>\n<truncated>0</truncated>\n"
            f"<difficult>0</difficult>\n<bndbox>\n<xmin>{x + 1}</xmin>\n<ymin>{y + 1}</ymin>\n"
            f"<xmax>{x + w}</xmax>\n<ymax>{y + h}</ymax>\n</bndbox>\n</object>\n"
            for label, x, y, w, h in rows
        )
        size = f"<size>\n<width>{WIDTH}</width>\n<height>{HEIGHT}</height>\n<depth>3</depth>\n</size>\n"
        (directory / f"{stem}.xml").write_text(
            f"<annotation>\n<filename>{stem}.jpg</filename>\n{size}{objects}</annotation>\n"
        )


def write_yolo(directory: Path, image_count: int) -> None:
    (directory.parent / "data.yaml").write_text(
        f"train: images\nnames: {[f'class{i}' for i in range(CLASS_COUNT)]}\n"
    )
    for stem, rows in generate_samples(image_count):
        lines = (
            f"{label} {(x + w / 2) / WIDTH:.6f} {(y + h / 2) / HEIGHT:.6f} {w / WIDTH:.6f} {h / HEIGHT:.6f}\n"
            for label, x, y, w, h in rows
        )
        (directory / f"{stem}.txt").write_text("".join(lines))


def write_coco(directory: Path, image_count: int) -> None:
    images, objects = list[dict](), list[dict]()
    for image_id, (stem, rows) in enumerate(generate_samples(image_count)):
        images.append({"id": image_id, "file_name": f"{stem}.jpg", "width": WIDTH, "height": HEIGHT})
        for label, x, y, w, h in rows:
            polygon = [[x, y, x + w, y, x + w, y + h, x, y + h]]
            box = {"bbox": [x, y, w, h], "area": w * h, "iscrowd": 0, "segmentation": polygon}
            objects.append({"id": len(objects), "image_id": image_id, "category_id": label, **box})
    categories = [{"id": label, "name": f"class{label}"} for label in range(CLASS_COUNT)]
    (directory / "instances.json").write_text(
        json.dumps({"images": images, "annotations": objects, "categories": categories})
    )


WRITERS = {"voc": write_voc, "yolo": write_yolo, "coco": write_coco}


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--images", type=int, nargs="+", default=[12_000, 120_000])
    parser.add_argument("--formats", nargs="+", choices=WRITERS, default=list(WRITERS))
    args = parser.parse_args()
    print("format   images    boxes  seconds  peak MiB")
    for label_format in args.formats:
        for image_count in args.images:
            with tempfile.TemporaryDirectory() as temporary_directory:
                root = Path(temporary_directory)
                write_images(root / "images", image_count)
                (root / "labels").mkdir()
                WRITERS[label_format](root / "labels", image_count)
                images, boxes, seconds, peak_mib = json.loads(
                    subprocess.check_output([sys.executable, "-c", MEASUREMENT_SCRIPT, root])
                )
            print(f"{label_format:<6} {images:>8,} {boxes:>8,} {seconds:>8.1f} {peak_mib:>9.0f}", flush=True)


if __name__ == "__main__":
    main()
