"""The limits that a container, a service or a SLURM job puts on this process."""

import math
from pathlib import Path

_MEMBERSHIP, _ROOT = Path("/proc/self/cgroup"), Path("/sys/fs/cgroup")


def memory_limits() -> list[int]:
    """In bytes."""
    limits = _read("", "memory.max") + _read("memory", "memory.limit_in_bytes")
    return [int(limit) for limit in limits if limit != "max"]


def cpu_limits() -> list[int]:
    """In whole CPUs."""
    quotas, periods = _read("cpu", "cpu.cfs_quota_us"), _read("cpu", "cpu.cfs_period_us")
    pairs = [*map(str.split, _read("", "cpu.max")), *zip(quotas, periods, strict=True)]
    return [math.ceil(int(quota) / int(period)) for quota, period in pairs if quota.isdecimal()]


def _read(controller: str, name: str) -> list[str]:
    """From the process's group and each above it. Version 2 has one controller, with no name."""
    files = []
    for line in _MEMBERSHIP.read_text().splitlines() if _MEMBERSHIP.exists() else []:
        _, controllers, group = line.split(":", 2)
        if controller in controllers.split(","):
            own = Path(group.lstrip("/"))
            files += [_ROOT / controller / each / name for each in (own, *own.parents)]
    return [file.read_text().strip() for file in files if file.exists()]
