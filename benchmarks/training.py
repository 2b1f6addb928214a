"""A complete step of `train_model`, with its loader, compared with the same network's step in PyTorch.

PyTorch's step has no loader, detection loss or EMA, which biases the ratio in its favour.
"""

import argparse
import contextlib
import io
import logging
import shutil
import tempfile
import time
from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import NamedTuple

from msgspec.structs import replace

from benchmarks.profiling import describe_costliest_kernels
from benchmarks.timing import Details, Recorder, Row, run_interleaved_benchmarks
from yolojax.allocator import reuse_freed_memory
from yolojax.config import load_config
from yolojax.graph import Graph, with_classes

NETWORKS = {"YOLOX-Tiny": "yolox_tiny", "v4-tiny": "v4_tiny", "v4": "v4", "Fast YOLO": "v1_fast"}
PYTORCH_MODES = {
    "eager": None,
    "tuned": None,  # eager, with yolojax's allocator settings
    "compiled": "default",
    "graphed": "reduce-overhead",  # compiled, with CUDA graphs
    "captured": None,  # the entire eager step, optimizer included, as one CUDA graph
}
PROFILED_STEP_COUNT = 4
TRAILING_STEP_COUNT = 3  # keeps the final evaluation out of the last measurement, despite pending steps


class Plan(NamedTuple):
    """The first steps of each round are not timed, since the loader prefetched during the pause."""

    batch_sizes: dict[str, int]
    pytorch_modes: Sequence[str]
    warm_up_count: int
    repeat_count: int
    untimed_step_count: int
    timed_step_count: int

    @property
    def step_count(self) -> int:
        return (self.warm_up_count + self.repeat_count) * (self.untimed_step_count + self.timed_step_count)


CPU_PLAN = Plan(
    {"YOLOX-Tiny": 8, "v4-tiny": 8, "v4": 4, "Fast YOLO": 8}, ("eager", "tuned", "compiled"), 3, 20, 0, 1
)
GPU_PLAN = Plan(
    {"YOLOX-Tiny": 64, "v4-tiny": 64, "v4": 32, "Fast YOLO": 64},
    ("eager", "compiled", "graphed"),
    1,
    3,
    20,
    40,
)


def generate_rows(args: argparse.Namespace) -> Iterator[Row]:
    plan = GPU_PLAN if shutil.which("nvidia-smi") else CPU_PLAN
    plan = plan._replace(repeat_count=args.repeat_count or plan.repeat_count)
    for name, config in NETWORKS.items():
        if args.networks and name not in args.networks:
            continue
        graph = with_classes(load_config(config).network, 3)
        batch_size = args.batch_size or plan.batch_sizes[name]
        graph = replace(graph, width=args.size[0], height=args.size[1]) if args.size else graph
        workload = f"Training step, {name}, {graph.width} × {graph.height}, batch {batch_size}"
        time_step = partial(time_yolojax, config, graph, batch_size, args.data, plan)
        implementations = {"yolojax": partial(time_step, fast=True)}
        if args.time_reference:
            implementations["reference"] = partial(time_step, fast=False)
        for mode in plan.pytorch_modes if args.pytorch is None else args.pytorch:
            implementations[f"PyTorch {mode}"] = partial(time_pytorch, graph, batch_size, mode, plan)
        timings = run_interleaved_benchmarks(implementations, plan.warm_up_count)
        yolojax_timing, reference_timing = timings.pop("yolojax"), timings.pop("reference", None)
        yield Row(workload, yolojax_timing, timings)
        if reference_timing:
            yield Row(workload, yolojax_timing, {"without fast paths": reference_timing})


