"""Near-duplicate search: images that are equal after a flip, a quarter turn, a resize or a colour change.

Two images are compared by the correlation of their low spatial frequencies. Candidate pairs come from
locality-sensitive hashing, so the time is about linear in the number of images.
"""

from collections.abc import Sequence
from typing import NamedTuple

import cv2
import numpy as np

THUMBNAIL_SIDE = 16
MIN_DECODED_SIDE = 40  # a JPEG may be decoded at a reduced size of at least this
FREQUENCY_COUNT = 10  # along each axis
MIN_CORRELATION = 0.9
HASH_TABLE_COUNT = 24
HASH_BIT_COUNT = 32
NEIGHBOR_COUNT = 3  # each image is compared with this many successors in a table's hash order
_CHUNK_SIZE = 4096  # keeps temporary arrays in the CPU's cache


class SimilarPairs(NamedTuple):
    first: np.ndarray  # [P] image indices
    second: np.ndarray  # [P]
    correlations: np.ndarray  # [P], at least `MIN_CORRELATION`


def compute_thumbnail(image: np.ndarray) -> bytes:
    """Return the greyscale thumbnail of the uint8 RGB `image` [H, W, 3] that the search compares."""
    grey = cv2.cvtColor(image, cv2.COLOR_RGB2GRAY)
    return cv2.resize(grey, (THUMBNAIL_SIDE, THUMBNAIL_SIDE), interpolation=cv2.INTER_AREA).tobytes()


def find_similar_pairs(thumbnails: Sequence[bytes]) -> SimilarPairs:
    """Return pairs of near-duplicates. A large group is connected by them, but not every pair is listed."""
    spectra = _compute_spectra(thumbnails)
    rng = np.random.default_rng(0)
    oriented, hashes = np.empty_like(spectra), np.empty(len(spectra), np.uint32)
    chunk_starts = range(0, len(spectra), _CHUNK_SIZE)
    pairs = []
    for _ in range(HASH_TABLE_COUNT):
        directions = rng.standard_normal((1 + HASH_BIT_COUNT, FREQUENCY_COUNT**2), np.float32)
        for chunk in (slice(start, start + _CHUNK_SIZE) for start in chunk_starts):
            oriented[chunk] = _orient_spectra(spectra[chunk], directions[0])
            hashes[chunk] = np.packbits(oriented[chunk] @ directions[1:].T > 0, axis=1).view(">u4")[:, 0]
        order = np.argsort(hashes, kind="stable")
        for start in chunk_starts:
            indices = order[start : start + _CHUNK_SIZE + NEIGHBOR_COUNT]
            rows = oriented[indices]
            for offset in range(1, NEIGHBOR_COUNT + 1):
                correlations = np.vecdot(rows[:-offset], rows[offset:])
                (matches,) = np.nonzero(correlations >= MIN_CORRELATION)
                pairs.append((indices[matches], indices[matches + offset], correlations[matches]))
    return SimilarPairs(*map(np.concatenate, zip(*pairs, strict=True)))


def group_connected(item_count: int, first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Return a group index [item_count] for each item, equal for the items of each pair."""
    from scipy.sparse import coo_array, csgraph  # `check` needs SciPy only here

    edges = coo_array((np.ones(len(first), bool), (first, second)), (item_count, item_count))
    return csgraph.connected_components(edges, directed=False)[1]


def _compute_spectra(thumbnails: Sequence[bytes]) -> np.ndarray:
    """Return the whitened, unit-length DCT coefficients [N, FREQUENCY_COUNT²]; zero for a uniform image."""
    pixels = np.frombuffer(b"".join(thumbnails), np.uint8).reshape(len(thumbnails), THUMBNAIL_SIDE**2)
    frequencies = np.arange(FREQUENCY_COUNT)
    cosines = np.cos(np.pi * np.outer(np.arange(THUMBNAIL_SIDE) + 0.5, frequencies) / THUMBNAIL_SIDE)
    cosines /= np.linalg.norm(cosines, axis=0)
    # An image's amplitudes fall with the frequency. Unweighted, its illumination gradient would dominate.
    basis = np.kron(cosines, cosines) * np.hypot.outer(frequencies, frequencies).ravel()
    spectra = pixels @ basis.astype(np.float32)
    norms = np.linalg.norm(spectra, axis=1, keepdims=True)
    return np.where(norms < 1, 0, spectra / np.maximum(norms, 1))


def _orient_spectra(spectra: np.ndarray, direction: np.ndarray) -> np.ndarray:
    """Flip or turn each image's spectrum [N, F²] to whichever of 8 orientations is nearest to `direction`."""
    odd_signs, ones = (-1.0) ** np.arange(FREQUENCY_COUNT), np.ones(FREQUENCY_COUNT)
    flips = np.array([np.kron(y, x) for y in (ones, odd_signs) for x in (ones, odd_signs)], np.float32)
    transposition = np.arange(FREQUENCY_COUNT**2).reshape(FREQUENCY_COUNT, -1).T.ravel()
    directions = np.concatenate([flips * direction, (flips * direction)[:, transposition]])
    is_transposed, flip_indices = np.divmod((spectra @ directions.T).argmax(1), len(flips))
    return np.where(is_transposed[:, None], spectra[:, transposition], spectra) * flips[flip_indices]
