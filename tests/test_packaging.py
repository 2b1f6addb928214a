"""The wheel contains every file, and finds the bundled configs."""

import os
import shutil
import subprocess
import sys
import zipfile

from tests.training.runs import ROOT


def test_wheel_contains_every_file_and_finds_its_configs(tmp_path):
    source = tmp_path / "source"
    for directory in ("yolojax", "configs"):
        shutil.copytree(ROOT / directory, source / directory, ignore=shutil.ignore_patterns("__pycache__"))
    files = {path.relative_to(source).as_posix() for path in source.rglob("*") if path.is_file()}
    for name in ("pyproject.toml", "README.md"):
        shutil.copy(ROOT / name, source)
    build = "from setuptools.build_meta import build_wheel; build_wheel('..')"
    subprocess.run([sys.executable, "-c", build], cwd=source, check=True, capture_output=True)

    with zipfile.ZipFile(next(tmp_path.glob("*.whl"))) as wheel:
        assert "yolojax/py.typed" in wheel.namelist()
        assert {file.replace("configs/", "yolojax/presets/") for file in files} <= set(wheel.namelist())
        wheel.extractall(tmp_path / "installed")
    # The first directory imports the wheel. In the second a checkout shadows it, as for `python train.py`.
    code = "import yolojax; print(yolojax.__file__, yolojax.config.load_config('demo').data)"
    for directory in (tmp_path / "installed", source):
        environment = os.environ | {"PYTHONPATH": os.pathsep.join([str(tmp_path / "installed"), *sys.path])}
        output = subprocess.check_output(
            [sys.executable, "-c", code], cwd=directory, env=environment, text=True
        )
        assert output.split() == [str(directory / "yolojax/__init__.py"), "demo:shapes"]
