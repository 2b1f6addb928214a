"""Writers of one split in each label format, for round-trip tests. They follow the tools' own exports."""

import json
from pathlib import PurePosixPath
from typing import NamedTuple
from urllib.parse import quote
from xml.sax.saxutils import escape, quoteattr

from tests.data.samples import HEIGHT, WIDTH, build_voc_object, build_voc_xml


class Sample(NamedTuple):
    name: str  # of the image file
    objects: list[tuple[str, tuple[int, int, int, int]]]  # (class name, corners)

    @property
    def stem(self):
        return PurePosixPath(self.name).stem


def write_voc(samples, classes):
    return {
        f"{sample.stem}.xml": build_voc_xml(
            "",
            *(
                build_voc_object((x0 + 1, y0 + 1, x1, y1), escape(name))
                for name, (x0, y0, x1, y1) in sample.objects
            ),
        )
        for sample in samples
    }


def write_yolo(samples, classes):
    return {"classes.txt": "\n".join(classes)} | {
        f"{sample.stem}.txt": "".join(
            f"{classes.index(name)} {(x0 + x1) / 2 / WIDTH} {(y0 + y1) / 2 / HEIGHT} "
            f"{(x1 - x0) / WIDTH} {(y1 - y0) / HEIGHT}\n"
            for name, (x0, y0, x1, y1) in sample.objects
        )
        for sample in samples
    }


def write_coco(samples, classes):
    document = {
        "images": [{"id": index, "file_name": sample.name} for index, sample in enumerate(samples)],
        "categories": [{"id": index, "name": name} for index, name in enumerate(classes)],
        "annotations": [
            {"image_id": index, "category_id": classes.index(name), "bbox": [x0, y0, x1 - x0, y1 - y0]}
            for index, sample in enumerate(samples)
            for name, (x0, y0, x1, y1) in sample.objects
        ],
    }
    return {"labels.json": json.dumps(document, indent=1)}


def write_labelme(samples, classes):
    return {
        f"{sample.stem}.json": json.dumps(
            {
                "shapes": [
                    {
                        "label": name,
                        "points": [[x1, y0], [x0, y1]],
                        "shape_type": "rectangle",
                        "group_id": None,
                    }
                    for name, (x0, y0, x1, y1) in sample.objects
                ],
                "imagePath": f"..\\images\\{sample.name}",
                "imageData": None,
                "imageWidth": WIDTH,
                "imageHeight": HEIGHT,
            },
            indent=1,
        )
        for sample in samples
    }


def write_cvat(samples, classes):
    images = "\n".join(
        f'<image name={quoteattr(sample.name)} width="{WIDTH}" height="{HEIGHT}">'
        + "".join(
            f'\n<box label={quoteattr(name)} xtl="{x0}" ytl="{y0}" xbr="{x1}" ybr="{y1}"/>'
            for name, (x0, y0, x1, y1) in sample.objects
        )
        + "</image>"
        for sample in samples
    )
    return {"annotations.xml": f"<annotations>\n<version>1.1</version>\n{images}\n</annotations>"}


def write_label_studio(samples, classes):
    def build_result(name, corners):
        x0, y0, x1, y1 = (
            100 * value / side for value, side in zip(corners, (WIDTH, HEIGHT) * 2, strict=True)
        )
        value = {
            "x": x0,
            "y": y0,
            "width": x1 - x0,
            "height": y1 - y0,
            "rotation": 0,
            "rectanglelabels": [name],
        }
        return {"original_width": WIDTH, "original_height": HEIGHT, "value": value}

    tasks = [
        {
            "annotations": [{"result": [build_result(*item) for item in sample.objects]}],
            "data": {"image": f"/data/upload/3/0a1b2c3d-{quote(sample.name)}"},
        }
        for sample in samples
    ]
    return {"export.json": json.dumps(tasks, indent=1)}


def write_tensorflow_csv(samples, classes):
    rows = [
        f'"{sample.name}",{WIDTH},{HEIGHT},"{name}",{",".join(map(str, corners))}\n'
        for sample in samples
        for name, corners in sample.objects or [("", [""] * 4)]
    ]
    return {"_annotations.csv": "filename,width,height,class,xmin,ymin,xmax,ymax\n" + "".join(rows)}


def write_createml(samples, classes):
    entries = [
        {
            "image": sample.name,
            "annotations": [
                {
                    "label": name,
                    "coordinates": {
                        "x": (x0 + x1) / 2,
                        "y": (y0 + y1) / 2,
                        "width": x1 - x0,
                        "height": y1 - y0,
                    },
                }
                for name, (x0, y0, x1, y1) in sample.objects
            ],
        }
        for sample in samples
    ]
    return {"annotations.json": json.dumps(entries, indent=1)}


def write_keras(samples, classes):
    lines = [
        " ".join(
            [
                sample.name,
                *(",".join(map(str, (*corners, classes.index(name)))) for name, corners in sample.objects),
            ]
        )
        for sample in samples
    ]
    return {"_annotations.txt": "\n".join(lines), "_classes.txt": "\n".join(classes)}


def write_hugging_face(samples, classes):
    rows = [
        {
            "file_name": sample.name,
            "objects": {
                "bbox": [[x0, y0, x1 - x0, y1 - y0] for _, (x0, y0, x1, y1) in sample.objects],
                "category": [name for name, _ in sample.objects],
            },
        }
        for sample in samples
    ]
    return {"metadata.jsonl": "".join(json.dumps(row) + "\n" for row in rows)}


WRITERS = {
    name.removeprefix("write_"): value for name, value in globals().items() if name.startswith("write_")
}
LAYOUTS = {  # (label directory, image directory)
    "adjacent": ("{split}", "{split}"),
    "split first": ("{split}/labels", "{split}/images"),
    "split last": ("labels/{split}", "images/{split}"),
    "prefixed": ("export/birds_{split}", "export/birds_{split}"),
}


def build_files(format, layout, samples_by_split, classes):
    """Return the `files` of `write_files` for a dataset."""
    files = {}
    for split, samples in samples_by_split.items():
        label_directory, image_directory = (pattern.format(split=split) for pattern in LAYOUTS[layout])
        files |= {
            f"{label_directory}/{name}": text for name, text in WRITERS[format](samples, classes).items()
        }
        files |= {f"{image_directory}/{sample.name}": ... for sample in samples}
    return files


def read_samples(dataset):
    """Return `dataset` as the `samples_by_split` of `build_files`, in name order."""
    return {
        split: sorted(
            Sample(
                record.path.name,
                [
                    (dataset.classes[label], tuple(box))
                    for label, box in zip(record.labels, record.boxes.round(3).tolist(), strict=True)
                ],
            )
            for record in records
        )
        for split, records in dataset.items()
    }
