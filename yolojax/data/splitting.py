"""Training and validation splits, and the dataset fingerprint that resuming compares."""

import dataclasses
import hashlib
import json
import logging

from yolojax.data.dataset import Dataset
from yolojax.data.holdout import HoldoutSelector, select_holdout, split_by_keys
from yolojax.data.validation.inspection import compute_digest, map_records, validate_images
from yolojax.data.validation.repair import MIN_BOX_SIDE_PIXELS
from yolojax.errors import UserError
from yolojax.images import read_encoded_image
from yolojax.structs import Record

log = logging.getLogger(__name__)


def for_training(dataset: Dataset, *, hold_out: float, selector: HoldoutSelector = select_holdout) -> Dataset:
    """Validate the images, drop degenerate training boxes, and create a `val` split if there is none.

    Args:
        hold_out: The fraction of `train` that becomes `val` if that split is missing; 0 creates none.
            `test` is unchanged, and is never used as `val`.
        selector: Returns the keys of the images to hold out, such as those that a run has stored.
    """
    if not 0 <= hold_out < 1:
        raise UserError(f"`hold_out` must be in [0, 1), got {hold_out}.")
    dataset = validate_images(dataset)
    if "train" not in dataset:
        raise UserError(
            f"{dataset.root} has no train split, only {' and '.join(dataset)}. Add one. To train on these "
            "images instead, pass `splits=train=.`."
        )
    train, val = tuple(map(_drop_degenerate_boxes, dataset["train"])), dataset.get("val", ())
    if hold_out and not val:
        keys = selector(train, hold_out)
        train, val = split_by_keys(train, keys)[0], split_by_keys(dataset["train"], keys)[1]
        dataset = dataclasses.replace(dataset, holdout=tuple(sorted(keys)))
        if val:
            log.info(
                "There is no val split, so %d of the %d train images are held out for validation.",
                len(val),
                len(dataset["train"]),
            )
        else:
            log.info("There is no val split, and too few distinct images to create one.")
    if not any(len(record.boxes) for record in train):
        raise UserError(f"{dataset.root}: no labels were found in the train split. Export the labels again.")
    splits = {"train": train, "val": val, "test": dataset.get("test", ())}
    return dataclasses.replace(
        dataset, splits={split: records for split, records in splits.items() if records}
    )


def fingerprint(dataset: Dataset) -> str:
    """Return a SHA-256 of the classes and of the file names, images and labels in `train` and `val`.

    It does not depend on the dataset's directory. Runs store it, so changing it prevents them from resuming.
    """
    hasher = hashlib.sha256(json.dumps(dataset.classes).encode())
    for split in ("train", "val"):
        records = dataset.get(split, ())
        image_digests = map_records(
            lambda record: record.digest or compute_digest(read_encoded_image(record)),
            records,
            f"Reading {split}",
        )
        for record, image_digest in zip(records, image_digests, strict=True):
            hasher.update(json.dumps([split, record.path.name, len(record.labels)]).encode() + image_digest)
            for array in (record.boxes, record.labels, record.difficult, record.crowd):
                hasher.update(array.tobytes())
    return hasher.hexdigest()


def _drop_degenerate_boxes(record: Record) -> Record:
    keep_mask = (record.boxes[:, 2:] - record.boxes[:, :2]).min(axis=1) > MIN_BOX_SIDE_PIXELS
    if keep_mask.all():
        return record
    return dataclasses.replace(
        record,
        boxes=record.boxes[keep_mask],
        labels=record.labels[keep_mask],
        difficult=record.difficult[keep_mask],
        crowd=record.crowd[keep_mask],
        area=None if record.area is None else record.area[keep_mask],
    )
