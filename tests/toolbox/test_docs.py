"""The doctests of docs/reference.md, and the scripts that draw the figures of docs/losses.md."""

import doctest
import inspect
import re
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from examples import assignment, box_regression
from yolojax import boxes, decode, loss, metrics, network, nms, targets

REFERENCE_PAGE = Path(__file__).parents[2] / "docs/reference.md"
INTERNAL_NAMES = {"as_float", "get_namespace", "sanitize_padding"}


def test_reference_page_passes_doctest():
    assert not doctest.testfile(str(REFERENCE_PAGE), module_relative=False, encoding="utf-8").failed


@pytest.mark.parametrize("module", [boxes, decode, loss, metrics, network, nms, targets])
def test_each_public_function_has_example(module):
    examples = doctest.DocTestParser().get_examples(REFERENCE_PAGE.read_text(encoding="utf-8"))
    prefix = module.__name__.removeprefix("yolojax.")
    documented_names = set(
        re.findall(rf"\b{prefix}(?:\.| import )(\w+)", "".join(example.source for example in examples))
    )
    functions = inspect.getmembers(module, lambda item: inspect.isfunction(inspect.unwrap(item)))
    public_names = {
        name for name, item in functions if item.__module__.startswith(module.__name__) and name[0] != "_"
    }
    assert public_names
    assert not public_names - documented_names - INTERNAL_NAMES


def test_box_regression_example_matches_expected_errors(tmp_path):
    expected = {
        "IoU": [3.666, 3.529, 3.467, 3.457, 3.428],
        "GIoU": [2.358, 1.131, 0.343, 0.188, 0.017],
        "DIoU": [2.965, 1.663, 0.418, 0.177, 0.031],
        "CIoU": [2.817, 1.450, 0.287, 0.150, 0.004],
    }
    errors = {
        name: box_regression.compute_mean_errors(function) for name, function in box_regression.LOSSES.items()
    }
    for name, curve in errors.items():
        np.testing.assert_allclose(curve[[19, 49, 99, 159, 199]], expected[name], atol=1e-3)
    box_regression.plot_errors(errors, tmp_path / "plot.png")
    assert np.ptp(Image.open(tmp_path / "plot.png"))


def test_assignment_example_draws_boxes(tmp_path):
    assignment.plot_assignments(tmp_path / "plot.png")
    pixels = np.asarray(Image.open(tmp_path / "plot.png"))[..., :3]
    assert (pixels == (255, 127, 14)).all(-1).any()  # the color of class 1
