import io

import numpy as np
import pytest
from PIL import Image, ImageEnhance

from tests.data.samples import YOLO_ROW, write_files
from yolojax import check_dataset
from yolojax.data import for_training, open_dataset
from yolojax.data.near_duplicates import find_similar_pairs
from yolojax.data.validation.leaks import NEAR_DUPLICATE

TRANSFORMS = [
    lambda image: image,
    lambda image: image.transpose(Image.Transpose.FLIP_LEFT_RIGHT),
    lambda image: image.transpose(Image.Transpose.ROTATE_90),
    lambda image: image.resize((50, 70)),
    lambda image: ImageEnhance.Brightness(image).enhance(0.6),
    lambda image: image.convert("L"),
]


def create_scene(seed):
    pixels = np.random.default_rng(seed).integers(0, 256, (6, 6, 3), np.uint8)
    return Image.fromarray(pixels).resize((96, 96), Image.Resampling.BICUBIC)


def write_images(root, images, rows=None):
    files = {}
    for name, image in images.items():
        image.save(buffer := io.BytesIO(), "JPEG")
        files |= {f"{name}.jpg": buffer.getvalue(), f"{name}.txt": (rows or {}).get(name, YOLO_ROW)}
    return write_files(root, files)


def get_source_ids(records):
    return {record.path.name.partition("_")[0] for record in records}


def test_holdout_keeps_transformed_copies_on_one_side(tmp_path):
    images = {
        f"{seed}_{index}": transform(create_scene(seed))
        for seed in range(20)
        for index, transform in enumerate(TRANSFORMS)
    }
    dataset = for_training(open_dataset(write_images(tmp_path, images)), hold_out=0.25)
    assert len(dataset["val"]) == 30
    assert not get_source_ids(dataset["train"]) & get_source_ids(dataset["val"])


@pytest.mark.parametrize("large_source", "abcd")
def test_holdout_stays_near_its_fraction_despite_a_large_group(tmp_path, large_source):
    names = [f"{large_source if seed < 40 else seed}_jpg.rf.{seed}" for seed in range(50)]
    root = write_images(tmp_path, {name: create_scene(seed) for seed, name in enumerate(names)})
    val = for_training(open_dataset(root), hold_out=0.1)["val"]
    assert len(val) == 5
    assert large_source not in get_source_ids(val)


def test_holdout_leaves_every_class_in_train(tmp_path):
    rows = {str(seed): f"{seed} 0.5 0.5 0.5 0.5" for seed in range(12)}
    root = write_images(tmp_path, {str(seed): create_scene(seed) for seed in range(20)}, rows)
    dataset = for_training(open_dataset(root), hold_out=0.4)
    assert len(dataset["val"]) == 8
    assert {label for record in dataset["train"] for label in record.labels} == set(range(12))


def test_frames_of_one_scene_still_get_a_holdout_with_a_warning(tmp_path, caplog):
    images = {str(seed): Image.blend(create_scene(99), create_scene(seed), 0.1) for seed in range(20)}
    assert len(for_training(open_dataset(write_images(tmp_path, images)), hold_out=0.2)["val"]) in range(3, 7)
    assert "too similar for a holdout" in caplog.text


def test_only_copies_across_splits_are_reported(tmp_path):
    images = {f"train/{seed}": create_scene(seed) for seed in range(30)}
    images |= {f"val/copy{seed}": transform(create_scene(seed)) for seed, transform in enumerate(TRANSFORMS)}
    images |= {f"val/{seed}": create_scene(seed) for seed in range(30, 60)}
    images |= {"train/black": Image.new("RGB", (96, 96)), "val/white": Image.new("RGB", (96, 96), "white")}
    problems = check_dataset(write_images(tmp_path, images)).problems
    assert [problem.file.stem for problem in problems] == [f"copy{seed}" for seed in range(6)]
    assert [problem.kind == NEAR_DUPLICATE for problem in problems] == [False, *[True] * 5]


def test_every_val_and_test_image_of_the_mushrooms_is_reported(shared):
    problems = check_dataset(shared / "data/mushrooms_yolo").problems
    assert sum(problem.kind == NEAR_DUPLICATE for problem in problems) == 10


def test_search_finds_noisy_copies_among_many_images():
    rng = np.random.default_rng(0)
    originals = rng.integers(20, 236, (10_000, 16, 16))
    copies = originals[:500, ::-1] + rng.integers(-20, 21, (500, 16, 16))
    pairs = find_similar_pairs(
        [item.tobytes() for item in np.concatenate([originals, copies]).astype(np.uint8)]
    )
    actual = {tuple(sorted(pair)) for pair in zip(pairs.first.tolist(), pairs.second.tolist(), strict=True)}
    assert actual == {(index, 10_000 + index) for index in range(500)}
