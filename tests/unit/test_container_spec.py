import pytest

from codeact import Policy
from codeact_harness.executors.build import recipe
from codeact_harness.executors.container import spec
from codeact_harness.executors.linux import rules
from codeact_proto.v1.executor_pb2 import Confinement, WritableMount

CONFINED = {
    "uid": 65534,
    "no_new_privileges": True,
    "seccomp": True,
    "memory": 512 << 20,
    "millicpus": 1000,
    "processes": 128,
    "open_files": 1024,
    "writable_mounts": [WritableMount(path="/tmp", filesystem="tmpfs", size=240 << 20)],
}


def test_limits_follow_the_policy():
    policy = Policy(memory="1g", cpus=0.5, processes=40, disk="32m", env={"TOKEN": "canary"})
    body = spec.container_spec(policy, [], "image", resolves_localhost=True)
    config = body["HostConfig"]
    assert config["Memory"] == config["MemorySwap"] == 1 << 30
    assert (config["CpuQuota"] / config["CpuPeriod"], config["PidsLimit"]) == (0.5, 40)
    assert config["Tmpfs"]["/tmp"].endswith(f"size={(32 << 20) - config['ShmSize']}")
    assert "canary" not in str(body)  # or `docker inspect` would show it


def test_a_confined_guest_passes():
    assert rules.unmet(Policy(), [], Confinement(**CONFINED)) == []


@pytest.mark.parametrize(
    ("change", "problem"),
    [
        ({"uid": 0}, "root"),
        ({"capabilities": 1}, "capabilities"),
        ({"no_new_privileges": False}, "privileges"),
        ({"seccomp": False}, "seccomp"),
        ({"interfaces": ["eth0"]}, "network"),
        ({"memory": 0}, "memory"),
        ({"memory": 513 << 20}, "memory"),
        ({"can_swap": True}, "swap"),
        ({"millicpus": 0}, "cpus"),
        ({"open_files": 4096}, "open files"),
        ({"processes": 129}, "processes"),
        ({"writable_mounts": [WritableMount(path="/", filesystem="overlay", size=1)]}, "/ is"),
        (
            {"writable_mounts": [WritableMount(path="/tmp", filesystem="tmpfs", size=1 << 30)]},
            "/tmp",
        ),
    ],
)
def test_each_dropped_protection_is_noticed(change, problem):
    (found,) = rules.unmet(Policy(), [], Confinement(**{**CONFINED, **change}))
    assert problem in found


def test_the_tag_follows_every_input(monkeypatch):
    def tag(base="debian", data_stack=True, packages=()):
        return recipe.plan_image(base, data_stack=data_stack, packages=packages).tag

    assert tag(packages=["a", "b"]) == tag(packages=["b", "a"])
    tags = [tag(), tag(base="other"), tag(data_stack=False), tag(packages=["a"])]
    read = recipe._image_file
    for changed in ("Dockerfile", "install.sh", "data.lock", "supervisor.lock"):
        monkeypatch.setattr(recipe, "_image_file", lambda n, c=changed: read(n) + b"#" * (n == c))
        tags.append(tag())
    monkeypatch.undo()
    monkeypatch.setattr(recipe, "guest_source", lambda: {"worker.py": b""})
    assert len({*tags, tag()}) == 9
