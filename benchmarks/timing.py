"""The timing method. Implementations alternate in short rounds, so that drift affects them equally."""

import multiprocessing
import re
import statistics
import time
from collections.abc import Callable, Mapping
from contextlib import ExitStack
from functools import partial
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any, NamedTuple

from yolojax.allocator import reuse_freed_memory

REPEAT_COUNT, MEASUREMENT_SECONDS = 7, 0.25
EXIT_TIMEOUT_SECONDS = 5
SPIN_WAIT_SECONDS = 0.2  # a thread pool may keep the cores busy for this long after its work

type Recorder = Callable[[float], None]  # records one measurement's seconds, and blocks until the next is due
type Implementation = Callable[[Recorder], Details | None]


class Details(NamedTuple):
    gpu_bytes: int | None = None  # the peak
    note: str = ""


class Timing(NamedTuple):
    seconds: float
    megabytes: float | None = None  # the process's peak resident memory
    gpu_bytes: int | None = None
    note: str = ""


class Row(NamedTuple):
    workload: str
    yolojax: Timing
    baselines: dict[str, Timing]


def run_interleaved_benchmarks(
    implementations: Mapping[str, Implementation],
    warm_up_count: int = 1,
    during_warm_up: Callable[[], None] | None = None,
) -> dict[str, Timing]:
    """Run each implementation in its own process. Return its median after warm-up, and its peak memory.

    If `during_warm_up` is set, it and the first round of each implementation, which compiles, all overlap.
    """
    context = multiprocessing.get_context("spawn")
    pipes, timings = {}, {}

    def wait_for_round(name: str) -> None:
        try:
            if timing := pipes[name].recv():
                timings[name] = timing
        except EOFError, ConnectionError:
            raise SystemExit(f"The benchmark process for {name} failed.") from None

    with ExitStack() as stack:
        for name, implementation in implementations.items():
            pipes[name], child_pipe = context.Pipe()
            process = context.Process(target=_run_worker, args=(implementation, child_pipe, warm_up_count))
            with child_pipe:
                process.start()
            stack.callback(process.kill)
            stack.callback(process.join, EXIT_TIMEOUT_SECONDS)  # callbacks run in reverse order
        if during_warm_up:
            for pipe in pipes.values():
                pipe.send("measure")
            during_warm_up()
            list(map(wait_for_round, pipes))
        while running := [name for name in pipes if name not in timings]:
            for name in running:
                time.sleep(SPIN_WAIT_SECONDS)
                pipes[name].send("measure")
                wait_for_round(name)
    return timings


def create_repeated_call(build: Callable[..., Callable[[], Any]], *arguments: Any) -> Implementation:
    """Return an implementation that times the function `build(*arguments)`, which must be synchronous."""
    return partial(_repeat_call, partial(build, *arguments))


def time_in_process(*functions: Callable[[], Any]) -> list[float]:
    """Return each function's median seconds, interleaved in this process with the default allocator."""

    def measure_when_idle(function: Callable[[], Any]) -> float:
        time.sleep(SPIN_WAIT_SECONDS)
        return _measure_call(function)

    rounds = [list(map(measure_when_idle, functions)) for _ in range(1 + REPEAT_COUNT)]
    return list(map(statistics.median, zip(*rounds[1:], strict=True)))


def _run_worker(implementation: Implementation, pipe: Connection, warm_up_count: int) -> None:
    measurements: list[float] = []

    def record_measurement(seconds: float) -> None:
        measurements.append(seconds)
        pipe.send(None)
        pipe.recv()

    pipe.recv()
    details = implementation(record_measurement) or Details()
    # `getrusage` would include the parent's memory.
    (kilobytes,) = re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())
    pipe.send(Timing(statistics.median(measurements[warm_up_count:]), int(kilobytes) / 1024, *details))


def _repeat_call(build: Callable[[], Callable[[], Any]], record_measurement: Recorder) -> None:
    reuse_freed_memory()
    function = build()
    for _ in range(1 + REPEAT_COUNT):
        record_measurement(_measure_call(function))


def _measure_call(function: Callable[[], Any]) -> float:
    """Return the median duration of the calls that start within `MEASUREMENT_SECONDS`."""
    durations: list[float] = []
    deadline = time.perf_counter() + MEASUREMENT_SECONDS
    while (start_time := time.perf_counter()) < deadline:
        function()
        durations.append(time.perf_counter() - start_time)
    return statistics.median(durations)
