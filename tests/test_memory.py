from pathlib import Path

import psutil
import pytest

from fnd.memory import get_memory_limit
from fnd.runner.machine import describe_local_machine

GIB = 2**30
CGROUP_V1_UNLIMITED_BYTES = 2**63 - 4096


@pytest.fixture(autouse=True)
def _mock_cgroup_paths(monkeypatch):
    monkeypatch.setattr("fnd.memory._MEMBERSHIP_FILE", Path("cgroup"))
    monkeypatch.setattr("fnd.memory._CGROUP_ROOT", Path("sys"))


def create_cgroups(membership, limits):
    Path("cgroup").write_text(membership)
    for relative_path, limit in limits.items():
        path = Path("sys", relative_path)
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(f"{limit}\n")


@pytest.mark.parametrize(
    ("membership", "limits"),
    [
        pytest.param("0::/\n", {"memory.max": GIB}, id="v2 container"),
        pytest.param(
            "0::/slurm/job_7/step_0/task_0\n",
            {
                "slurm/memory.max": 2 * GIB,
                "slurm/job_7/memory.max": GIB,
                "slurm/job_7/step_0/task_0/memory.max": "max",
                "slurm/job_8/memory.max": GIB // 2,
            },
            id="v2 Slurm",
        ),
        pytest.param(
            "5:cpu,cpuacct:/other\n4:memory:/slurm/uid_1/job_7/step_0\n0::/\n",
            {
                "memory/memory.limit_in_bytes": CGROUP_V1_UNLIMITED_BYTES,
                "memory/other/memory.limit_in_bytes": GIB // 2,
                "memory/slurm/uid_1/job_7/memory.limit_in_bytes": GIB,
            },
            id="v1 Slurm",
        ),
        pytest.param("4:memory:/docker/abc\n", {"memory/memory.limit_in_bytes": GIB}, id="v1 container"),
    ],
)
def test_limit_is_the_minimum_over_the_cgroup_and_its_ancestors(membership, limits):
    create_cgroups(membership, limits)
    assert get_memory_limit() == GIB
    assert describe_local_machine(None).memory_gb == 1


def test_limit_defaults_to_the_host_memory():
    assert get_memory_limit() == psutil.virtual_memory().total
    create_cgroups(
        "4:memory:/\n0::/\n", {"memory/memory.limit_in_bytes": CGROUP_V1_UNLIMITED_BYTES, "memory.max": "max"}
    )
    assert get_memory_limit() == psutil.virtual_memory().total
