"""Detection with an exported file: its own runtime computes the candidates, and our NMS selects them."""

from collections.abc import Sequence
from dataclasses import dataclass

import jax
import numpy as np

from yolojax.errors import UserError
from yolojax.graph import Graph, scale_pixels
from yolojax.inference.forward import apply_nms
from yolojax.models.model import ExportedProgram
from yolojax.structs import Array, Detections

_apply_nms = jax.jit(apply_nms, static_argnums=(0, 1))


@jax.tree_util.register_static
@dataclass(frozen=True, eq=False)
class ExportedNetwork:
    """Has the methods of `InferenceNetwork`."""

    graph: Graph
    program: ExportedProgram

    def detect(
        self, pixels: np.ndarray, image_count: int, thresholds: np.ndarray, capacities: Sequence[int]
    ) -> list[Detections]:
        results = []
        for row in zip(thresholds, *self.program.run(scale_pixels(pixels[:image_count])), strict=False):
            for capacity in capacities:
                detections = Detections(*map(np.asarray, _apply_nms(self.graph, capacity, *row)))
                if not detections.valid[-1]:
                    break
            results.append(detections)
        return results

    def compute_head_inputs(self, pixels: Array) -> tuple[Array, ...]:
        raise UserError("an exported file outputs decoded boxes, so `raw` needs the model that it is from")
