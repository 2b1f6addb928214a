"""Tracking by detection: a constant-velocity Kalman filter, and matching in the order of ByteTrack.

ByteTrack (Zhang et al., arXiv:2110.06864) lets low-scoring detections continue a track but not start one.
A last round with enlarged boxes (Yang et al., arXiv:2211.14317) recovers fast and briefly hidden objects.
"""

import dataclasses
import itertools
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
from scipy.optimize import linear_sum_assignment

from yolojax.boxes import cxcywh_to_xyxy, pairwise_iou, xyxy_to_cxcywh
from yolojax.inference.results import Result

LOW_SCORE_FACTOR = 0.4  # of the score threshold: detections down to this continue tracks, but are not output
DUPLICATE_IOU = 0.8  # above this, detections of two classes are one object
# The detections that confirm a track. One that starts on another object is more often a duplicate.
CONFIRMATION_COUNT, OVERLAPPING_CONFIRMATION_COUNT = 3, 15
NEIGHBORHOOD_SCALE = 2  # of a confirmed track's box

LOST_SECONDS, LOST_FRAME_COUNT = 2.0, 5  # a track ends once it has been unmatched for both
IMAGE_SECONDS = 1 / 30  # the interval of frames that have no timestamp

# Standard deviations, in units of the object's size.
MEASUREMENT_STD, INITIAL_VELOCITY_STD, ACCELERATION_STD = 0.05, 5.0, 1.0
RESIZE_STD = 0.1  # of log(area). A larger change suggests partial occlusion, so the box gets less weight


class _MatchingRound(NamedTuple):
    is_confirmed: bool  # which tracks take part
    is_high: bool  # which detections do
    scale: float  # enlarges the boxes of both
    min_similarity: float
    other_class_factor: float  # from IoU to similarity, if the classes differ


_MATCHING_ROUNDS = (
    _MatchingRound(True, True, 1, 0.2, 0.5),
    _MatchingRound(True, False, 1, 0.4, 0.5),
    _MatchingRound(False, True, 1, 0.5, 0.5),  # or an object that just left would take one that enters
    _MatchingRound(True, True, 2.5, 0.1, 0.2),
    _MatchingRound(False, True, 2.5, 0.1, 0.5),
    _MatchingRound(False, False, 1, 0.4, 0.5),
)


@dataclass
class _Track:
    id: int
    box: np.ndarray  # (center x, center y, width, height)
    last_seconds: float
    required_count: int  # of detections
    velocity: np.ndarray = field(default_factory=lambda: np.zeros(2))  # of the center, per second
    # Of (position, velocity). It is the same for x and y.
    covariance: np.ndarray = field(
        default_factory=lambda: np.diag([MEASUREMENT_STD, INITIAL_VELOCITY_STD]) ** 2
    )
    class_scores: dict[int, float] = field(default_factory=dict)  # summed over the detections
    detection_count: int = 0
    missed_count: int = 0

    @property
    def label(self) -> int:
        return max(self.class_scores, key=self.class_scores.__getitem__)

    @property
    def is_confirmed(self) -> bool:
        return self.detection_count >= self.required_count

    def predict_box(self, seconds: float) -> np.ndarray:
        return np.concatenate([self.box[:2] + (seconds - self.last_seconds) * self.velocity, self.box[2:]])

    def update_motion(self, box: np.ndarray, seconds: float) -> None:
        interval, predicted = seconds - self.last_seconds, self.predict_box(seconds)
        transition = np.array([[1, interval], [0, 1]])
        noise = np.array([[interval**3 / 3, interval**2 / 2], [interval**2 / 2, interval]])
        covariance = transition @ self.covariance @ transition.T + ACCELERATION_STD**2 * noise
        resize = np.log(box[2:].prod() / self.box[2:].prod()) / RESIZE_STD
        gain = covariance[0] / (covariance[0, 0] + MEASUREMENT_STD**2 * (1 + resize**4))
        self.box = predicted + gain[0] * (box - predicted)
        self.velocity = self.velocity + gain[1] * (box - predicted)[:2]
        self.covariance = covariance - np.outer(gain, covariance[0])
        self.last_seconds, self.missed_count = seconds, 0


