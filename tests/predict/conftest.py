"""Fixtures that run `yolojax predict`."""

import json

import pytest

import yolojax
from tests.darknet.samples import SMALL, write_darknet_files
from tests.predict.samples import build_cell_model
from yolojax.cli import main


@pytest.fixture(scope="session")
def weights_path(tmp_path_factory):
    path = write_darknet_files(tmp_path_factory.mktemp("model"), "# category_ids=3,17\n" + SMALL)
    path.with_suffix(".names").write_text("cat\n犬\n", encoding="utf-8")
    return path


@pytest.fixture(scope="session")
def detector(weights_path):
    return yolojax.load(weights_path)


@pytest.fixture(scope="session")
def cell_weights_path(tmp_path_factory):
    return yolojax.export_model(build_cell_model(), tmp_path_factory.mktemp("cells") / "cells", "darknet")[0]


@pytest.fixture
def run_predict(weights_path, tmp_path, monkeypatch, capsys):
    """Return a function that runs the command in an empty directory and returns (status, records, stderr)."""
    monkeypatch.chdir(tmp_path)

    def run_command(*args, model=weights_path):
        capsys.readouterr()
        status = main(["predict", str(model), *map(str, args), "--json"])
        stdout, stderr = capsys.readouterr()
        return status, [json.loads(line) for line in stdout.splitlines()], stderr

    return run_command
