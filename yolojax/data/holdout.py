"""The choice of training images to validate on, for a dataset without a val split."""

import logging
import math
from collections.abc import Callable, Collection, Iterator, Sequence

import numpy as np

from yolojax.data.near_duplicates import MIN_CORRELATION, find_similar_pairs, group_connected
from yolojax.data.validation.inspection import compute_digest
from yolojax.structs import Record

log = logging.getLogger(__name__)

type HoldoutSelector = Callable[[Sequence[Record], float], Collection[str]]  # (records, fraction) -> keys

MAX_SIZE_FACTOR = 1.5  # of the requested image count; the minimum is its inverse
# The frames of a fixed camera may all be connected. Each later threshold then divides them further.
_CORRELATION_THRESHOLDS = (MIN_CORRELATION, 0.95, 0.98, 0.995, math.inf)


def get_holdout_key(record: Record) -> str:
    """Return the identifier of a validated record's image that a run stores."""
    assert record.digest
    return record.digest[:8].hex()


def compute_source_key(record: Record) -> bytes:
    """Return a hash of the source of Roboflow's augmented copy, SOURCE.rf.HASH, or else of the content."""
    source_name, separator, _ = record.path.name.partition(".rf.")
    return compute_digest(source_name.encode(errors="replace")) if separator else record.digest or b""


def split_by_keys(
    records: Sequence[Record], holdout_keys: Collection[str]
) -> tuple[tuple[Record, ...], tuple[Record, ...]]:
    """Return (the other records, the records with one of `holdout_keys`)."""
    keys = set(holdout_keys)
    return (
        tuple(record for record in records if get_holdout_key(record) not in keys),
        tuple(record for record in records if get_holdout_key(record) in keys),
    )


def select_holdout(records: Sequence[Record], fraction: float) -> set[str]:
    """Return the keys of about `fraction` of `records`, with their near-duplicates and no class's last image.

    Groups are taken in the order of a content hash, so the choice is stable if images move or are added.
    """
    target_count = max(1, round(fraction * len(records)))
    selected: list[Record] = []
    divides_copies = False
    for index, groups in enumerate(_list_groupings(records)):
        if len(candidates := _select_groups(groups, target_count)) > len(selected):
            selected, divides_copies = candidates, index > 0
        if len(selected) >= target_count / MAX_SIZE_FACTOR:
            break
    if divides_copies:
        log.warning(
            "The images are too similar for a holdout without near-duplicates in train, so validation "
            "metrics will be too high. Add a val split from another scene."
        )
    return set(map(get_holdout_key, selected))


def _list_groupings(records: Sequence[Record]) -> Iterator[list[list[Record]]]:
    """Yield partitions of `records` into groups of copies, from the coarsest to identical files alone."""
    digests = [record.digest or b"" for record in records]
    source_keys = list(map(compute_source_key, records))
    similar = find_similar_pairs([record.thumbnail for record in records])
    for keys in (source_keys, digests):
        equal_pairs = np.concatenate([_pair_equal_items(keys), _pair_equal_items(digests)], axis=1)
        order = sorted(range(len(records)), key=keys.__getitem__)
        for threshold in _CORRELATION_THRESHOLDS:
            similar_pairs = np.stack(similar[:2])[:, similar.correlations >= threshold]
            group_indices = group_connected(
                len(records), *np.concatenate([equal_pairs, similar_pairs], axis=1)
            )
            groups: dict[int, list[Record]] = {}
            for index in order:
                groups.setdefault(group_indices[index], []).append(records[index])
            yield list(groups.values())


def _pair_equal_items(items: Sequence[bytes]) -> np.ndarray:
    """Return [2, N]: each index, and the first index of an equal item."""
    first_indices: dict[bytes, int] = {}
    return np.array([(index, first_indices.setdefault(item, index)) for index, item in enumerate(items)]).T


def _select_groups(groups: Sequence[list[Record]], target_count: int) -> list[Record]:
    def list_labels(records: Sequence[Record]) -> np.ndarray:
        return np.concatenate([record.labels[~record.crowd] for record in records])

    all_records = [record for group in groups for record in group]
    train_box_counts = np.bincount(list_labels(all_records))
    max_count = min(max(MAX_SIZE_FACTOR * target_count, target_count + 2), len(all_records) - 1)
    selected: list[Record] = []
    for group in groups:
        if len(selected) >= target_count:
            break
        labels, box_counts = np.unique(list_labels(group), return_counts=True)
        if len(selected) + len(group) <= max_count and (box_counts < train_box_counts[labels]).all():
            train_box_counts[labels] -= box_counts
            selected += group
    return selected
