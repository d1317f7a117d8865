"""The guest's reading of both cgroup versions, on made-up trees."""

import pytest

from codeact_guest.linux import confinement

V1 = {
    "memory/memory.limit_in_bytes": "536870912",
    "memory/memory.memsw.limit_in_bytes": "536870912",
    "memory/memory.oom_control": "oom_kill_disable 0\nunder_oom 0\noom_kill 3",
    "cpu/cpu.cfs_quota_us": "50000",
    "cpu/cpu.cfs_period_us": "100000",
    "pids/pids.max": "128",
}
V2 = {
    "memory.max": "536870912",
    "memory.swap.max": "0",
    "memory.events": "low 0\nhigh 0\nmax 9\noom 4\noom_kill 3\noom_group_kill 0",
    "cpu.max": "50000 100000",
    "pids.max": "128",
}
V1_UNLIMITED = {
    **V1,
    **dict.fromkeys(list(V1)[:2], "9223372036854771712"),
    "cpu/cpu.cfs_quota_us": "-1",
    "pids/pids.max": "max",
}
V2_UNLIMITED = {**dict.fromkeys(V2, "max"), "cpu.max": "max 100000"}


@pytest.fixture
def measure(monkeypatch):
    def measure(tree):
        files = {f"/sys/fs/cgroup/{name}": text for name, text in tree.items()}
        files["/proc/meminfo"] = "SwapTotal: 100 kB"
        files["/proc/self/mounts"] = "none / overlay ro 0 0"
        files["/proc/self/status"] = "CapEff: 0\nCapPrm: 0\nCapBnd: 0"
        monkeypatch.setattr(confinement, "_read", lambda path: files.get(path, ""))
        found = confinement.measure(has_own_user=False)
        return found.memory, found.can_swap, found.millicpus, found.processes

    return measure


@pytest.mark.parametrize("tree", [V1, V2])
def test_limits(measure, tree):
    assert measure(tree) == (512 << 20, False, 500, 128)
    assert confinement.oom_kills() == 3


@pytest.mark.parametrize("tree", [V1_UNLIMITED, V2_UNLIMITED, {}])
def test_no_limits(measure, tree):
    assert measure(tree) == (0, True, 0, 0)
