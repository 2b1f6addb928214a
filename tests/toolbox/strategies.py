"""Hypothesis strategies for boxes."""

import numpy as np
from hypothesis import strategies as st

seeds = st.integers(0, 2**32 - 1)


def _build_box_strategy(origins, sizes):
    return st.builds(lambda x, y, w, h: np.array([x, y, x + w, y + h], float), origins, origins, sizes, sizes)


# Multiples of 1/16 stay exact under translation and power-of-two scaling, and often have coincident edges.
valid_boxes = _build_box_strategy(st.integers(-64, 64), st.integers(1, 128)).map(lambda box: box / 16)
degenerate_boxes = _build_box_strategy(
    st.sampled_from([0, 1, 600]), st.sampled_from([0, 1e-30, 1e-12, 1e-9, 1e-4, 1, -1])
)
