"""How much memory a process may use."""

from pathlib import Path

import psutil

INDEX_BYTES = 20  # What a shard needs for each transition of its capacity, besides chunks.


def usable_bytes() -> int:
    """The least of the machine's memory and the limits of a container or a SLURM job."""
    return min([psutil.virtual_memory().total, *_cgroup_limits()])


def available_bytes() -> int:
    """The part of `usable_bytes` that other programs leave."""
    return min([psutil.virtual_memory().available, *_cgroup_limits()])


def in_units(count: float) -> str:
    return f"{count / 1e9:,.1f} GB" if count >= 1e9 else f"{count / 1e6:,.1f} MB"


def _cgroup_limits() -> list[int]:
    membership, files = Path("/proc/self/cgroup"), []
    for line in membership.read_text().splitlines() if membership.exists() else []:
        _, controllers, group = line.split(":", 2)
        if controllers in ("", "memory"):  # Version 2, and version 1.
            name = "memory.limit_in_bytes" if controllers else "memory.max"
            own = Path(group.lstrip("/"))
            files += [Path("/sys/fs/cgroup", controllers, g, name) for g in (own, *own.parents)]
    limits = [file.read_text().strip() for file in files if file.exists()]
    return [int(limit) for limit in limits if limit != "max"]
