"""Greedy non-maximum suppression with static shapes, for one image. Use `jax.vmap` for a batch.

The result equals that of the sequential greedy algorithm, with ties resolved by the lower candidate index.
A CPU runs that algorithm directly for small inputs. Otherwise candidates are processed in blocks, in
descending score order, until the output is full, so low-scoring candidates are never compared.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Literal, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from yolojax.boxes import as_float, diou, iou
from yolojax.kernels import dispatch
from yolojax.kernels.fusion import compile_natively
from yolojax.structs import Array, Detections

VECTOR_WIDTH = 16
BLOCK_SIZE = 64  # candidates per iteration: larger blocks add comparisons, smaller ones add iterations


@partial(
    jax.tree_util.register_dataclass,
    data_fields=["boxes", "labels", "threshold"],
    meta_fields=["class_count", "overlap_metric", "exponent", "class_agnostic"],
)
@dataclass(frozen=True)
class _Candidates:
    """The candidates and their suppression rule. Candidate indices refer to flattened scores [N, classes]."""

    boxes: Array
    labels: Array | None
    threshold: float
    class_count: int
    overlap_metric: str
    exponent: float
    class_agnostic: bool

    def gather_labels(self, indices: Array) -> Array:
        return (indices % self.class_count).astype(np.int32) if self.labels is None else self.labels[indices]

    def gather_boxes_and_labels(self, indices: Array) -> tuple[Array, Array]:
        return self.boxes[indices // self.class_count], self.gather_labels(indices)

    def compute_suppression_mask(self, selected: tuple[Array, Array], others: tuple[Array, Array]) -> Array:
        """Return where `selected` suppresses `others`. Both are (boxes, labels), and they broadcast."""
        (selected_boxes, selected_labels), (other_boxes, other_labels) = selected, others
        compute_overlap = iou if self.overlap_metric == "iou" else partial(diou, exponent=self.exponent)
        exceeds_threshold = compute_overlap(selected_boxes, other_boxes) > self.threshold
        return exceeds_threshold & (self.class_agnostic | (selected_labels == other_labels))


class _CandidateQueue(NamedTuple):
    """A priority queue of the candidates that rank after the last popped one."""

    row_maxima: Array  # [N], each box's highest queued score; -inf if it has none
    last_score: Array
    last_index: Array

    @classmethod
    def from_scores(cls, scores: Array, min_score: float) -> _CandidateQueue:
        """Build the queue for `scores` [N, classes], which are copied only if they contain NaN."""
        row_maxima = scores[:, 0]
        if scores.shape[1] > 1:
            has_nan = jnp.isnan(scores.sum())  # unlike its sum, XLA's maximum may not propagate NaN
            row_maxima = lax.cond(
                has_nan, lambda: _mask_low_scores(scores, min_score).max(1), lambda: scores.max(1)
            )
        return cls(_mask_low_scores(row_maxima, min_score), jnp.array(jnp.inf, scores.dtype), jnp.int32(-1))

    def pop_block(self, scores: Array, min_score: float) -> tuple[Array, Array, _CandidateQueue]:
        """Return the scores and indices of the top `BLOCK_SIZE` candidates, and the remaining queue."""
        row_count, class_count = min(BLOCK_SIZE, len(scores)), scores.shape[1]
        # The top k candidates lie in the top k rows. Slicing the result of `top_k` would make XLA sort the
        # entire array, which is 100 times slower.
        top_row_maxima, rows = lax.top_k(self.row_maxima, row_count)
        if class_count == 1:
            return top_row_maxima, rows, self._replace(row_maxima=self.row_maxima.at[rows].set(-jnp.inf))
        rows = rows.sort()  # resolves ties by the lower index
        indices = rows[:, None] * class_count + jnp.arange(class_count, dtype=rows.dtype)
        row_scores = _mask_low_scores(scores[rows], min_score)
        queued_scores = self.mask_popped_scores(row_scores, indices).ravel()
        block_scores, top_indices = lax.top_k(queued_scores, min(BLOCK_SIZE, row_scores.size))
        block_indices = indices.ravel()[top_indices]
        queue = _CandidateQueue(self.row_maxima, block_scores.min(), block_indices[-1])
        row_maxima = self.row_maxima.at[rows].set(queue.mask_popped_scores(row_scores, indices).max(1))
        return block_scores, block_indices, queue._replace(row_maxima=row_maxima)

    def mask_popped_scores(self, scores: Array, indices: Array) -> Array:
        """Return the `scores` of the candidates at `indices`, with -inf for those already popped."""
        is_later_tie = (scores == self.last_score) & (indices > self.last_index)
        return jnp.where((scores < self.last_score) | is_later_tie, scores, -jnp.inf)


class _BlockLoopState(NamedTuple):
    queue: _CandidateQueue
    selected_indices: Array  # padded to a multiple of BLOCK_SIZE
    selected_count: Array
    should_continue: Array


@partial(jax.jit, static_argnames=("max_detections", "measure", "exponent", "class_agnostic"))
def nms(
    boxes: Array,
    scores: Array,
    labels: Array | None = None,
    *,
    threshold: float = 0.45,
    min_score: float = -jnp.inf,
    max_detections: int = 300,
    measure: Literal["iou", "diou"] = "iou",
    exponent: float = 1.0,
    class_agnostic: bool = False,
) -> Detections:
    """Select boxes in descending score order, suppressing those that overlap a selected box of their class.

    Args:
        boxes: corners [N, 4].
        scores: [N], or [N, classes] to make each box a candidate for every class.
        labels: [N], only with `scores` [N]. By default all boxes have class 0.
        threshold: a candidate is suppressed if its overlap with a selected box is strictly greater.
        min_score: only strictly greater scores are candidates.
        max_detections: the row count of the result, whose `valid` field masks the padding.
        measure: the overlap metric, "iou" or "diou".
        exponent: the exponent of DIoU's distance penalty. Darknet uses 0.6.
        class_agnostic: whether boxes of different classes suppress each other.
    """
    boxes, scores = as_float(boxes, jnp), as_float(scores, jnp)
    _check_arguments(boxes, scores, labels, measure, max_detections)
    if not scores.size:  # one dummy candidate with score -inf avoids zero-length axes
        boxes, scores, labels = jnp.zeros((1, 4), boxes.dtype), jnp.full(1, -jnp.inf, scores.dtype), None
    scores = scores.reshape(len(boxes), -1)
    candidates = _Candidates(
        lax.stop_gradient(boxes), labels, threshold, scores.shape[1], measure, exponent, class_agnostic
    )
    is_sequential = dispatch.should_use_sequential_nms(scores.size)
    select_indices = _select_sequentially if is_sequential else _select_in_blocks
    indices = select_indices(candidates, lax.stop_gradient(scores), min_score, max_detections)
    valid = indices < scores.size
    return Detections(
        jnp.where(valid[:, None], boxes[indices // candidates.class_count], 0),
        jnp.where(valid, scores.ravel()[indices], 0),
        jnp.where(valid, candidates.gather_labels(indices), 0),
        valid,
    )


def _select_sequentially(
    candidates: _Candidates, scores: Array, min_score: float, max_detections: int
) -> Array:
    """Return the selected candidate indices [max_detections], padded with an out-of-range index."""

    @compile_natively
    def select_indices(candidates: _Candidates, scores: Array, min_score: float) -> Array:
        # XLA reduces rows of VECTOR_WIDTH elements several times faster than a flat array.
        padding = 0, -scores.size % VECTOR_WIDTH
        scores = jnp.pad(_mask_low_scores(scores, min_score).ravel(), padding, constant_values=-jnp.inf)
        indices = lax.iota(np.uint32, len(scores))
        boxes, labels = candidates.gather_boxes_and_labels(indices)
        columns, labels = lax.optimization_barrier((jnp.unstack(boxes, axis=1), labels))

        def reduce_vectorized(reduce: Callable[..., Array], x: Array) -> Array:
            return reduce(lax.optimization_barrier(reduce(x.reshape(-1, VECTOR_WIDTH), 0)))

        def select_top_candidate(state: tuple[Array, ...]) -> tuple[Array, ...]:
            remaining_scores, max_score, selected_count, selected_indices = state
            index = reduce_vectorized(jnp.min, jnp.where(remaining_scores == max_score, indices, len(scores)))
            suppressed = candidates.compute_suppression_mask(
                candidates.gather_boxes_and_labels(index), (jnp.stack(columns, 1), labels)
            )
            remaining_scores = jnp.where(suppressed | (indices == index), -jnp.inf, remaining_scores)
            return (
                remaining_scores,
                reduce_vectorized(jnp.max, remaining_scores),
                selected_count + 1,
                lax.dynamic_update_index_in_dim(selected_indices, index, selected_count, 0),
            )

        def should_continue(state: tuple[Array, ...]) -> Array:
            _, max_score, selected_count, _ = state
            return (max_score > -jnp.inf) & (selected_count < max_detections)

        max_score = reduce_vectorized(jnp.max, scores)
        initial_state = scores, max_score, np.uint32(0), jnp.full(max_detections, len(scores), np.uint32)
        return lax.while_loop(should_continue, select_top_candidate, initial_state)[-1]

    return select_indices(candidates, scores, min_score)


def _select_in_blocks(candidates: _Candidates, scores: Array, min_score: float, max_detections: int) -> Array:
    """Return the same indices as `_select_sequentially`, processing `BLOCK_SIZE` candidates per iteration."""

    def compute_suppression_matrix(row_indices: Array, column_indices: Array) -> Array:
        return candidates.compute_suppression_mask(
            candidates.gather_boxes_and_labels(row_indices[:, None]),
            candidates.gather_boxes_and_labels(column_indices),
        )

    def process_block(state: _BlockLoopState) -> _BlockLoopState:
        block_scores, block_indices, queue = state.queue.pop_block(scores, min_score)

        def suppress_by_selected(chunk_index: Array, keep_mask: Array) -> Array:
            is_selected = chunk_index * BLOCK_SIZE + jnp.arange(BLOCK_SIZE) < state.selected_count
            chunk = state.selected_indices.reshape(-1, BLOCK_SIZE)[chunk_index]
            suppressed = (compute_suppression_matrix(chunk, block_indices) & is_selected[:, None]).any(0)
            return keep_mask & ~suppressed

        chunk_count = _count_blocks(state.selected_count)
        keep_mask = lax.fori_loop(0, chunk_count, suppress_by_selected, block_scores > -jnp.inf)
        upper_triangle = ~np.tri(len(block_indices), dtype=bool)
        suppression_matrix = compute_suppression_matrix(block_indices, block_indices) & upper_triangle
        keep_mask = _resolve_block_suppression(keep_mask, suppression_matrix)
        capacity = len(state.selected_indices)
        output_rows = jnp.where(keep_mask, state.selected_count + keep_mask.cumsum() - 1, capacity)
        selected_count = state.selected_count + keep_mask.sum()
        should_continue = (selected_count < max_detections) & (block_scores.min() > -jnp.inf)
        selected_indices = state.selected_indices.at[output_rows].set(block_indices, mode="drop")
        return _BlockLoopState(queue, selected_indices, selected_count, should_continue)

    padding = jnp.full(BLOCK_SIZE * _count_blocks(max_detections), scores.size, jnp.int32)
    queue = _CandidateQueue.from_scores(scores, min_score)
    initial_state = _BlockLoopState(queue, padding, jnp.zeros((), int), (queue.row_maxima > -jnp.inf).any())
    final_state = lax.while_loop(lambda state: state.should_continue, process_block, initial_state)
    return final_state.selected_indices[:max_detections]


def _mask_low_scores(scores: Array, min_score: float) -> Array:
    """Replace NaN and `scores <= min_score` with -inf, and -0.0 with 0.0, which `top_k` would rank higher."""
    return jnp.where(scores > min_score, jnp.where(scores == 0, 0, scores), -jnp.inf)


def _count_blocks(candidate_count: Array) -> Array:
    return (candidate_count + BLOCK_SIZE - 1) // BLOCK_SIZE


def _resolve_block_suppression(initial_mask: Array, suppression_matrix: Array) -> Array:
    """Return the keep mask [K] of a sorted block, given its upper-triangular `suppression_matrix` [K, K].

    This is a fixed-point iteration from `initial_mask`, and each step finalizes at least one more candidate.
    """

    def update_keep_mask(state: tuple[Array, Array]) -> tuple[Array, Array]:
        previous_mask, _ = state
        keep_mask = initial_mask & ~(suppression_matrix & previous_mask[:, None]).any(0)
        return keep_mask, (keep_mask != previous_mask).any()

    return lax.while_loop(lambda state: state[1], update_keep_mask, (initial_mask, jnp.array(True)))[0]


def _check_arguments(
    boxes: Array, scores: Array, labels: Array | None, overlap_metric: str, max_detections: int
) -> None:
    if boxes.shape[1:] != (4,) or scores.ndim not in (1, 2) or len(scores) != len(boxes):
        raise ValueError(
            f"expected `boxes` [N, 4] and `scores` [N] or [N, classes], got {boxes.shape} and {scores.shape}"
        )
    if labels is not None and (scores.ndim != 1 or labels.shape != scores.shape):
        raise ValueError(f"`labels` [N] requires `scores` [N], got {labels.shape} and {scores.shape}")
    if overlap_metric not in ("iou", "diou"):
        raise ValueError(f"`measure` must be 'iou' or 'diou', got {overlap_metric!r}")
    if max_detections < 1:
        raise ValueError(f"`max_detections` must be at least 1, got {max_detections}")
