"""The HTML report, of a run and of `eval`."""

import shutil
from html.parser import HTMLParser

import numpy as np

from yolojax.cli import main
from yolojax.config import override
from yolojax.inference.evaluation import Evaluation
from yolojax.inference.results import Result
from yolojax.metrics import score
from yolojax.report import render_report
from yolojax.structs import Record
from yolojax.training import train
from yolojax.visualization.draw import save_image


class ParsedPage(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.text, self.sources = [], "", []
        self.feed(path.read_text(encoding="utf-8"))

    def handle_starttag(self, tag, attributes):
        self.tags.append(tag)
        self.sources += [
            value for name, value in attributes if name in ("src", "href") or name.startswith("on")
        ]

    def handle_data(self, text):
        self.text += text


def test_report_is_self_contained_and_escapes_class_names(config, dataset_directory, tmp_path):
    names = ["<script>alert(1)</script>", '猫" onload="x', "قطة"]
    data = shutil.copytree(dataset_directory, tmp_path / "data")
    (data / "data.yaml").write_text(f"train: train/images\nval: val/images\nnames: {names}", encoding="utf-8")
    train(override(config, {"data": str(data)}), tmp_path / "run")
    assert (
        main(["eval", str(tmp_path / "run"), "--data", str(data), "--report", str(tmp_path / "eval.html")])
        == 0
    )

    run_page, eval_page = ParsedPage(tmp_path / "run/report.html"), ParsedPage(tmp_path / "eval.html")
    for page in (run_page, eval_page):
        assert all(
            text in page.text for text in (*names, "By class", "Confusion", "The worst images", "Settings")
        )
        assert "script" not in page.tags
        assert page.sources
        assert all(source.startswith("data:image/jpeg") for source in page.sources)
    assert all(
        text in run_page.text
        for text in ("Training loss", "Validation", "A training batch", "optimizer.rate")
    )


def test_report_has_thresholds_and_names_every_detection_of_a_crowded_image(tmp_path):
    save_image(tmp_path / "a.png", np.zeros((100, 100, 3), np.uint8))
    boxes = np.float32([[index, 0, index + 1, 50] for index in range(50)])
    flags, labels = np.zeros(50, bool), np.zeros(50, int)
    record = Record(tmp_path / "a.png", 100, 100, boxes, labels, flags, flags)
    result = Result(boxes[:45], np.full(45, 0.8), labels[:45], ("bolt",))
    evaluation = Evaluation(score([record], [result], ["bolt"]), [record], [result])
    page = render_report("title", "", ["bolt"], {}, evaluation).decode()
    assert page.count(">bolt 0.80</b>") == 45
    assert "Choosing a threshold" in page
    assert "<td>0.400<td>0.947" in page
