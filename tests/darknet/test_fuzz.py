"""Randomly mutated files load or raise `UserError`, with no other exception and no large allocation."""

import contextlib
import random
import tracemalloc

import pytest

from tests.darknet.samples import ANCHORED, GRID, SMALL, write_darknet_files
from yolojax import zoo
from yolojax.darknet import format_cfg, parse_cfg
from yolojax.errors import UserError
from yolojax.storage.model_loading import open_model, open_pretrained

FUZZ_VALUES = [
    "",
    "0",
    "-1",
    "1",
    "2",
    "3",
    "7",
    "255",
    "99999",
    "1e30",
    "9" * 5000,
    "nan",
    ".",
    ",",
    "1,,2",
    "x",
    "٣",
]
CLASSIFIER = SMALL[: SMALL.index("[yolo]")] + "[avgpool]\n[softmax]\n[cost]\n"
FUZZ_LINES = sorted(
    {*ANCHORED.split(), *GRID.split(), *CLASSIFIER.split(), "[", "]", "=", "\0", "[]", "stride_x=2"}
)


def mutate_text(text, rng):
    lines = text.split("\n")
    for _ in range(rng.randint(1, 3)):
        line_index = rng.randrange(len(lines))
        mutated_line = f"{lines[line_index].partition('=')[0]}={rng.choice(FUZZ_VALUES)}"
        lines[line_index : line_index + 1] = rng.choice(
            [[""], [mutated_line], [mutated_line], [rng.choice(FUZZ_LINES), lines[line_index]]]
        )
    return "\n".join(lines[: rng.randint(1, 8 * len(lines))])


def mutate_bytes(data, rng):
    data = bytearray(data)
    for _ in range(rng.randint(0, 3)):
        data[rng.randrange(rng.choice([20, len(data)]))] = rng.randrange(256)
    return rng.choice([data, data[: rng.randrange(len(data))], data + rng.randbytes(4 * rng.randint(1, 99))])


@pytest.mark.parametrize("text", [ANCHORED, GRID, CLASSIFIER], ids=["anchored", "grid", "classifier"])
def test_mutated_cfg_is_rejected_or_round_trips(text):
    rng, parsed_count = random.Random(0), 0
    for _ in range(1000):
        try:
            graph = parse_cfg(mutate_text(text, rng), "fuzz.cfg")
        except UserError as error:
            message = str(error)
            assert message.startswith("fuzz.cfg")
            assert len(message) < 400
        else:
            parsed_count += 1
            assert parse_cfg(format_cfg(graph)) == graph
    assert 100 < parsed_count < 900  # both the accepted and the rejected case are covered


@pytest.mark.parametrize("text", [ANCHORED, GRID, CLASSIFIER], ids=["anchored", "grid", "classifier"])
def test_loading_mutated_files_has_bounded_memory(tmp_path, text):
    weights, rng = write_darknet_files(tmp_path, text), random.Random(0)
    data, fallback = weights.read_bytes(), zoo.yolov4_tiny(width=2)
    tracemalloc.start()
    try:
        for _ in range(100):
            weights.write_bytes(mutate_bytes(data, rng))
            cfg = rng.choice(
                [text.encode(), mutate_text(text, rng).encode(), mutate_bytes(text.encode(), rng)]
            )
            weights.with_suffix(".cfg").write_bytes(cfg)
            with contextlib.suppress(UserError):
                open_model(weights)
            with contextlib.suppress(UserError):
                open_pretrained(weights, fallback)
        assert tracemalloc.get_traced_memory()[1] < 10 << 20
    finally:
        tracemalloc.stop()
