"""Imports are layered and acyclic, and the lightweight modules import no heavy library."""

import ast
import graphlib
import subprocess
import sys
from pathlib import Path

import pytest

import yolojax

PACKAGE = Path(yolojax.__file__).parent
LEVELS = [
    "errors structs user_code allocator layers graph boxes zoo config presets runtime kernels",
    "network decode targets loss nms images media models darknet data metrics visualization",
    "heads storage pipeline",
    "inference",
    "report export predict training",
    "api",
    "cli __main__ __init__",
]
LEVEL_BY_NAME = {name: level for level, names in enumerate(LEVELS) for name in names.split()}
MODULES = {".".join(path.relative_to(PACKAGE).with_suffix("").parts): path for path in PACKAGE.rglob("*.py")}


def find_imported_modules(path: Path) -> set[str]:
    modules = set()
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.ImportFrom) and node.module.split(".")[0] == "yolojax":
            for alias in node.names:
                name = f"{node.module}.{alias.name}".removeprefix("yolojax.")
                parent = name.rpartition(".")[0]
                candidates = (name, f"{name}.__init__", parent, f"{parent}.__init__")
                modules.update([module for module in candidates if module in MODULES][:1])
    return modules


def test_imports_never_go_up_a_level_or_form_a_cycle():
    dependencies = {module: find_imported_modules(path) for module, path in MODULES.items()}
    assert "heads.__init__" in dependencies["training.step"]
    levels = {module: LEVEL_BY_NAME[module.split(".")[0]] for module in MODULES}
    edges = [(module, imported) for module in MODULES for imported in dependencies[module]]
    assert not [(module, imported) for module, imported in edges if levels[imported] > levels[module]]
    graphlib.TopologicalSorter(dependencies).prepare()


@pytest.mark.parametrize(
    ("code", "excluded_modules"),
    [
        ("import yolojax.cli", "numpy jax"),
        (
            "import yolojax.data, yolojax.metrics, yolojax.darknet, yolojax.api.check",
            "jax tensorflow_datasets",
        ),
        ("import yolojax.pipeline.preview", "jax tensorflow_datasets"),
        ("import yolojax.loss, yolojax.nms", "flax cv2 grain"),
        ("import yolojax.training, yolojax.inference.detector", "tensorflow torch onnx"),
    ],
)
def test_heavy_libraries_are_imported_only_where_used(code, excluded_modules):
    output = subprocess.check_output(
        [sys.executable, "-c", f"{code}; import sys; print(*sys.modules)"], text=True
    )
    assert not set(excluded_modules.split()) & set(output.split())
