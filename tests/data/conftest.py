import logging

import pytest


@pytest.fixture(autouse=True)
def _isolate_proxy_and_logging(monkeypatch):
    """Exclude the loopback address from proxies, and propagate INFO messages to `caplog`."""
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    log = logging.getLogger("yolojax")
    level = log.level
    monkeypatch.setattr(log, "handlers", [])
    monkeypatch.setattr(log, "propagate", True)
    log.setLevel(logging.INFO)
    yield
    log.setLevel(level)