class Tracker:
    """Assigns ids, from 1, to the detections above `min_score` in consecutive frames of one video."""

    def __init__(self, min_score: float) -> None:
        self._min_score, self._frame_count = min_score, 0
        self._tracks: list[_Track] = []
        self._ids = itertools.count(1)
        self._ended_counts: Counter[int] = Counter()

    def update(self, result: Result) -> Result:
        """Return the detections of `result` above `min_score`, with `track_ids` and `track_counts`."""
        seconds = self._frame_count * IMAGE_SECONDS if result.timestamp is None else result.timestamp
        self._frame_count += 1
        self._end_lost_tracks(seconds)
        result = result[~np.triu(pairwise_iou(result.boxes, result.boxes) > DUPLICATE_IOU, 1).any(0)]
        boxes, is_high = xyxy_to_cxcywh(result.boxes.astype(float)), result.scores > self._min_score
        predicted = np.reshape([track.predict_box(seconds) for track in self._tracks], (-1, 4))
        is_confirmed = np.array([track.is_confirmed for track in self._tracks], bool)
        matches = self._match_tracks(boxes, result.labels, is_high, predicted, is_confirmed)
        is_overlapping = _compute_ious(boxes, predicted[is_confirmed], NEIGHBORHOOD_SCALE).any(1)
        for track in self._tracks:
            track.missed_count += 1
        for index, track in matches.items():
            track.update_motion(boxes[index], seconds)
        for index in np.flatnonzero(is_high).tolist():
            if index not in matches:
                required_count = (
                    OVERLAPPING_CONFIRMATION_COUNT if is_overlapping[index] else CONFIRMATION_COUNT
                )
                matches[index] = _Track(next(self._ids), boxes[index], seconds, required_count)
                self._tracks.append(matches[index])
            track, label = matches[index], int(result.labels[index])
            track.class_scores[label] = track.class_scores.get(label, 0) + float(result.scores[index])
            track.detection_count += 1
        counts = self._ended_counts + self._count_objects(self._tracks)
        return dataclasses.replace(
            result[is_high],
            track_ids=np.array([matches[index].id for index in np.flatnonzero(is_high).tolist()], int),
            track_counts={result.names[label]: count for label, count in counts.most_common()},
        )

    def _match_tracks(
        self,
        boxes: np.ndarray,
        labels: np.ndarray,
        is_high: np.ndarray,
        predicted: np.ndarray,
        is_confirmed: np.ndarray,
    ) -> dict[int, _Track]:
        """Return the track of each matched one of `boxes` [N, 4], by index."""
        is_same_class = labels[:, None] == [track.label for track in self._tracks]
        matches: dict[int, _Track] = {}
        is_available = np.ones(is_same_class.shape, bool)
        for confirmed, high, scale, minimum, other_class_factor in _MATCHING_ROUNDS:
            is_candidate = is_available & (is_confirmed == confirmed) & (is_high == high)[:, None]
            if not is_candidate.any():
                continue
            factors = np.where(is_same_class, 1, other_class_factor)
            similarities = is_candidate * factors * _compute_ious(boxes, predicted, scale)
            similarities[similarities < minimum] = 0
            for row, column in zip(*linear_sum_assignment(similarities, maximize=True), strict=True):
                if similarities[row, column]:
                    matches[int(row)] = self._tracks[column]
                    is_available[row] = is_available[:, column] = False
        return matches

    def _end_lost_tracks(self, seconds: float) -> None:
        def is_lost(track: _Track) -> bool:
            has_expired = not track.is_confirmed or seconds - track.last_seconds > LOST_SECONDS
            return has_expired and track.missed_count >= LOST_FRAME_COUNT

        self._ended_counts += self._count_objects(filter(is_lost, self._tracks))
        self._tracks = list(itertools.filterfalse(is_lost, self._tracks))

    def _count_objects(self, tracks: Iterable[_Track]) -> Counter[int]:
        return Counter(
            track.label
            for track in tracks
            if track.detection_count >= min(track.required_count, self._frame_count)
        )


def _compute_ious(first: np.ndarray, second: np.ndarray, scale: float) -> np.ndarray:
    """Return the IoU [N, M] of (center, size) boxes that are enlarged by `scale`."""
    return pairwise_iou(*(cxcywh_to_xyxy(boxes * (1, 1, scale, scale)) for boxes in (first, second)))


def track_results(results: Iterable[Result], min_score: float) -> Iterator[Result]:
    """Track within each video of `results`, and within each run of consecutive images."""
    for _, group in itertools.groupby(results, get_sequence_key):
        yield from map(Tracker(min_score).update, group)


def get_sequence_key(result: Result) -> str | None:
    """Return the name of the video that `result` is from, or None for an image."""
    return None if result.frame_index is None else result.source
