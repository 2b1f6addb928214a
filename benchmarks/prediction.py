"""Time per image for each kind of input, from Python and the command, and the cost of video and tracking.

python -m benchmarks.prediction MODEL IMAGE
"""

import argparse
import io
import statistics
import tempfile
import time
from collections import deque
from collections.abc import Callable, Iterable
from contextlib import closing, redirect_stderr, redirect_stdout
from pathlib import Path

import av
import cv2
import jax.numpy as jnp
import numpy as np
from PIL import Image

import yolojax
from yolojax.images import read_image
from yolojax.inference.detector import Detector
from yolojax.predict.job import create_prediction_job, run_prediction_job
from yolojax.runtime.process import configure_process
from yolojax.visualization.draw import save_image

IMAGE_COUNT, FRAME_COUNT, ROUND_COUNT = 8, 60, 3


def write_panning_video(path: Path, image: np.ndarray, size: tuple[int, int]) -> None:
    """Encode as a camera would, with B-frames and CABAC, which are slow to decode."""
    width, height = size
    enlarged, rng = cv2.resize(image, (width + 2 * FRAME_COUNT, height)), np.random.default_rng(0)
    with av.open(path, "w") as container:
        stream = container.add_stream("libx264", 30, {"preset": "veryfast"}, width=width, height=height)
        for index in range(FRAME_COUNT):
            noisy = cv2.add(
                enlarged[:, 2 * index :][:, :width], rng.integers(0, 6, (height, width, 3), np.uint8)
            )
            container.mux(stream.encode(av.VideoFrame.from_ndarray(noisy)))
        container.mux(stream.encode())


def run_job(detector: Detector, source: Path, *, save: bool = True, track: bool = False) -> None:
    """Run what the command does after it has loaded the model."""
    directory = source.parent / "out" if save else None
    job = create_prediction_job([source], output_directory=directory, force=True, save_by_default=False)
    with closing(run_prediction_job(job, detector, track=track)) as records:
        consume(records)


def consume(items: Iterable[object]) -> None:
    deque(items, maxlen=0)


def print_times(title: str, count: int, workloads: dict[str, Callable[[], object]]) -> None:
    """Interleave `workloads`, and print each one's median time for one of its `count` images."""
    durations: dict[str, list[float]] = {name: [] for name in workloads}
    for _ in range(ROUND_COUNT):
        for name, workload in workloads.items():
            start_time = time.perf_counter()
            with redirect_stdout(io.StringIO()), redirect_stderr(io.StringIO()):
                workload()
            durations[name].append(time.perf_counter() - start_time)
    cells = (f"{name} {1000 * statistics.median(values) / count:.1f}" for name, values in durations.items())
    print(f"{title}, ms: {'; '.join(cells)}", flush=True)


def time_images(detector: Detector, image: np.ndarray, directory: Path) -> None:
    paths = [directory / f"images/{index}.jpg" for index in range(IMAGE_COUNT)]
    for path in paths:
        save_image(path, image)
    inputs = {"NumPy": image, "JAX": jnp.asarray(image), "PIL": Image.fromarray(image)}
    inputs |= {"bytes": paths[0].read_bytes(), "path": paths[0]}
    workloads = {name: lambda x=x: consume(detector(x) for _ in paths) for name, x in inputs.items()}
    workloads["directory"] = lambda: detector(directory / "images")
    workloads["command, --json"] = lambda: run_job(detector, directory / "images", save=False)
    workloads["command, drawn"] = lambda: run_job(detector, directory / "images")
    print_times(f"Images of {image.shape[1]} × {image.shape[0]}", IMAGE_COUNT, workloads)


def time_video(detector: Detector, image: np.ndarray, size: tuple[int, int], directory: Path) -> None:
    write_panning_video(path := directory / "video.mp4", image, size)
    frames = [next(detector.stream(path)).image] * FRAME_COUNT
    workloads = {
        "decoded frames, one at a time": lambda: consume(map(detector, frames)),
        "decoded frames, streamed": lambda: consume(detector.stream(frames)),
        "stream": lambda: consume(detector.stream(path)),
        "stream, tracked": lambda: consume(detector.stream(path, track=True)),
        "command, drawn": lambda: run_job(detector, path),
    }
    print_times(f"Video of {size[0]} × {size[1]}", FRAME_COUNT, workloads)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    parser.add_argument("image", type=Path)
    parser.add_argument("--only", choices=("images", "video"))
    args = parser.parse_args()
    configure_process()
    detector, image = yolojax.load(args.model), read_image(args.image)
    detector(image)
    with tempfile.TemporaryDirectory() as directory:
        for size in [(640, 480), (4000, 3000)] * (args.only != "video"):
            time_images(detector, cv2.resize(image, size), Path(directory))
        for size in [(640, 360), (1920, 1080)] * (args.only != "images"):
            time_video(detector, image, size, Path(directory))


if __name__ == "__main__":
    main()
