"""What the runtime reads from its environment: memory limits, Slurm's layout and the compilation cache."""

import os

import pytest

from tests.data.samples import write_files
from yolojax.runtime import memory
from yolojax.runtime.compilation_cache import discard_incomplete_entries
from yolojax.runtime.distributed import select_slurm_device_ids


@pytest.mark.parametrize(
    "files",
    [
        {"groups": "0::/job/step", "job/memory.max": "{limit}\n", "job/step/memory.max": "max\n"},
        {"groups": "5:cpu:/job\n4:memory:/docker/1", "memory/memory.limit_in_bytes": "{limit}\n"},
    ],
    ids=["v2", "v1"],
)
def test_host_memory_respects_a_cgroup_limit(tmp_path, monkeypatch, files):
    limit = memory.psutil.Process().memory_info().rss + (200 << 20)
    write_files(tmp_path, {name: text.format(limit=limit) for name, text in files.items()})
    monkeypatch.setattr(memory, "_PROCESS_CGROUPS", tmp_path / "groups")
    monkeypatch.setattr(memory, "_CGROUP_ROOT", tmp_path)
    assert 50 << 20 < memory.measure_host_memory() < 250 << 20


@pytest.mark.parametrize(
    ("visible_devices", "tasks_per_node", "extra", "expected"),
    [
        ("0,1,2,3", "4(x2)", {}, [1]),
        ("0,1,2,3", "4,2", {}, [2, 3]),
        ("0,1,2,3", "1(x2)", {"SLURM_LOCALID": "0"}, [0, 1, 2, 3]),
        ("5", "4(x2)", {}, [0]),
        ("2,3", "2(x2)", {"SLURM_GPUS_PER_TASK": "2"}, [0, 1]),
        ("0,1", "2(x2)", {"JAX_LOCAL_DEVICE_IDS": "0"}, None),
        ("", "2(x2)", {}, None),
    ],
)
def test_slurm_task_uses_its_subset_of_the_gpus(visible_devices, tasks_per_node, extra, expected):
    environment = {"CUDA_VISIBLE_DEVICES": visible_devices, "SLURM_STEP_TASKS_PER_NODE": tasks_per_node}
    assert (
        select_slurm_device_ids(environment | {"SLURM_NODEID": "1", "SLURM_LOCALID": "1"} | extra) == expected
    )


def test_only_incomplete_cache_entries_are_discarded(tmp_path):
    names = ["valid-cache", "valid-atime", "killed-cache", "truncated-cache", "truncated-atime"]
    write_files(tmp_path, dict.fromkeys(names, "12345678"))
    os.utime(tmp_path / "truncated-atime", (0, 0))
    discard_incomplete_entries(tmp_path)
    assert sorted(path.name for path in tmp_path.glob("*-*")) == ["valid-atime", "valid-cache"]
