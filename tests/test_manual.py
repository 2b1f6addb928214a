"""The manual's commands and examples run, and its settings and links exist."""

import json
import os
import re
import shlex
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest

import yolojax
from tests.predict.samples import write_frames
from tests.training.runs import SMALL_CONFIG
from yolojax.boxes import area, clip
from yolojax.cli import build_parser, main
from yolojax.config import Config, load_config, override
from yolojax.config.schema import flatten_config
from yolojax.data.synthetic import write_synthetic_dataset
from yolojax.export.darknet import export_darknet
from yolojax.graph import Graph
from yolojax.images import read_image
from yolojax.training import train
from yolojax.visualization.draw import save_image

ROOT = Path(__file__).resolve().parents[1]
PAGES = [*sorted(ROOT.glob("*.md")), *sorted(ROOT.glob("docs/*.md"))]
TRAINING = (ROOT / "docs/training.md").read_text(encoding="utf-8")
DEFAULTS = flatten_config(Config(Graph((), 1, 1)))


@pytest.fixture(scope="module")
def workspace(tmp_path_factory):
    """The files that the manual refers to. A small run directory replaces pretrained models by name."""
    directory = tmp_path_factory.mktemp("workspace")
    data = write_synthetic_dataset(directory / "my_export", {"train": 12, "val": 5, "test": 3})
    model = train(override(load_config(SMALL_CONFIG), {"data": str(data)}), directory / "yolov4-tiny").model
    shutil.copytree(directory / "yolov4-tiny", directory / "yolox-tiny")
    export_darknet(model, directory / "their.weights")
    image = read_image(data / "test/images/0000.jpg")
    for name in ("image.jpg", "images/first.jpg", "images/third.png", "cam/monday/second.png"):
        save_image(directory / name, image)
    write_frames(directory / "clip.mp4", [image], [0])
    return directory


@pytest.mark.parametrize(
    "page",
    [
        "README.md",
        "docs/data.md",
        "docs/training.md",
        "docs/predict.md",
        "docs/darknet.md",
        "docs/python.md",
        "docs/custom.md",
    ],
)
def test_page_commands_and_examples_run(page, workspace, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(workspace, tmp_path / "workspace"))
    text = (ROOT / page).read_text(encoding="utf-8")
    if "--out runs/mine" not in text:
        shutil.copytree("yolov4-tiny", "runs/mine")
    commands = re.findall(r"^yolojax ([^#>\n]+)", re.sub(r"--minutes \d+", "", text), re.MULTILINE)
    examples = re.findall(r"```python\n(.*?)```", text, re.DOTALL)
    assert commands or page in ("docs/python.md", "docs/custom.md")
    assert examples
    for command in map(shlex.split, commands):
        options = ["--score", "0", "--max-detections", "2"] * ("dataset" in command)  # the model is untrained
        assert main(command + options + ["--steps", "2"] * (command[0] == "train")) == 0
    exec(re.sub(r"minutes=\d+", "steps=2", "\n".join(examples)), {"__name__": "example"})


def test_deployment_examples_give_the_boxes_of_yolojax(workspace, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(workspace, tmp_path / "workspace"))
    shutil.copytree("yolov4-tiny", "runs/mine")
    manifest = json.loads(Path("runs/mine/config.json").read_text())
    manifest["graph"] |= {
        "letterbox": True,
        "letterbox_alignment": "top_left",
        "pad_value": 114,
        "nms": "iou",
    }
    Path("runs/mine/config.json").write_text(json.dumps(manifest))
    save_image("image.jpg", read_image("image.jpg")[:120])
    scores = yolojax.load("runs/mine", score=0)("image.jpg").scores
    gap_index = 2 + np.diff(scores[2:12]).argmin()
    score = scores[gap_index : gap_index + 2].mean()  # a briefly trained model scores far below 0.25
    text = (ROOT / "docs/deployment.md").read_text(encoding="utf-8").replace("score=0.25", f"score={score}")
    for command in re.findall(
        r"^yolojax (.+)", text.replace("--nms --out", f"--nms --score {score} --out"), re.MULTILINE
    ):
        assert main(shlex.split(command)) == 0

    namespace, examples = {}, re.findall(r"```python\n(.*?)```", text, re.DOTALL)
    for example in examples:
        if "openvino" not in example:
            exec(example, namespace)
        elif python := os.environ.get("YOLOJAX_OPENCV4_PYTHON"):
            subprocess.run([python, "-c", f"{examples[1]}{example}np.save('rows.npy', rows)"], check=True)
            namespace["rows"] = np.load("rows.npy")
        if (rows := namespace.pop("rows", None)) is not None:
            expected = yolojax.load(re.search(r'"(\S+\.(onnx|tflite))"', example)[1], score=score)(
                "image.jpg"
            )
            boxes = clip(rows[:, :4], 160, 120)
            boxes = boxes[area(boxes) > 0]  # yolojax drops those in the padding
            differences = abs(boxes[:, None] - expected.boxes).max(-1)
            assert np.median(differences.min(0)) < (3 if "int8" in example else 0.01)
            assert len(boxes) == len(expected) or "int8" in example


@pytest.mark.parametrize("name", ["fine_tune", "custom_model"])
def test_notebook_runs(name, workspace, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(workspace, tmp_path / "workspace"))
    cells = json.loads((ROOT / f"examples/{name}.ipynb").read_text())["cells"]
    code = "\n".join("".join(cell["source"]) for cell in cells if cell["cell_type"] == "code")
    code = re.sub(r"(minutes|steps)=\d+", "steps=2", code).replace("demo:shapes", "my_export")
    *statements, displayed_expression = code.replace("size=160", "size=32").splitlines()
    exec("\n".join(statements), namespace := {"__name__": "notebook"})
    assert eval(displayed_expression, namespace)._repr_png_().startswith(b"\x89PNG")


def test_documented_commands_parse_and_use_known_keys():
    text = "\n".join(page.read_text(encoding="utf-8") for page in PAGES).replace(
        "python train.py -", "yolojax train -"
    )
    commands = re.findall(r"^yolojax ([^#>\n]+)", text, re.MULTILINE) + re.findall(
        r"`yolojax (train --[^`]+)`", text
    )
    assert len(commands) > 15
    for command in commands:
        args = build_parser().parse_args(shlex.split(command))
        assert all(
            setting.partition("=")[0] in DEFAULTS for setting in getattr(args, "overrides", None) or ()
        )


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_resolve(page):
    for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text(encoding="utf-8")):
        path = page.parent / target if target else page
        assert path.exists()
        if anchor:
            headings = re.findall(r"^#+ (.*)", path.read_text(encoding="utf-8"), re.MULTILINE)
            assert anchor in [heading.lower().replace(" ", "-") for heading in headings]


def test_every_setting_is_listed_with_its_default():
    for key, default in DEFAULTS.items():
        if "." in key and not key.startswith(("network.", "loss.")):
            assert f"`{key}`" in TRAINING
            if isinstance(default, int | float | str):
                (documented,) = re.findall(rf"^\| [^|]*`{key}`[^|]*\| ([^|]*) \|", TRAINING, re.MULTILINE)
                assert str(default).lower().removesuffix(".0") in documented.split(", ")


def test_example_config_loads(tmp_path):
    (tmp_path / "custom.py").write_text(re.search(r"```python\n(.*?)```", TRAINING, re.DOTALL)[1])
    assert load_config(tmp_path / "custom.py").network.width == 512
