"""Assemble the accuracy benchmark's six datasets from their publishers' directories, as symbolic links.

    python -m benchmarks.accuracy_sets OUTPUT --bccd DIR --license-plates DIR --street-work DIR \\
        --road-traffic DIR --web-ui DIR --voc-trainval DIR --voc-test DIR

docs/accuracy.md lists the sources.
"""

import argparse
from pathlib import Path

import yaml

# The image directory of each split. The directories define the splits: two `data.yaml` files do not.
YOLO_IMAGE_DIRECTORIES = {
    "license_plates": "images",
    "street_work": "images",
    "road_traffic": "images_original",
    "web_ui": "images",
}
VOC_IMAGE_COUNTS = {"train": 1000, "val": 250, "test": 500}  # the first ids of each official list


def link_yolo_dataset(source: Path, image_directory: str, target: Path) -> None:
    splits = {"train": "train", "val": "valid", "test": "test"}
    for split in splits.values():
        for name, source_name in (("images", image_directory), ("labels", "labels")):
            (target / split / name).mkdir(parents=True)
            for path in (source / split / source_name).iterdir():
                (target / split / name / path.name).symlink_to(path)
    names = yaml.safe_load((source / "data.yaml").read_text())["names"]
    description = {key: f"{split}/images" for key, split in splits.items()} | {"names": names}
    (target / "data.yaml").write_text(yaml.safe_dump(description))


def link_voc_subset(sources: dict[str, Path], target: Path) -> None:
    for name in ("JPEGImages", "Annotations", "ImageSets/Main"):
        (target / name).mkdir(parents=True)
    for split, source in sources.items():
        id_list = f"ImageSets/Main/{split}.txt"
        image_ids = (source / id_list).read_text().split()[: VOC_IMAGE_COUNTS[split]]
        (target / id_list).write_text("\n".join(image_ids) + "\n")
        for image_id in image_ids:
            for name in (f"JPEGImages/{image_id}.jpg", f"Annotations/{image_id}.xml"):
                (target / name).symlink_to(source / name)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("output_directory", type=Path)
    for name in ("bccd", *YOLO_IMAGE_DIRECTORIES, "voc_trainval", "voc_test"):
        parser.add_argument(
            f"--{name.replace('_', '-')}", type=lambda text: Path(text).resolve(), required=True
        )
    args = parser.parse_args()
    for name, image_directory in YOLO_IMAGE_DIRECTORIES.items():
        link_yolo_dataset(getattr(args, name), image_directory, args.output_directory / name)
    voc_sources = {"train": args.voc_trainval, "val": args.voc_trainval, "test": args.voc_test}
    link_voc_subset(voc_sources, args.output_directory / "voc_1000")
    (args.output_directory / "bccd").symlink_to(args.bccd)


if __name__ == "__main__":
    main()
