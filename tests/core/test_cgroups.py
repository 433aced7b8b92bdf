import pytest

from apex_core.system import cgroups

VERSION_2 = {
    "self": "0::/jobs/mine",
    "cpu.max": "max 100000",
    "jobs/cpu.max": "250000 100000",
    "jobs/memory.max": "5000",
    "jobs/mine/memory.max": "max",
    "jobs/other/cpu.max": "100000 100000",
}
VERSION_1 = {
    "self": "4:memory:/jobs/mine\n3:cpu,cpuacct:/jobs/mine\n2:cpuset:/",
    "cpu/cpu.cfs_quota_us": "-1",
    "cpu/cpu.cfs_period_us": "100000",
    "cpu/jobs/cpu.cfs_quota_us": "125000",
    "cpu/jobs/cpu.cfs_period_us": "50000",
    "memory/jobs/mine/memory.limit_in_bytes": "5000",
}


@pytest.mark.parametrize("files", [VERSION_1, VERSION_2])
def test_limits_come_from_the_own_group_and_those_above_it(files, tmp_path, monkeypatch):
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text + "\n")
    monkeypatch.setattr(cgroups, "_MEMBERSHIP", tmp_path / "self")
    monkeypatch.setattr(cgroups, "_ROOT", tmp_path)
    assert (cgroups.cpu_limits(), cgroups.memory_limits()) == ([3], [5000])
