"""StableHLO export, serialised by `jax.export`."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import jax
import numpy as np

from yolojax.export.metadata import build_metadata
from yolojax.export.verification import generate_probe_images, verify_outputs
from yolojax.inference.forward import predict_candidates
from yolojax.models.batch_norm_folding import fold_batch_norm
from yolojax.models.model import Model
from yolojax.runtime.atomic_write import stage_files
from yolojax.structs import Array

PLATFORMS = ("cpu", "cuda", "rocm", "tpu")


def export_stablehlo(model: Model, path: Path, *, force: bool = False) -> list[Path]:
    """Write a function from images [batch, H, W, C] to boxes and scores, and its metadata as JSON."""
    paths = [path, Path(f"{path}.json")]
    with stage_files(paths, force=force) as (program_path, metadata_path):
        program_path.write_bytes(_export_program(model).serialize())
        images = generate_probe_images(model.graph)
        outputs = jax.export.deserialize(bytearray(program_path.read_bytes())).call(images)
        verify_outputs(model, images, *jax.device_get(outputs))
        text = json.dumps(build_metadata(model, "NHWC"), ensure_ascii=False, indent=2)
        metadata_path.write_text(f"{text}\n", encoding="utf-8")
    return paths


def _export_program(model: Model) -> jax.export.Exported:
    graph, variables = fold_batch_norm(model.graph, model.variables)

    def predict_image(image: Array) -> tuple[Array, Array]:
        # The reference kernels lower to standard operations, which every platform supports.
        boxes, scores = predict_candidates(graph, variables, image[None], fast=False)
        return boxes[0], scores[0]

    shape = jax.export.symbolic_shape(f"batch, {graph.height}, {graph.width}, {graph.channels}")
    # At their default matmul precision, accelerators exceed the verification tolerance.
    with jax.default_matmul_precision("highest"), _omit_source_locations():
        export = jax.export.export(jax.jit(jax.vmap(predict_image)), platforms=PLATFORMS)
        return export(jax.ShapeDtypeStruct(shape, np.float32))


@contextmanager
def _omit_source_locations() -> Iterator[None]:
    """Keep Python tracebacks out of the program, so that it depends on neither the caller nor local paths."""
    option = "jax_traceback_in_locations_limit"  # JAX has no public context manager for this option
    previous_limit = getattr(jax.config, option)
    jax.config.update(option, 0)
    try:
        yield
    finally:
        jax.config.update(option, previous_limit)
