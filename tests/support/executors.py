"""The executors under test, and weakened ones for the controls."""

import contextlib
import dataclasses
import functools
import os
from collections.abc import Callable

import psutil

from codeact import (
    Bubblewrap,
    Container,
    ExecutorError,
    Kubernetes,
    PolicyError,
    Pyodide,
    Remote,
    Sandbox,
)
from codeact_harness.executors.container.engine import connect
from codeact_harness.executors.linux.rules import LABEL
from codeact_proto import OPEN_FILES_VARIABLE
from tests.support import bubblewrap, cluster
from tests.support.server import through_server

# `make test-podman`, `make test-gvisor` and `make test-vm` set these.
CONTAINER = Container(
    host=os.environ.get("TEST_ENGINE"),
    runtime=os.environ.get("TEST_RUNTIME"),
    image=os.environ.get("TEST_IMAGE"),
)
SLOWDOWN = float(os.environ.get("TEST_SLOWDOWN", "1"))
PYODIDE = Pyodide()
ON_CLUSTER = cluster.ADMIN is not None
ON_BUBBLEWRAP = bubblewrap.UNDER_TEST is not None
# The guests are then bubblewrap's, behind a server.
ON_SERVER = bool(os.environ.get("TEST_REMOTE"))
ON_ENGINE = not (ON_CLUSTER or ON_BUBBLEWRAP)
EXECUTORS = {
    "container": Kubernetes() if ON_CLUSTER else bubblewrap.UNDER_TEST or CONTAINER,
    "pyodide": PYODIDE,
}
if ON_SERVER:
    EXECUTORS["container"] = Remote()


@functools.cache
def missing_engine():
    """Why the container's tests cannot run. In CI there is no such excuse, and they fail."""
    try:
        if ON_ENGINE:
            connect(CONTAINER.host).close()
    except ExecutorError as error:
        return None if os.environ.get("CI") else str(error)
    return None


@functools.cache
def quickest():
    """To start, of the executors that this machine can have."""
    with contextlib.suppress(ExecutorError, PolicyError), Sandbox("bubblewrap"):
        return "bubblewrap"
    return "pyodide" if missing_engine() else "container"


def quickest_linux():
    return Bubblewrap() if quickest() == "bubblewrap" else CONTAINER


def real_name(place):
    """What really runs where a test asks for "container"."""
    if place != "container":
        return place
    if not ON_ENGINE:
        return EXECUTORS[place].name
    if CONTAINER.runtime:
        return "gvisor"
    return "podman" if "podman" in (CONTAINER.host or "") else "docker"


WITHOUT_OWN_SECCOMP = [
    *("python3", "-c"),
    "from codeact_guest.linux import seccomp; seccomp.install = lambda: None\n"
    "import codeact_guest.supervisor.__main__",
]
ON_GVISOR = CONTAINER.runtime is not None

# The change to the spec that takes away what each probe looks for.
RELAXED = {
    "user": {"User": "0:0"},
    "capabilities": {"host_config": {"CapAdd": ["CHOWN"]}},
    "no_new_privileges": {"host_config": {"SecurityOpt": []}, "Cmd": WITHOUT_OWN_SECCOMP},
    "engine_seccomp": {"host_config": {"SecurityOpt": ["no-new-privileges", "seccomp=unconfined"]}},
    "read_only_root": {
        "host_config": {"ReadonlyRootfs": False, "Tmpfs": {"/tmp": "size=1m,mode=1777"}}
    },
    "no_network": {
        "NetworkDisabled": False,
        "Hostname": "",
        "host_config": {"NetworkMode": "host"},
    },
    "open_files": {"ulimits": {"nofile": 2048}},
    "own_seccomp": {"Cmd": WITHOUT_OWN_SECCOMP},
    "memory": {"host_config": {"Memory": 1 << 30, "MemorySwap": 1 << 30}},
    "cpus": {"host_config": {"CpuQuota": 150_000}},
    "processes": {"host_config": {"PidsLimit": 2000}},
    "shm": {"host_config": {"ShmSize": 64 << 20}},
    "devices": {
        "host_config": {
            "Devices": [
                {"PathOnHost": "/dev/null", "PathInContainer": "/dev/sda", "CgroupPermissions": "r"}
            ]
        }
    },
}


@dataclasses.dataclass(frozen=True, kw_only=True)
class Altered(Container):
    """The real container spec with one change. Users have no such option."""

    change: Callable[[dict], object]
    checked: bool

    def _spec(self, *arguments):
        self.change(body := super()._spec(*arguments))
        return body

    def start(self, *arguments):
        guest = super().start(*arguments)
        if not self.checked:
            guest.check = lambda ready: None
        return guest


def altered(*, checked=False, host_config=(), ulimits=(), **top_level):
    def change(body):
        body.update(top_level)
        body["HostConfig"].update(host_config)
        for limit in body["HostConfig"]["Ulimits"]:
            if (name := limit["Name"]) in ulimits:
                limit.update(Soft=ulimits[name], Hard=ulimits[name])
        if ulimits:
            body["Env"] = [one for one in body["Env"] if not one.startswith(OPEN_FILES_VARIABLE)]

    return Altered(**dataclasses.asdict(CONTAINER), change=change, checked=checked)


def labelled(label):
    """Its containers can be found before the host knows their names."""
    return altered(checked=True, Labels={LABEL: "1", label: "1"})


def on_bubblewrap(*, checked=False, **changes):
    executor = bubblewrap.altered(checked=checked, **changes)
    return through_server(executor, checked=checked) if ON_SERVER else executor


def relaxed(protection, *, checked=False):
    if ON_CLUSTER:
        return cluster.AlteredPod(change=cluster.RELAXED_POD[protection], checked=checked)
    if ON_BUBBLEWRAP:
        return on_bubblewrap(checked=checked, **bubblewrap.RELAXED[protection])
    return altered(checked=checked, **RELAXED[protection])


def running(command):
    """With another program in the supervisor's place."""
    if ON_CLUSTER:
        return cluster.AlteredPod(change=cluster.run_instead(command))
    if ON_BUBBLEWRAP:
        return on_bubblewrap(code=command[-1].replace(".supervisor.__main__", ".bubblewrap"))
    return altered(Cmd=command)


def session_of(box):
    return box._core.lifecycle.current


def guest_of(box):
    return session_of(box).guest


def identify(box):
    return name_of(guest_of(box))


def name_of(guest):
    """A container's name, or Deno's pid."""
    return guest.name


def exists(guest):
    if guest.isdigit():
        try:
            return psutil.Process(int(guest)).status() != psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return False
    if bubblewrap.processes_of(guest):
        return True
    if ON_CLUSTER:
        return cluster.is_running(guest)
    if ON_BUBBLEWRAP or missing_engine():
        return False
    with connect(CONTAINER.host) as engine:
        return bool(engine.containers(all=True, filters={"name": guest}))


def kill(guest):
    if guest.isdigit():
        psutil.Process(int(guest)).kill()
    elif bubblewrap.processes_of(guest):
        bubblewrap.supervisor_of(guest).kill()
    elif ON_CLUSTER:
        cluster.kill(guest)
    else:
        with connect(CONTAINER.host) as engine:
            engine.kill(guest)
