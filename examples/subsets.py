"""Derive the two small datasets of the YOLOv1 benchmarks from any detection dataset.

python examples/subsets.py crops DATA OUT [IMAGES]   one image per box, in one directory per class
python examples/subsets.py cells DATA OUT [IMAGES]   32 images, with at most one object per 7 × 7 grid cell
"""

import sys
from pathlib import Path

import numpy as np

from yolojax.boxes import xyxy_to_cxcywh
from yolojax.data import Dataset, open_dataset
from yolojax.images import read_image
from yolojax.visualization.draw import save_image

GRID_SIZE, IMAGE_COUNT = 7, 32
MAX_CROPS_PER_CLASS = 200  # per split; this also balances the classes


def write_crops(dataset: Dataset, output_directory: Path) -> None:
    for split, records in dataset.items():
        crop_counts = [0] * len(dataset.classes)
        for record in records:
            image = read_image(record)
            for (x0, y0, x1, y1), label in zip(record.boxes.round().astype(int), record.labels, strict=True):
                if crop_counts[label] < MAX_CROPS_PER_CLASS and min(x1 - x0, y1 - y0) > 4:
                    crop_counts[label] += 1
                    class_directory = output_directory / split / dataset.classes[label]
                    class_directory.mkdir(parents=True, exist_ok=True)
                    save_image(class_directory / f"{crop_counts[label]}.jpg", image[y0:y1, x0:x1])


def write_cells(dataset: Dataset, output_directory: Path) -> None:
    output_directory.mkdir(parents=True)
    (output_directory / "classes.txt").write_text("\n".join(dataset.classes), encoding="utf-8")
    for record in dataset["train"][:IMAGE_COUNT]:
        boxes = xyxy_to_cxcywh(record.boxes) / np.tile([record.width, record.height], 2)
        _, first_indices = np.unique((GRID_SIZE * boxes[:, :2]).astype(int), axis=0, return_index=True)
        rows = np.column_stack([record.labels, boxes])[first_indices]
        np.savetxt(output_directory / f"{record.path.stem}.txt", rows, "%.6g")
        save_image(output_directory / f"{record.path.stem}.jpg", read_image(record))


if __name__ == "__main__":
    subset, data, output_directory, *images = sys.argv[1:]
    write_subset = {"crops": write_crops, "cells": write_cells}[subset]
    write_subset(open_dataset(data, images=images[0] if images else None), Path(output_directory))
