"""Detection from a decoded image to boxes, compared with ONNX Runtime and PyTorch on the same network."""

import argparse
import tempfile
from collections.abc import Callable, Iterator
from itertools import batched, cycle
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np

from benchmarks.timing import Row, create_repeated_call, run_interleaved_benchmarks
from yolojax import zoo
from yolojax.darknet import read_cfg
from yolojax.graph import Graph, with_image_size
from yolojax.images import IMAGE_SUFFIXES, read_image
from yolojax.models.model import Model
from yolojax.runtime.threads import CPU_COUNT
from yolojax.storage.model_loading import open_model
from yolojax.structs import Variables

NOISE = np.random.default_rng(0).integers(0, 255, (480, 640, 3), np.uint8)
IMAGE_COUNT = 16
SCORE, NMS_THRESHOLD = 0.25, 0.45
SMALL_BATCH_SIZE = 4  # the `batch_size` that the manual suggests for light networks


class Workload(NamedTuple):
    model: Model
    onnx: Path
    images: list[np.ndarray]
    image_count: int

    def iterate_batches(self) -> Iterator[tuple[np.ndarray, ...]]:
        return batched(cycle(self.images), self.image_count, strict=True)


def generate_rows(args: argparse.Namespace) -> Iterator[Row]:
    from yolojax.export.onnx.model import build_onnx_model

    graphs = {"YOLOX-Tiny": zoo.yolox_tiny(), "v4-tiny": zoo.yolov4_tiny(), "v4": zoo.yolov4(size=416)}
    graphs |= {cfg.stem: read_cfg(cfg) for cfg in args.cfg}
    weights = {cfg.stem: file for cfg in args.cfg if (file := cfg.with_suffix(".weights")).exists()}
    images = _read_images(args.image_directory) if args.image_directory else [NOISE]
    batches = [args.batch_size] if args.batch_size else [1, 16]
    for name, graph in graphs.items():
        if args.networks and name not in args.networks:
            continue
        graph = with_image_size(graph, args.size) if args.size else graph
        variables = open_model(weights[name]).variables if name in weights else create_random_variables(graph)
        model = Model(graph, variables, tuple(map(str, range(graph.classes))))
        with tempfile.TemporaryDirectory() as directory:
            onnx = Path(directory, "model.onnx")
            onnx.write_bytes(build_onnx_model(model).SerializeToString())
            builders = {
                "yolojax": build_yolojax,
                "ONNX Runtime": build_onnx_runtime,
                "PyTorch": build_pytorch,
            }
            for image_count in batches:
                workload = Workload(model, onnx, images, image_count)
                calls = {key: create_repeated_call(build, workload) for key, build in builders.items()}
                if image_count > SMALL_BATCH_SIZE:
                    calls["batched"] = create_repeated_call(build_yolojax, workload, SMALL_BATCH_SIZE)
                timings = run_interleaved_benchmarks(calls)
                title = f"Detection, {name}, {graph.width} × {graph.height}, batch {image_count}"
                yolojax_timing, batched_timing = timings.pop("yolojax"), timings.pop("batched", None)
                yield Row(title, yolojax_timing, timings)
                if batched_timing:
                    yield Row(f"{title}, with batch_size={SMALL_BATCH_SIZE}", batched_timing, timings)


def _read_images(directory: Path) -> list[np.ndarray]:
    paths = sorted(path for path in directory.iterdir() if path.suffix.lower() in IMAGE_SUFFIXES)
    if not paths:
        raise SystemExit(f"{directory}: there are no images directly in this directory.")
    return list(map(read_image, paths[:IMAGE_COUNT]))


def create_random_variables(graph: Graph) -> Variables:
    """Return weights that detect almost nothing, so NMS has little work."""
    from yolojax.training.initialization import initialize_variables

    variables = initialize_variables(graph, seed=0)
    for stats in variables["batch_stats"].values():
        stats["var"] *= 1.5  # otherwise residual sums would grow without bound
    return variables


def build_yolojax(workload: Workload, batch_size: int | None = None, precision: str = "float32") -> Callable:
    from yolojax.inference.detector import Detector
    from yolojax.runtime.process import configure_process

    configure_process()
    detector = Detector(
        workload.model, score=SCORE, nms_threshold=NMS_THRESHOLD, batch_size=batch_size, precision=precision
    )
    inputs = workload.iterate_batches() if workload.image_count > 1 else cycle(workload.images)
    return lambda: detector(next(inputs))


def build_onnx_runtime(workload: Workload) -> Callable:
    import onnxruntime

    session = onnxruntime.InferenceSession(workload.onnx)
    return _build_detection(workload, lambda blob: session.run(None, {"images": blob}))


def build_openvino(workload: Workload) -> Callable:
    import openvino

    core, graph = openvino.Core(), workload.model.graph
    model = core.read_model(workload.onnx)
    model.reshape([workload.image_count, graph.channels, graph.height, graph.width])
    compiled = core.compile_model(
        model, "CPU", {"INFERENCE_NUM_THREADS": CPU_COUNT, "ENABLE_HYPER_THREADING": True}
    )
    return _build_detection(workload, lambda blob: compiled(blob, share_outputs=True).to_tuple())


def _build_detection(workload: Workload, run_network: Callable) -> Callable:
    graph, batches = workload.model.graph, workload.iterate_batches()

    def detect() -> None:
        blob = cv2.dnn.blobFromImages(next(batches), 1 / 255, (graph.width, graph.height))
        for boxes, scores in zip(*run_network(blob), strict=True):
            indices, labels = np.divmod(np.flatnonzero(scores > SCORE), scores.shape[1])
            xywh_boxes = np.hstack([boxes[indices, :2], boxes[indices, 2:] - boxes[indices, :2]])
            cv2.dnn.NMSBoxesBatched(xywh_boxes, scores[indices, labels], labels, SCORE, NMS_THRESHOLD)

    return detect


def build_pytorch(workload: Workload, precision: str = "float32", *, is_captured: bool = False) -> Callable:
    """Omit decoding and NMS, which biases the ratio in its favour."""
    import torch
    from msgspec.structs import replace

    from benchmarks.torch_network import TorchNetwork, capture_cuda_graph

    graph, batches = workload.model.graph, workload.iterate_batches()
    folded = (
        replace(layer, batch_norm=False) if hasattr(layer, "batch_norm") else layer for layer in graph.layers
    )
    device = "cuda" if torch.cuda.is_available() else "cpu"
    torch.backends.cudnn.benchmark, dtype = True, getattr(torch, precision)
    network = (
        TorchNetwork(replace(graph, layers=tuple(folded))).eval().to(device, dtype).requires_grad_(False)
    )
    inputs = torch.zeros(workload.image_count, graph.height, graph.width, 3, dtype=torch.uint8, device=device)
    outputs = []

    def run_network() -> None:
        outputs[:] = network(inputs.permute(0, 3, 1, 2).to(dtype) / 255)

    forward = capture_cuda_graph(run_network) if is_captured else run_network

    @torch.inference_mode()
    def detect() -> None:
        pixels = np.stack([cv2.resize(image, (graph.width, graph.height)) for image in next(batches)])
        inputs.copy_(torch.from_numpy(pixels))
        forward()
        min(outputs, key=torch.numel).cpu()

    return detect
