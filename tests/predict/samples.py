"""Generated images and videos, and a model whose detections are known."""

from contextlib import closing
from pathlib import Path

import av
import numpy as np

from yolojax.graph import Graph
from yolojax.layers import Conv, Yolo
from yolojax.media.video_writer import VideoWriter
from yolojax.models.model import Model
from yolojax.visualization.draw import save_image

# A detection in each 8 × 8 cell, 10 pixels wide, whose score increases with the cell's brightness.
CELLS = Graph((Conv(6, 8, stride=8), Yolo(1, ((10, 10),), (0,))), 160, 160)


def build_cell_model():
    kernel = np.zeros((8, 8, 3, 6), np.float32)
    kernel[..., 4] = 10 / kernel[..., 4].size
    params = {"layer000": {"kernel": kernel, "bias": np.float32([0, 0, 0, 0, -5, 9])}}
    return Model(CELLS, {"params": params, "batch_stats": {}}, ("light",))


def generate_noise_image(seed, width=80, height=60):
    return np.random.default_rng(seed).integers(0, 256, (height, width, 3), np.uint8)


def write_images(*names):
    for seed, name in enumerate(names):
        save_image(name, generate_noise_image(seed, 80 + 7 * seed, 60 + 5 * seed))


def write_frames(path, images, timestamps):
    with closing(VideoWriter(Path(path), images[0])) as writer:
        for image, timestamp in zip(images, timestamps, strict=True):
            writer.write(image, timestamp)


def write_video(path, frame_count, width=80, height=60, frame_rate=12.5):
    images = [np.broadcast_to(np.uint8(index % 256), (height, width, 3)) for index in range(frame_count)]
    write_frames(path, images, np.arange(frame_count) / frame_rate)


def read_video(path):
    """Return the images and the timestamps, as PyAV alone reads them."""
    with av.open(Path(path)) as container:
        frames = list(container.decode(video=0))
    return [frame.to_ndarray(format="rgb24") for frame in frames], [frame.time for frame in frames]


def list_files(directory):
    return sorted(str(path.relative_to(directory)) for path in Path(directory).rglob("*") if path.is_file())
