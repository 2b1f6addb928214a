import threading

import pytest

from tests.training.fake_bucket import FakeBucket
from tests.training.runs import SMALL_CONFIG
from yolojax.config import load_config, override
from yolojax.data.synthetic import write_synthetic_dataset
from yolojax.training import train


@pytest.fixture(scope="session")
def dataset_directory(tmp_path_factory):
    return write_synthetic_dataset(tmp_path_factory.mktemp("dataset"), {"train": 12, "val": 5, "test": 3})


@pytest.fixture(scope="session")
def config(dataset_directory):
    return override(load_config(SMALL_CONFIG), {"data": str(dataset_directory)})


@pytest.fixture(scope="session")
def reference_run(config, tmp_path_factory):
    """The directory of an uninterrupted run of `config`, on four devices."""
    directory = tmp_path_factory.mktemp("reference_run")
    train(config, directory)
    return directory


@pytest.fixture
def bucket(monkeypatch):
    with FakeBucket() as server:
        monkeypatch.setenv("STORAGE_EMULATOR_HOST", server.url)
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()
