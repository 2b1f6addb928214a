import jax
import pytest


@pytest.fixture
def enable_x64():
    with jax.enable_x64(True):
        yield
