"""Each common command-line mistake gets a message that says how to fix it."""

import socket

import pytest

from tests.training.runs import SMALL_CONFIG, needs_four_devices
from yolojax.cli import main
from yolojax.data.synthetic import write_synthetic_dataset
from yolojax.models.pretrained import PRETRAINED_MODELS
from yolojax.runtime import process


@pytest.mark.parametrize(
    ("arguments", "hint"),
    [
        ("--set optimiser.rate=0.01", "Did you mean optimizer.rate?"),
        ("--data my_exprot", "my_exprot does not exist. Pass a directory"),
        ("--set lr=0.01", "Did you mean optimizer.rate?"),
        ("--rank 1", "give --distributed, --coordinator, --processes and --rank together"),
        ("--cfg missing.cfg --weights none", "missing.cfg"),
        ("--config v4tiny", "v4_tiny"),
        ("--weights runs/mien", "no such model. Give a run directory"),
        pytest.param("--batch-size 6", "Use --batch-size 8", marks=needs_four_devices),
        ("--weights yolov4-tiny", "--weights none"),
    ],
)
def test_invalid_option_exits_with_a_hint(arguments, hint, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    write_synthetic_dataset(tmp_path / "my_export", {"train": 2, "val": 1})
    with socket.socket() as closed_socket:  # bound but not listening, so the download fails to connect
        closed_socket.bind(("127.0.0.1", 0))
        url = f"http://127.0.0.1:{closed_socket.getsockname()[1]}/yolov4-tiny.weights"
        monkeypatch.setitem(
            PRETRAINED_MODELS, "yolov4-tiny", PRETRAINED_MODELS["yolov4-tiny"]._replace(url=url)
        )
        assert main(["train", "--config", str(SMALL_CONFIG), "--data", "my_export", *arguments.split()]) == 2
    assert hint in capsys.readouterr().err


def test_gpu_without_a_jax_plugin_logs_a_warning(tmp_path, monkeypatch, caplog):
    (tmp_path / "nvidia-smi").touch(0o755)
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setattr(process, "entry_points", lambda group: ())
    process.configure_process()
    assert 'pip install "jax[cuda12]"' in caplog.text
