"""How many CPUs a process may use."""

import os

from apex_core.system import cgroups


def usable_cpus() -> int:
    """The least of the affinity mask, the cgroup's quota and SLURM's grant."""
    affinity = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    limits = [affinity or 1, *cgroups.cpu_limits()]
    if granted := os.environ.get("SLURM_CPUS_PER_TASK"):
        limits.append(int(granted))
    return min(limits)
