"""Maps `yolojax.presets` to a checkout's `configs/`. A wheel contains that directory here instead."""

from pathlib import Path

__path__ = [str(Path(__file__).resolve().parents[2] / "configs")]
