"""The cache directory for downloads, prepared datasets and compiled programs."""

import os
from pathlib import Path

import platformdirs


def get_cache_directory(name: str) -> Path:
    """Return the subdirectory `name` of `$YOLOJAX_CACHE` or of the platform's cache, without creating it."""
    return Path(os.environ.get("YOLOJAX_CACHE") or platformdirs.user_cache_dir("yolojax")) / name