def time_yolojax(
    config: str,
    graph: Graph,
    batch_size: int,
    data: str,
    plan: Plan,
    record_measurement: Recorder,
    *,
    fast: bool,
    profile: bool = False,
) -> Details:
    """Time `train_model`, paused after each measurement. Its peak memory includes evaluation and saving."""
    import jax

    import yolojax
    from yolojax.training import Callback

    durations: list[float] = []
    data_waits: list[float] = []

    class StepTimer(Callback):
        start_time = time.perf_counter()

        def on_step_end(self, trainer: object, metrics: dict) -> None:
            index_in_round = metrics["step"] % (plan.untimed_step_count + plan.timed_step_count)
            is_timed = not 0 < index_in_round <= plan.untimed_step_count
            if is_timed and metrics["step"] <= plan.step_count:
                data_waits.append(metrics["data_wait"])
            if index_in_round == 0 and metrics["step"] <= plan.step_count:
                durations.append(time.perf_counter() - self.start_time)
                record_measurement(durations[-1] / plan.timed_step_count)
            if profile and metrics["step"] == plan.step_count:
                jax.profiler.start_trace(trace_directory)
            elif profile and metrics["step"] == plan.step_count + PROFILED_STEP_COUNT:
                jax.profiler.stop_trace()
            if index_in_round == plan.untimed_step_count:
                self.start_time = time.perf_counter()

    overrides = {"network.width": graph.width, "network.height": graph.height, "train.fast_paths": fast}
    overrides |= {"train.fit_input": False, "augment.mosaic_until": 1, "validation.every_steps": 1_000_000}
    overrides |= {"validation.hold_out": 0, "augment.mosaic_start_epoch": 0}
    logging.getLogger("yolojax").setLevel(logging.ERROR)
    with tempfile.TemporaryDirectory() as directory, contextlib.redirect_stderr(io.StringIO()):
        trace_directory = Path(directory, "trace")
        yolojax.train_model(
            config,
            data,
            weights="none",
            output_directory=Path(directory, "run"),
            steps=plan.step_count + profile * PROFILED_STEP_COUNT + TRAILING_STEP_COUNT,
            batch_size=batch_size,
            overrides=overrides,
            callbacks=[StepTimer()],
        )
        note = ""
        if profile:
            wait_seconds = sum(data_waits[plan.warm_up_count * plan.timed_step_count :])
            note = f"{wait_seconds / sum(durations[plan.warm_up_count :]):.1%} of the time waiting for data. "
            note += f"Costliest kernels: {describe_costliest_kernels(trace_directory)}."
    return Details((jax.devices()[0].memory_stats() or {}).get("peak_bytes_in_use"), note)


def time_pytorch(
    graph: Graph, batch_size: int, pytorch_mode: str, plan: Plan, record_measurement: Recorder
) -> Details:
    if pytorch_mode != "eager":
        reuse_freed_memory()
    import torch

    from benchmarks.torch_network import TorchNetwork, capture_cuda_graph

    device = "cuda" if torch.cuda.is_available() else "cpu"
    torch.backends.cudnn.benchmark = True
    network = TorchNetwork(graph).to(device)
    optimizer = torch.optim.AdamW(network.parameters(), fused=True, capturable=pytorch_mode == "captured")
    forward = torch.compile(network, mode=mode) if (mode := PYTORCH_MODES[pytorch_mode]) else network
    images = torch.rand(batch_size, graph.height, graph.width, 3, device=device).permute(0, 3, 1, 2)

    def run_eager_step() -> None:
        optimizer.zero_grad()
        with torch.autocast(device, torch.bfloat16, enabled=device == "cuda", cache_enabled=False):
            loss = sum(head.float().square().mean() for head in forward(images))
        loss.backward()
        optimizer.step()

    run_step = capture_cuda_graph(run_eager_step) if pytorch_mode == "captured" else run_eager_step

    def time_steps(step_count: int) -> float:
        start_time = time.perf_counter()
        for _ in range(step_count):
            run_step()
        getattr(torch, device).synchronize()
        return time.perf_counter() - start_time

    for round_index in range(plan.warm_up_count + plan.repeat_count):
        time_steps(plan.untimed_step_count)
        if round_index == 0 and device == "cuda":
            torch.cuda.reset_peak_memory_stats()  # cuDNN's autotuning needs far more
        record_measurement(time_steps(plan.timed_step_count) / plan.timed_step_count)
    is_graphed = pytorch_mode in ("graphed", "captured")  # a replay allocates nothing
    return Details(torch.cuda.max_memory_allocated() if device == "cuda" and not is_graphed else None)
