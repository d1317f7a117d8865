"""What bubblewrap makes of machines that the tests do not run on."""

import re

import pytest

from codeact import Bubblewrap, ConfigError, ExecutorError, Policy
from codeact.cli import main
from codeact_harness.executors import Auto
from codeact_harness.executors.bubblewrap import cgroups, keeper, preflight

APPARMOR = {"kernel.apparmor_restrict_unprivileged_userns": "1"}


@pytest.mark.parametrize(
    ("settings", "in_container", "remedy"),
    [
        (APPARMOR, False, "profile bwrap /opt/bwrap flags=(unconfined) { userns, }"),
        (APPARMOR, True, "A container seldom"),
        ({"user.max_user_namespaces": "0"}, False, "sysctl user.max_user_namespaces=15000"),
        ({"kernel.unprivileged_userns_clone": "0"}, False, "unprivileged_userns_clone=1"),
        ({}, False, "must be allowed to make user namespaces"),
    ],
)
def test_the_remedy_for_refused_namespaces(settings, in_container, remedy):
    assert remedy in preflight.namespace_remedy(
        "/opt/bwrap", settings.get, in_container=in_container
    )


@pytest.mark.parametrize(
    ("v2", "is_root", "in_container", "remedy"),
    [
        (False, False, False, "Run as root, or boot with"),
        (True, False, False, "Delegate=cpu cpuset io memory pids"),
        (True, True, False, "set Delegate=yes"),
        (True, True, True, 'use executor="container" or "pyodide"'),
    ],
)
def test_the_remedy_for_no_cgroup(v2, is_root, in_container, remedy):
    assert remedy in preflight.cgroup_remedy(v2=v2, is_root=is_root, in_container=in_container)


@pytest.mark.parametrize(
    ("listing", "folders"),
    [
        ("0::/user.slice/a:b.scope\n", {"": "/user.slice/a:b.scope"}),
        ("0::/\n", {"": ""}),
        (
            "5:cpu,cpuacct:/\n4:cpuset:/x\n3:memory:/job\n1:name=systemd:/y\n0::/y\n",
            {"cpu,cpuacct": "/cpu", "memory": "/memory/job"},
        ),
    ],
)
def test_where_its_cgroups_are(listing, folders):
    assert keeper.own_cgroups(listing) == {key: keeper.TOP + folders[key] for key in folders}


def test_the_limits_that_a_scope_would_escape(tmp_path):
    limits = {"": "1G", "batch.slice": "max", "batch.slice/jobs.slice": "2G", "system.slice": "3G"}
    for folder, limit in limits.items():
        (tmp_path / folder).mkdir(exist_ok=True)
        (tmp_path / folder / "memory.max").write_text(limit)
    scope, job = f"{tmp_path}/system.slice/run.scope", f"{tmp_path}/batch.slice/jobs.slice"
    assert keeper.escaped_limits(f"{job}/a.service", scope) == [f"{job}/memory.max"]
    assert keeper.escaped_limits(f"{tmp_path}/system.slice/a.service", scope) == []


def test_each_hierarchy_gets_its_own_limits():
    policy = Policy(memory=1 << 30, cpus=0.5, processes=40)
    assert cgroups.limits(policy, "cpu,cpuacct") == {"cpu.cfs_quota_us": 50_000}
    assert list(cgroups.limits(policy, "").values()) == [1 << 30, 0, "50000 100000", 40]


def test_doctor_names_the_package_to_install(monkeypatch, capsys):
    monkeypatch.setattr(preflight.sys, "platform", "linux")
    monkeypatch.setattr(preflight.shutil, "which", lambda *_, **__: None)
    assert main(["doctor", "--executor", "bubblewrap"]) == 1
    assert re.search("bwrap +BROKEN .*apt install bubblewrap", capsys.readouterr().out)


def test_other_systems_are_told_what_to_use(monkeypatch):
    monkeypatch.setattr(preflight.sys, "platform", "darwin")
    with pytest.raises(ExecutorError, match=r'needs Linux\. Here, use executor="container"'):
        Bubblewrap().start(Policy(), [], None)


@pytest.mark.parametrize(
    "wrong", [{"packages": "pandas"}, {"packages": ["-e ."]}, {"preload": ["scikit-learn"]}]
)
def test_wrong_arguments(wrong):
    with pytest.raises(ConfigError, match=r"must be a list|is not a"):
        Bubblewrap(**wrong)


def test_it_is_chosen_by_name_only():
    assert "bubblewrap" not in [executor.name for executor in Auto().candidates()]


USER_UNIT = "/user.slice/user-1000.slice/user@1000.service/app.slice/agent.service"


@pytest.mark.parametrize(
    ("cgroup", "manager", "delegate", "its_cgroup", "expected"),
    [
        (USER_UNIT, "--user", "yes", USER_UNIT, True),
        (USER_UNIT, "--user", "no", USER_UNIT, False),
        ("/system.slice/agent.service", "--system", "yes", "/system.slice/agent.service", True),
        # A unit of the same name, which is not the one that we run in.
        ("/other.slice/agent.service", "--system", "yes", "/system.slice/agent.service", False),
    ],
)
def test_systemd_is_asked_where_a_cgroup_has_no_mark(
    tmp_path, monkeypatch, cgroup, manager, delegate, its_cgroup, expected
):
    systemctl = tmp_path / "systemctl"
    systemctl.write_text(
        f'#!/bin/sh\n[ "$1 $5" = "{manager} agent.service" ] || exit 1\n'
        f"echo ControlGroup={its_cgroup}; echo Delegate={delegate}\n"
    )
    monkeypatch.setenv("PATH", str(tmp_path))
    assert not keeper.systemd_says_delegated(keeper.TOP + cgroup)  # It cannot be run yet.
    systemctl.chmod(0o755)
    assert keeper.systemd_says_delegated(keeper.TOP + cgroup) == expected
