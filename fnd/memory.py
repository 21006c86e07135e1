"""The memory that this process may use, which a container or a Slurm job limits to less than the host's."""

from collections.abc import Iterator
from pathlib import Path, PurePosixPath

import psutil

_MEMBERSHIP_FILE = Path("/proc/self/cgroup")
_CGROUP_ROOT = Path("/sys/fs/cgroup")


def get_memory_limit() -> int:
    """Return the minimum of the host's memory and the limits of this process's cgroups, in bytes."""
    limits = (path.read_text().strip() for path in _list_limit_files() if path.is_file())
    return min([psutil.virtual_memory().total, *(int(limit) for limit in limits if limit.isdigit())])


def _list_limit_files() -> Iterator[Path]:
    """Yield the limit file of this process's cgroup and of each ancestor: Slurm limits the job, not the task."""
    if not _MEMBERSHIP_FILE.exists():
        return
    for line in _MEMBERSHIP_FILE.read_text().splitlines():
        _, controllers, cgroup = line.split(":", 2)
        if not controllers:  # cgroup v2
            mount_point, file_name = _CGROUP_ROOT, "memory.max"
        elif "memory" in controllers.split(","):  # cgroup v1
            mount_point, file_name = _CGROUP_ROOT / "memory", "memory.limit_in_bytes"
        else:
            continue
        path = PurePosixPath(cgroup.lstrip("/"))
        yield from (mount_point / ancestor / file_name for ancestor in (path, *path.parents))
