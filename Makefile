PYTHON ?= python$(shell cat .python-version)
BIN := .venv/bin
INSTALL := $(BIN)/python -m pip install --quiet --disable-pip-version-check --no-compile
unexport PYTHONDONTWRITEBYTECODE # or each process that a test starts would compile its imports again

.PHONY: demo test lint

demo: .venv/installed
	$(BIN)/yolojax train --config demo --out runs/demo
	$(BIN)/yolojax eval runs/demo --data demo:shapes --split test
	$(BIN)/python examples/draw_demo.py runs/demo runs/demo/detections.jpg

test: lint
	$(BIN)/pytest --numprocesses 2 --dist loadfile --no-loadscope-reorder

lint: .venv/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/installed: pyproject.toml | $(BIN)/python
	$(INSTALL) --editable .
	touch $@

.venv/installed-dev: pyproject.toml | $(BIN)/python
	$(INSTALL) --editable ".[dev]"
	touch $@ .venv/installed
