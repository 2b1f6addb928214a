"""Tiles cover the image, and merging restores the objects that seams cut."""

import dataclasses
import tracemalloc

import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from msgspec.structs import replace

import yolojax
from tests.predict.samples import CELLS, build_cell_model
from yolojax import zoo
from yolojax.boxes import area
from yolojax.config import Train
from yolojax.inference.results import Result
from yolojax.inference.tiling import compute_tiles, merge_tiles
from yolojax.pipeline.image_cache import DecodedImageCache
from yolojax.structs import Record
from yolojax.training.input_fitting import fit_graph_to_data
from yolojax.visualization.draw import save_image

SIDES = st.integers(1, 900)


@given(st.tuples(SIDES, SIDES), st.integers(32, 500), st.sampled_from([(416, 416), (480, 352)]))
def test_tiles_cover_the_image(image_size, tile_size, input_size):
    entire_image, *tiles = compute_tiles(image_size, tile_size, input_size).tolist()
    is_covered = np.zeros(image_size, bool)
    for x0, y0, x1, y1 in tiles or [entire_image]:
        assert 0 <= x0 < x1 <= min(image_size[0], x0 + tile_size)
        assert 0 <= y0 < y1 <= min(image_size[1], y0 + tile_size)
        is_covered[x0:x1, y0:y1] = True
    assert is_covered.all()


@given(st.integers(0, 1000))
def test_cut_objects_are_merged_into_their_boxes(seed):
    """Each tile detects the visible part of each object, and the entire image detects nothing."""
    rng, tiles = np.random.default_rng(seed), compute_tiles((1000, 1000), 200, (64, 64))
    corners = 330 * np.indices((3, 3)).reshape(2, -1).T + rng.uniform(10, 60, (9, 2))
    expected = np.hstack([corners, corners + rng.uniform(12, 260, (9, 2))])
    results = []
    for index, tile in enumerate(tiles):
        boxes = expected.clip(tile[[0, 1, 0, 1]], tile[[2, 3, 2, 3]]) - tile[[0, 1, 0, 1]]
        boxes = boxes[(area(boxes) > 0) & (index > 0)]
        results.append(Result(boxes, rng.uniform(0.5, 1, len(boxes)), np.zeros(len(boxes), int), ("a",)))
    boxes = merge_tiles(tiles, results, 0.45).boxes
    assert len(boxes) == len(expected)
    assert abs(boxes[:, None] - expected).max(-1).min(0).max() < 2.01


def generate_dots(side):
    """Return an image with a bright cell every 128 pixels, which all tiles' grids are aligned with."""
    image = np.zeros((side, side, 3), np.uint8)
    image[np.ix_(*[np.arange(side) % 128 // 8 == 8] * 2)] = 255
    return image


def test_tiles_find_small_objects_in_memory_that_does_not_grow_with_them():
    detector = yolojax.load(build_cell_model())
    image = generate_dots(160 + 128 * 14)
    assert len(detector(image)) == 0
    assert len(detector(generate_dots(288), tile_size=160)) == 4
    tracemalloc.start()
    result = detector(image, tile_size=160)
    peak_bytes = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert len(result) == 15**2
    assert peak_bytes < 15**2 * 160 * 160 * 3 / 5


def test_commands_suggest_and_use_tiles(run_predict, cell_weights_path, tmp_path):
    save_image("in/a.png", generate_dots(160 + 128 * 4))
    assert "add --tile-size 160" in run_predict("in", model=cell_weights_path)[2]
    arguments = "in", "--tile-size", "160", "--save", "dataset", "--out", "labelled"
    _, [record], stderr = run_predict(*arguments, model=cell_weights_path)
    assert (len(record["detections"]), "--tile-size" in stderr) == (25, False)
    tiled_model = dataclasses.replace(build_cell_model(), graph=replace(CELLS, tile_size=160))
    assert yolojax.evaluate_model(tiled_model, "labelled").coco_ap50 == 1
    assert yolojax.evaluate_model(cell_weights_path, "labelled", tile_size=160).coco_ap50 == 1
    assert yolojax.evaluate_model(tiled_model, "labelled", tile_size=0).coco_ap50 == 0


def test_small_objects_in_large_images_give_a_tiled_model_at_the_training_scale(tmp_path):
    save_image(tmp_path / "a.png", np.zeros((1280, 1280, 3), np.uint8))
    flags = np.zeros(1, bool)
    record = Record(
        tmp_path / "a.png", 1280, 1280, np.float32([[0, 0, 48, 48]]), np.zeros(1, int), flags, flags
    )
    graph, crop_size = fit_graph_to_data(zoo.yolov4_tiny(size=160), Train(), [record], is_pretrained=False)
    assert (graph.width, crop_size, graph.tile_size) == (160, (160, 160), 320)  # objects span 1.5 cells of 16
    image = DecodedImageCache([record], graph, 0, crop_size)[0]
    assert (image.pixels.shape, image.relative_size) == ((640, 640, 3), (4, 4))
