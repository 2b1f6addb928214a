"""Mapping from a model's class names to a dataset's class indices."""

import logging
import re
import unicodedata
from collections.abc import Callable, Sequence

import numpy as np

from yolojax.errors import UserError

log = logging.getLogger(__name__)

VOC_TO_COCO = {"aeroplane": "airplane", "motorbike": "motorcycle", "sofa": "couch", "tvmonitor": "tv"}
MAX_LISTED_NAMES = 8


def match_classes(model_names: Sequence[str], data_names: Sequence[str]) -> np.ndarray:
    """Return the index in `data_names` of each name in `model_names`, or -1 if it has no match.

    Names match as in `match_class_names`. If either list consists of numeric placeholders ("0", "1", ...)
    and both have the same length, the classes match by index.
    """
    if list(model_names) == list(data_names):
        return np.arange(len(model_names), dtype=np.int32)
    has_placeholders = [_are_placeholder_names(names) for names in (model_names, data_names)]
    if len(model_names) == len(data_names) and any(has_placeholders) and set(model_names) != set(data_names):
        source = "model" if has_placeholders[0] else "dataset"
        log.warning("The %s's class names are numeric placeholders, so classes are matched by index.", source)
        return np.arange(len(model_names), dtype=np.int32)

    indices = match_class_names(model_names, data_names)
    if (indices < 0).all():
        raise UserError(
            f"none of the model's classes ({_format_names(model_names)}) is among the dataset's "
            f"({_format_names(data_names)}). Rename the classes of either, or train the model on this dataset"
        )
    if unmatched := [data_names[index] for index in np.setdiff1d(np.arange(len(data_names)), indices)]:
        log.warning(
            "The model has no class for %s, so those objects count as false negatives.", ", ".join(unmatched)
        )
    return indices


def match_class_names(names: Sequence[str], candidate_names: Sequence[str]) -> np.ndarray:
    """Return the index in `candidate_names` of each of `names`, or -1 if it has no match.

    An exact match takes precedence over one that ignores case and spacing, and that over a VOC/COCO alias.
    """
    indices = np.full(len(names), -1, np.int32)
    key_functions: tuple[Callable[[str], str], ...] = (canonicalize_class_name, _normalize_name, str)
    for get_key in key_functions:  # in ascending precedence
        index_by_key = {get_key(name): index for index, name in reversed(list(enumerate(candidate_names)))}
        indices[:] = [
            index_by_key.get(get_key(name), index) for name, index in zip(names, indices, strict=True)
        ]
    return indices


def canonicalize_class_name(name: str) -> str:
    """Return `name` case-folded and without separators, with a VOC alias replaced by its COCO name."""
    normalized = _normalize_name(name)
    return VOC_TO_COCO.get(normalized, normalized)


def _normalize_name(name: str) -> str:
    return re.sub(r"[\s_/-]+", "", unicodedata.normalize("NFKC", name).casefold())


def _are_placeholder_names(names: Sequence[str]) -> bool:
    """Return whether `names` is "0", "1", ... or "class_0", "class_1", ..., in order."""
    return all(_normalize_name(name).removeprefix("class") == str(index) for index, name in enumerate(names))


def _format_names(names: Sequence[str]) -> str:
    omitted_count = len(names) - MAX_LISTED_NAMES
    return ", ".join(names[:MAX_LISTED_NAMES]) + (f" and {omitted_count} more" if omitted_count > 0 else "")
