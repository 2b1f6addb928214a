"""Data types shared between modules.

Boxes are float32 (x0, y0, x1, y1): continuous, from 0, in pixels of the image that they belong to.
"""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

type Array = Any  # a NumPy or JAX array; naming jax.Array here would import JAX everywhere
type Variables = dict[str, dict[str, dict[str, Array]]]  # collection -> layer -> name -> array

CROWD_LABEL = -1  # marks a row of `GroundTruth` as a region of unlabelled objects, which the losses ignore


@dataclass(frozen=True, slots=True, eq=False)
class Record:
    """One labelled image, on the host. The size and boxes are those of the upright (EXIF-rotated) image."""

    path: Path
    width: int
    height: int
    boxes: np.ndarray  # [N, 4] float32
    labels: np.ndarray  # [N] int32
    difficult: np.ndarray  # [N] bool: neither required nor penalised by VOC scoring
    crowd: np.ndarray  # [N] bool: a COCO region that matches any number of detections
    area: np.ndarray | None = None  # [N] COCO's own areas, which decide small, medium and large
    image_id: int | None = None  # COCO's own id
    read_bytes: Callable[[], bytes] | None = None  # the encoded image, where `path` is only its name
    digest: bytes | None = None  # of the encoded image, once it has been read and decoded successfully
    thumbnail: bytes = b""  # from that decoding, for the near-duplicate search
    version: str = ""  # changes with the encoded image; if empty, the result of decoding is not cached


class GroundTruth(NamedTuple):
    """The objects of one image, padded to M rows. The contents of invalid rows are ignored."""

    boxes: Array  # [M, 4]
    labels: Array  # [M] int: a class index, or `CROWD_LABEL`
    valid: Array  # [M] bool


class Detections(NamedTuple):
    """The detections of one image, in descending score order, padded to K rows."""

    boxes: Array  # [K, 4]
    scores: Array  # [K]
    labels: Array  # [K] int
    valid: Array  # [K] bool
