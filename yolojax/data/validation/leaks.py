"""The check for val and test images that are copies of images in an earlier split."""

import itertools
from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from yolojax.data.near_duplicates import find_similar_pairs
from yolojax.data.validation.problems import Problem
from yolojax.structs import Record

IDENTICAL = "Identical images in two splits"
NEAR_DUPLICATE = "Near-duplicate images in two splits"
MIN_REPORTED_CORRELATION = 0.95  # distinct objects on a plain background reach 0.93


def find_leaks(splits: Mapping[str, Sequence[Record]]) -> Iterator[Problem]:
    """Yield a problem for each validated record that has a copy in an earlier one of `splits`."""
    entries = [(split, record) for split, records in splits.items() for record in records if record.digest]
    if len({split for split, _ in entries}) < 2:
        return
    originals = _find_originals(entries)
    first_indices: dict[bytes | None, int] = {}
    for index, (split, record) in enumerate(entries):
        first_index = first_indices.setdefault(record.digest, index)
        is_identical = entries[first_index][0] != split
        other_split, other = entries[first_index if is_identical else originals[index]]
        if other_split != split:
            relation = "identical to" if is_identical else "a near-duplicate of"
            message = f"this {split} image is {relation} {other.path} in {other_split}. Remove one."
            yield Problem(record.path, None, message, IDENTICAL if is_identical else NEAR_DUPLICATE)


def summarize_leaks(splits: Mapping[str, Sequence[Record]], problems: Sequence[Problem]) -> list[str]:
    """Return a sentence for each split that has copies among `problems`."""
    paths = {problem.file for problem in problems if problem.kind in (IDENTICAL, NEAR_DUPLICATE)}
    return [
        f"{count:,} of the {len(records):,} {split} images are copies or near-duplicates of images in "
        f"another split, so metrics on {split} may be too high."
        for split, records in itertools.islice(splits.items(), 1, None)
        if paths and (count := sum(record.path in paths for record in records))
    ]


def _find_originals(entries: Sequence[tuple[str, Record]]) -> np.ndarray:
    """Return for each entry the lowest index among itself and its near-duplicates."""
    pairs = find_similar_pairs([record.thumbnail for _, record in entries])
    indices = np.stack(pairs[:2])[:, pairs.correlations >= MIN_REPORTED_CORRELATION]
    originals = np.arange(len(entries))
    np.minimum.at(originals, indices.max(axis=0), indices.min(axis=0))
    return originals
