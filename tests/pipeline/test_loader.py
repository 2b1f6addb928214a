"""The loader, whose stream of batches depends only on the seed."""

import dataclasses
import itertools
from unittest import mock

import cv2
import jax
import numpy as np
import pytest
from msgspec.structs import replace
from PIL import Image

from yolojax.config import Augment
from yolojax.graph import Graph
from yolojax.pipeline.image_cache import DecodedImageCache
from yolojax.pipeline.loader import Loader, compute_box_capacity
from yolojax.pipeline.preview import render_sample_grid
from yolojax.pipeline.resize import preprocess_image
from yolojax.structs import CROWD_LABEL, Record

GRAPH = Graph((), 64, 48)
NO_GEOMETRIC_AUGMENT = Augment(mosaic=0.0, zoom=1.0, jitter=0.0, flip=0.0)


def create_record(path, width, height, boxes, label=0):
    boxes, false_mask = np.reshape(boxes, (-1, 4)).astype(np.float32), np.zeros(len(boxes), bool)
    return Record(path, width, height, boxes, np.full(len(boxes), label, np.int32), false_mask, false_mask)


@pytest.fixture(scope="module")
def records(tmp_path_factory):
    directory, rng = tmp_path_factory.mktemp("noise"), np.random.default_rng(0)
    for index in range(6):
        cv2.imwrite(str(directory / f"{index}.jpg"), rng.integers(0, 255, (200, 300, 3), np.uint8))
    return [
        create_record(directory / f"{index}.jpg", 300, 200, [[50, 50, 200, 150]], index) for index in range(6)
    ]


def create_loader(
    records, augment=NO_GEOMETRIC_AUGMENT, local_rows=range(4), cache_bytes=1 << 20, graph=GRAPH
):
    image_cache = DecodedImageCache(records, graph, cache_bytes)
    return Loader(
        image_cache, augment, [(64, 48)], 4, 0, local_rows, compute_box_capacity(image_cache.records, augment)
    )


def test_batches_are_independent_of_threads_cache_and_first_step(records):
    with create_loader(records, Augment()).open_batch_stream(0, thread_count=3) as stream:
        expected = list(itertools.islice(stream, 5))
    with create_loader(records, Augment(), cache_bytes=0).open_batch_stream(3, thread_count=1) as stream:
        jax.tree.map(np.testing.assert_array_equal, list(itertools.islice(stream, 2)), expected[3:])


def test_mosaics_decode_each_image_once_with_zero_cache_bytes(records):
    read_bytes_mock = mock.Mock(return_value=records[0].path.read_bytes())
    repeated_records = [dataclasses.replace(records[0], read_bytes=read_bytes_mock)] * 400
    mosaic_loader = create_loader(repeated_records, Augment(mosaic=1.0), cache_bytes=0)
    read_counts = [mosaic_loader.load_batch(step) and read_bytes_mock.call_count for step in range(100)]
    assert (np.diff(read_counts)[25:] == mosaic_loader.batch_size).all()


def test_local_rows_match_global_batch(records):
    global_batch = create_loader(records, Augment()).load_batch(7)
    local_batch = create_loader(records, Augment(), local_rows=[3, 1]).load_batch(7)
    jax.tree.map(
        lambda local_array, global_array: np.testing.assert_array_equal(local_array, global_array[[3, 1]]),
        local_batch,
        global_batch,
    )


def test_each_epoch_is_a_new_permutation(records):
    labels_by_epoch = np.concatenate(
        [create_loader(records).load_batch(step).ground_truth.labels[:, 0] for step in range(6)]
    ).reshape(4, 6)
    assert (np.sort(labels_by_epoch) == np.arange(6)).all()
    assert len(np.unique(labels_by_epoch, axis=0)) > 1


def test_box_capacity_scales_with_dataset_box_count(records):
    corners = np.array(list(itertools.product(range(0, 300, 15), range(0, 200, 10))))
    dense_records = [create_record(records[0].path, 300, 200, np.hstack([corners, corners + 8]))]
    assert (create_loader(dense_records).load_batch(0).ground_truth.valid.sum(1) == 400).all()
    assert create_loader(dense_records, Augment(zoom=3.0)).load_batch(0).ground_truth.valid.sum(1).max() > 400


def test_background_images_have_no_valid_boxes(records):
    background_record = create_record(records[0].path, 300, 200, [])
    assert not create_loader([background_record], Augment()).load_batch(0).ground_truth.valid.any()


def test_exif_orientation_and_grayscale_conversion_are_applied(tmp_path):
    upright, exif = np.zeros((200, 100, 3), np.uint8), Image.Exif()
    upright[:100, :50], exif[0x0112] = 255, 6
    Image.fromarray(np.rot90(upright)).save(tmp_path / "rotated.jpg", exif=exif)
    rotated_records = [create_record(tmp_path / "rotated.jpg", 100, 200, [[0, 0, 50, 100]])]
    images, ground_truth = create_loader(rotated_records, graph=Graph((), 64, 48, channels=1)).load_batch(0)
    assert images.shape == (4, 48, 64, 1)
    assert ground_truth.boxes[0, 0].tolist() == [0, 0, 32, 24]
    assert images[:, :22, :30].min() > 150 > 30 > images[:, 26:].max()


@pytest.mark.parametrize("pad_value", [0, 114])
def test_training_and_inference_pad_with_graph_pad_value(records, pad_value):
    graph = Graph((), 64, 48, letterbox=True, pad_value=pad_value)
    no_augment = replace(NO_GEOMETRIC_AUGMENT, hue=0.0, saturation=1.0, exposure=1.0)
    samples = create_loader(records, no_augment, graph=graph).load_batch(0).images
    inference_input, _ = preprocess_image(cv2.imread(str(records[0].path)), graph)
    for image in (*samples, inference_input):
        assert (image == pad_value).all((1, 2)).sum() == 48 - 42  # 300 × 200 is resized to 64 × 42


def test_crowd_regions_are_kept_however_little_is_visible(records):
    objects = [create_record(record.path, 300, 200, [[0, 0, 300, 200]]) for record in records]
    crowds = [dataclasses.replace(record, crowd=np.ones(1, bool)) for record in objects]
    object_rows, crowd_rows = (
        create_loader(rows, Augment()).load_batch(0).ground_truth for rows in (objects, crowds)
    )
    assert crowd_rows.valid.all()
    assert not object_rows.valid.all()
    assert (crowd_rows.labels == CROWD_LABEL).all()


def test_sample_grid_has_expected_shape(records):
    assert render_sample_grid(records, list("abcdef")).shape == (2 * 420, 4 * 420, 3)
