"""The test cluster as its administrator sees it, and weakened pods for the controls."""

import dataclasses
import json
import os
import subprocess
from collections.abc import Callable

from codeact import Kubernetes
from tests.support.waiting import eventually

# `make test-cluster` sets this. KUBECONFIG has the least RBAC, and is all that the product gets.
ADMIN = os.environ.get("TEST_CLUSTER")


def kubectl(*arguments, given=None, check=True):
    command = ["kubectl", "--kubeconfig", ADMIN, *arguments]
    text = given if given is None or isinstance(given, str) else json.dumps(given)
    done = subprocess.run(command, input=text, capture_output=True, text=True, timeout=90)
    assert not (check and done.returncode), done.stderr
    return done.stdout


def find_pod(name):
    found = kubectl("get", "pods", "-A", "--field-selector", f"metadata.name={name}", "-o", "json")
    return next(iter(json.loads(found)["items"]), None)


def is_running(name):
    pod = find_pod(name)
    return pod is not None and pod["status"]["phase"] in ("Pending", "Running")


def kill(name):
    """The pod's object goes at once, and its processes when the kubelet gets to them."""

    def ctr(*arguments):
        return subprocess.check_output(["ctr", "-n", "k8s.io", *arguments], text=True).splitlines()

    its = ctr("containers", "ls", "-q", f'labels."io.kubernetes.pod.name"=={name}')
    kubectl("-n", "codeact", "delete", "pod", name, "--force", "--grace-period=0")
    assert eventually(lambda: not set(its) & set(ctr("tasks", "ls", "-q")))


@dataclasses.dataclass(frozen=True, kw_only=True, eq=False)
class AlteredPod(Kubernetes):
    """The real pod spec with one change, in a namespace that permits it."""

    change: Callable[[dict, dict], object]
    checked: bool = False
    namespace: str = "relaxed"

    def _spec(self, *arguments):
        pod = super()._spec(*arguments)
        self.change(pod["spec"], pod["spec"]["containers"][0])
        return pod

    def start(self, *arguments):
        guest = super().start(*arguments)
        if not self.checked:
            guest.check = lambda ready: None
        return guest


def run_first(code):
    """Start the supervisor after `code`."""
    return run_instead(["python3", "-c", f"{code}\nimport codeact_guest.supervisor.__main__"])


def run_instead(command):
    return lambda pod, guest: guest.update(command=[*command, *guest["command"][3:]])


def without(*functions):
    lines = [f"seccomp.{name} = lambda: None" for name in functions]
    return run_first("\n".join(["from codeact_guest.linux import seccomp", *lines]))


def _as_root(pod, guest):
    pod["securityContext"].update(runAsNonRoot=False, runAsUser=0)


def _with_privileges(pod, guest):
    without("install", "close_network")(pod, guest)
    guest["securityContext"]["allowPrivilegeEscalation"] = True


def _with_writable_root(pod, guest):
    guest["securityContext"]["readOnlyRootFilesystem"] = False


def _with_device(pod, guest):
    pod["volumes"].append({"name": "device", "hostPath": {"path": "/dev/null"}})
    guest["volumeMounts"].append({"name": "device", "mountPath": "/dev/sda"})


RELAXED_POD = {
    "user": _as_root,
    "capabilities": lambda _, guest: guest["securityContext"]["capabilities"].update(add=["CHOWN"]),
    "no_new_privileges": _with_privileges,
    "engine_seccomp": lambda pod, _: pod["securityContext"]["seccompProfile"].update(
        type="Unconfined"
    ),
    "own_seccomp": without("install", "close_network"),
    "read_only_root": _with_writable_root,
    "no_network": without("close_network"),
    "open_files": lambda _, guest: guest.update(command=[*guest["command"][:-1], "2048"]),
    "devices": _with_device,
    "memory": lambda _, guest: guest["resources"]["limits"].update(memory="1Gi"),
    "cpus": lambda _, guest: guest["resources"]["limits"].update(cpu="1500m"),
    "processes": lambda _, guest: guest.update(command=[*guest["command"][:-2], "2000", "1024"]),
    "shm": lambda pod, _: pod["volumes"][-1]["emptyDir"].update(sizeLimit="64Mi"),
}
