"""How much memory a process may use."""

import psutil

from apex_core.system import cgroups

INDEX_BYTES = 20  # What a shard needs for each transition of its capacity, besides chunks.


def usable_bytes() -> int:
    """The least of the machine's memory and the limits of a container or a SLURM job."""
    return min([psutil.virtual_memory().total, *cgroups.memory_limits()])


def available_bytes() -> int:
    """The part of `usable_bytes` that other programs leave."""
    return min([psutil.virtual_memory().available, *cgroups.memory_limits()])


def in_units(count: float) -> str:
    return f"{count / 1e9:,.1f} GB" if count >= 1e9 else f"{count / 1e6:,.1f} MB"
