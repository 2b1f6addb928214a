"""`check_dataset`: the function behind `yolojax check`."""

import logging
import re
from pathlib import Path

from PIL import Image

from yolojax.data import Dataset, DatasetReport, inspect_images, open_dataset
from yolojax.data.discovery.explicit_splits import SplitsOption
from yolojax.data.statistics import compute_box_size_statistics, compute_box_sizes, compute_split_statistics
from yolojax.errors import UserError
from yolojax.models.anchors import compute_anchor_coverage
from yolojax.pipeline.preview import render_sample_grid
from yolojax.runtime.cache import get_cache_directory
from yolojax.runtime.console import log_to_console
from yolojax.zoo import TINY_ANCHORS, V4_ANCHORS

log = logging.getLogger(__name__)

_ANCHORS_BY_MODEL = {"v4": V4_ANCHORS, "v4_tiny": TINY_ANCHORS}


@log_to_console()
def check_dataset(
    data: str | Path,
    *,
    images: str | Path | None = None,
    format: str | None = None,
    splits: SplitsOption | None = None,
    unlabeled: str | None = None,
    classification: bool = False,
    image_size: int = 416,
    sample_grid_path: str | Path | None = None,
) -> DatasetReport:
    """Validate a dataset's labels and images, compute its statistics, and save a grid of augmented samples.

    Args:
        data: A directory, a .zip, a description or label file, or a name such as "tfds:voc/2007".
        images: The image directory. See `yolojax.data.open_dataset` for this, `format`, `splits` and
            `unlabeled`, which replace what it would infer.
        classification: Read class directories or a TFDS classification dataset.
        image_size: The network input size, in pixels, for box sizes and anchor fit.
        sample_grid_path: A .jpg or .png file outside the dataset. The default is in the cache.

    Returns:
        The report. Fatal problems are listed in `.problems` and `.fatal_problems`, and are not raised.

    Raises:
        UserError: An argument is invalid, such as a path that does not exist.
    """
    if image_size < 1:
        raise UserError(f"`image_size` must be at least 1, got {image_size}.")
    dataset = open_dataset(
        data,
        images=images,
        format=format,
        splits=splits,
        unlabeled=unlabeled,
        classification=classification,
        strict=False,
    )
    grid_path = _resolve_sample_grid_path(sample_grid_path, dataset)
    dataset = inspect_images(dataset)
    has_grid = not any(problem.fatal for problem in dataset.problems) and _save_sample_grid(
        dataset, grid_path
    )
    box_sizes, anchor_fit = None, {}
    if dataset.format != "classification" and len(sizes := compute_box_sizes(dataset, image_size)):
        box_sizes = compute_box_size_statistics(sizes, image_size)
        anchor_fit = {
            name: compute_anchor_coverage(sizes, anchors) for name, anchors in _ANCHORS_BY_MODEL.items()
        }
    return DatasetReport(
        root=dataset.root,
        format=dataset.format,
        classes=dataset.classes,
        unsplit=dataset.unsplit,
        splits={
            split: compute_split_statistics(records, dataset.classes) for split, records in dataset.items()
        },
        box_sizes=box_sizes,
        anchor_fit=anchor_fit,
        problems=dataset.problems,
        sample_grid_path=grid_path if has_grid else None,
        split_sources={split: dict(sources) for split, sources in dataset.split_sources.items()},
    )


def _resolve_sample_grid_path(path: str | Path | None, dataset: Dataset) -> Path:
    if path is None:
        return get_cache_directory("check") / (re.sub(r"[^\w+-]+", "_", dataset.root.name) + ".jpg")
    path = Path(path)
    if path.suffix.lower() not in (".jpg", ".jpeg", ".png"):
        raise UserError(f"`sample_grid_path` must be a .jpg or .png file, got {path}.")
    directories = {dataset.root} | {record.path.parent for records in dataset.values() for record in records}
    if any(path.resolve().is_relative_to(directory.resolve()) for directory in directories):
        raise UserError(f"`sample_grid_path` {path} is inside the dataset. Choose another directory.")
    return path


def _save_sample_grid(dataset: Dataset, path: Path) -> bool:
    """Return whether `path` could be written."""
    grid = Image.fromarray(render_sample_grid(next(iter(dataset.values())), dataset.classes))
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        grid.save(path, quality=90)
    except OSError as error:
        log.warning(
            "The sample grid cannot be saved as %s (%s). Set `sample_grid_path`.", path, error.strerror
        )
        return False
    return True
