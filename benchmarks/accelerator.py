"""Everything that an accelerator must show, in one command: parity tests, training, detection and loading.

All implementations compile at the same time, during the tests. They are then timed one at a time.
"""

import argparse
import os
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

from benchmarks import inference, loading, training
from benchmarks.timing import Implementation, Row, create_repeated_call, run_interleaved_benchmarks
from yolojax.config import load_config
from yolojax.graph import Graph, with_classes, with_image_size

NETWORK_NAMES = ("v4-tiny", "YOLOX-Tiny", "v4")
PARITY_TESTS = (
    "tests/darknet/test_golden.py::test_seeded_network_outputs_match_darknet",
    "tests/test_kernels.py::test_gpu_batch_norm_in_bfloat16_is_as_accurate_as_the_reference",
    "tests/training/test_step.py",
    "tests/inference/test_precision.py",
)
GPU_PLAN = training.GPU_PLAN._replace(
    pytorch_modes=("eager", "captured"), untimed_step_count=10, timed_step_count=25
)
CPU_PLAN = training.CPU_PLAN._replace(pytorch_modes=("eager",), warm_up_count=1, repeat_count=3)
IMAGE_WIDTH, DETECTION_BATCH_SIZE = 640, 16


def generate_rows(args: argparse.Namespace) -> Iterator[Row]:
    has_gpu = bool(shutil.which("nvidia-smi"))
    plan = GPU_PLAN if has_gpu else CPU_PLAN
    with tempfile.TemporaryDirectory() as directory:
        loading.write_images(args.data, Path(directory), IMAGE_WIDTH)
        workloads: dict[str, dict[str, Implementation]] = {}
        for name in args.networks or NETWORK_NAMES:
            graph = load_config(training.NETWORKS[name]).network
            graph = with_image_size(graph, args.size) if args.size else graph
            size, batch_size = f"{graph.width} × {graph.height}", args.batch_size or plan.batch_sizes[name]
            workloads[f"Training step, {name}, {size}, batch {batch_size}"] = _list_trainers(
                name, with_classes(graph, 1), batch_size, directory, plan
            )
            workloads[f"Loader alone, for {name}, {size}, batch {batch_size}"] = {
                "yolojax": partial(loading.time_loader, Path(directory), graph, batch_size)
            }
            batch_size = args.batch_size or DETECTION_BATCH_SIZE
            workloads[f"Detection, {name}, {size}, batch {batch_size}, float16"] = _list_detectors(
                graph, batch_size, plan
            )
        implementations = {
            f"{workload}/{name}": implementation
            for workload, members in workloads.items()
            for name, implementation in members.items()
        }
        run_tests = partial(_run_parity_tests, "cuda" if has_gpu else "cpu")
        timings = run_interleaved_benchmarks(implementations, plan.warm_up_count, during_warm_up=run_tests)
    for workload, members in workloads.items():
        baselines = {name: timings[f"{workload}/{name}"] for name in members}
        yield Row(workload, baselines.pop("yolojax"), baselines)


def _list_trainers(
    name: str, graph: Graph, batch_size: int, data: str, plan: training.Plan
) -> dict[str, Implementation]:
    config = training.NETWORKS[name]
    return {
        "yolojax": partial(
            training.time_yolojax, config, graph, batch_size, data, plan, fast=True, profile=True
        ),
        **{
            f"PyTorch {mode}": partial(training.time_pytorch, graph, batch_size, mode, plan)
            for mode in plan.pytorch_modes
        },
    }


def _list_detectors(graph: Graph, batch_size: int, plan: training.Plan) -> dict[str, Implementation]:
    return {
        "yolojax": create_repeated_call(_build_detector, graph, batch_size, None),
        **{
            f"PyTorch {mode}": create_repeated_call(_build_detector, graph, batch_size, mode)
            for mode in plan.pytorch_modes
        },
    }


def _build_detector(graph: Graph, batch_size: int, pytorch_mode: str | None) -> Callable:
    """The weights are created here, so that the parent process claims no device."""
    from yolojax.models.model import Model

    variables = {} if pytorch_mode else inference.create_random_variables(graph)
    model = Model(graph, variables, tuple(map(str, range(graph.classes))))
    workload = inference.Workload(model, Path(), [inference.NOISE], batch_size)
    if pytorch_mode:
        return inference.build_pytorch(workload, "float16", is_captured=pytorch_mode == "captured")
    return inference.build_yolojax(workload, batch_size, "float16")


def _run_parity_tests(platform: str) -> None:
    """Print the summary of `PARITY_TESTS`. Those that need the shared reference outputs skip without them."""
    command = [sys.executable, "-m", "pytest", "-q", "--tb=short", "-p", "no:cacheprovider", *PARITY_TESTS]
    result = subprocess.run(
        command,
        cwd=Path(__file__).parents[1],
        env=os.environ | {"JAX_PLATFORMS": platform},
        capture_output=True,
        text=True,
    )
    summary = result.stdout if result.returncode else result.stdout.splitlines()[-1]
    print(
        f"Parity tests on {platform}: {summary}{result.stderr if result.returncode else ''}", file=sys.stderr
    )
