"""The costliest kernels of a JAX profile."""

import re
from collections import Counter
from pathlib import Path

KERNEL_COUNT = 8


def describe_costliest_kernels(trace_directory: Path) -> str:
    """Return the kernels' shares of the device's time, with those that differ only by a number merged."""
    from jax.profiler import ProfileData

    (file,) = trace_directory.rglob("*.xplane.pb")
    planes = list(ProfileData.from_file(str(file)).planes)
    gpu_planes = [plane for plane in planes if plane.name.startswith("/device:GPU")]
    durations = Counter[str]()
    for plane in gpu_planes or planes:
        for event in (event for line in plane.lines for event in line.events):
            is_kernel = gpu_planes or (
                "hlo_op" in dict(event.stats) and not event.name.startswith(("while", "call"))
            )
            if is_kernel:
                durations[re.sub(r"[._]\d+$", "", event.name)[:60]] += event.duration_ns
    return ", ".join(
        f"{name} {time / durations.total():.0%}" for name, time in durations.most_common(KERNEL_COUNT)
    )
