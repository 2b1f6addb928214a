"""Settings and fixtures for all tests."""

import logging
import os
from pathlib import Path

import hypothesis
import pytest

os.environ.setdefault("JAX_PLATFORMS", "cpu")
os.environ["JAX_NUM_CPU_DEVICES"] = "4"
os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"  # on a GPU, tests start several processes
if os.environ["JAX_PLATFORMS"] == "cuda":  # resumed runs are compared bit for bit
    os.environ.setdefault("XLA_FLAGS", "--xla_gpu_deterministic_ops=true")
else:  # most of the suite's time is LLVM's, which this cuts by a third. XLA's own passes are unchanged
    os.environ.setdefault("XLA_FLAGS", "--xla_backend_optimization_level=1")
os.environ["ORT_DISABLE_TELEMETRY"] = "1"
os.environ["YOLO_OFFLINE"] = "1"
# Bucket tests use a fake on loopback: no credential look-up, metadata probe or gRPC call may leave the host.
os.environ |= {"FSSPEC_GCS": '{"token": "anon"}', "GCSFS_NO_TELEMETRY": "1", "NO_GCE_CHECK": "true"}
os.environ |= {"GCSFS_EXPERIMENTAL_ZB_HNS_SUPPORT": "false", "EPATH_USE_TF": "0"}

hypothesis.settings.register_profile("quick", derandomize=True, deadline=None, max_examples=40, database=None)
hypothesis.settings.load_profile("quick")


@pytest.fixture(scope="session")
def shared() -> Path:
    """The directory of real datasets and Darknet's reference outputs, a sibling of the checkout."""
    directory = Path(__file__).resolve().parents[2] / "shared"
    if not directory.is_dir():
        abort_test = pytest.fail if os.environ.get("CI") == "true" else pytest.skip
        abort_test("needs the real data and reference outputs in ../shared")
    return directory


@pytest.fixture(scope="session", autouse=True)
def _use_temporary_cache(tmp_path_factory):
    """Use a temporary cache instead of the user's. All workers share its compiled programs."""
    # Imported here, since JAX must not load before the environment variables above are set.
    from yolojax.runtime.compilation_cache import enable_compilation_cache

    base = tmp_path_factory.getbasetemp()
    common_directory = base.parent if "PYTEST_XDIST_WORKER" in os.environ else base
    os.environ["YOLOJAX_CACHE"] = str(common_directory / "cache")
    enable_compilation_cache()


@pytest.fixture(autouse=True)
def _reset_logger():
    """Undo a test's changes to the package's logger, which would hide later messages from `caplog`."""
    yield
    log = logging.getLogger("yolojax")
    log.handlers, log.propagate = [], True
    log.setLevel(logging.NOTSET)


def pytest_addoption(parser):
    parser.addoption("--kills", type=int, default=2, help="how often the SIGKILL test kills its run")


def pytest_collection_modifyitems(items):
    """Run the training tests first. They are the slowest, so they would leave a worker idle at the end."""
    items.sort(key=lambda item: item.path.parent.name != "training")
