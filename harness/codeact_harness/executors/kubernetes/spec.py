"""From a policy to a pod, and from the pod that the cluster reports to a verdict. No I/O."""

from __future__ import annotations

import math
import os
import re
import secrets
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from codeact_harness.common import parse_duration
from codeact_harness.executors.build.recipe import DEBIAN_IMAGE, plan_image
from codeact_harness.executors.linux.layout import scratch_sizes
from codeact_harness.executors.linux.rules import LABEL, OPEN_FILES, variables
from codeact_harness.policy import PathGrant, Policy
from codeact_proto import MAX_IDLE

Pod = Mapping[str, Any]

CONTAINER = "guest"
EXEC_BRIDGE = ["python3", "-S", "-m", "codeact_guest.pod.exec_bridge"]

# The kernel counts tasks by user over the whole node, so each pod gets a user of its own.
_USERS = range(2**24, 2**31 - 1)
_NO_MESH = {"istio.io/dataplane-mode": "none", "sidecar.istio.io/inject": "false"}
_WILL_NOT_PULL = ("ErrImagePull", "ImagePullBackOff", "ErrImageNeverPull", "InvalidImageName")
OTHER_ARCHITECTURE = (
    "The image is for another architecture than the node's. Build it with `codeact build "
    "--platform linux/amd64` (or linux/arm64), or choose the nodes with node_selector."
)


def _namespace() -> str:
    return os.environ.get("CODEACT_NAMESPACE", "").strip() or "codeact"


def _image() -> str:
    """Or else the tag that `codeact build` gives, for a local cluster that it was loaded into."""
    named = os.environ.get("CODEACT_IMAGE", "").strip()
    return named or plan_image(DEBIAN_IMAGE, data_stack=True, packages=()).tag


@dataclass(frozen=True, kw_only=True, eq=False)
class PodOptions:
    namespace: str = field(default_factory=_namespace)
    image: str = field(default_factory=_image)
    """One that `codeact build --tag` made, where the nodes can pull it."""
    runtime_class: str | None = None
    context: str | None = None
    kubeconfig: str | os.PathLike[str] | None = None
    """By default KUBECONFIG, ~/.kube/config, or the credentials of the pod that we run in."""
    node_selector: Mapping[str, str] = field(default_factory=dict)
    tolerations: Sequence[Mapping[str, Any]] = ()
    labels: Mapping[str, str] = field(default_factory=dict)
    image_pull_secrets: Sequence[str] = ()
    cpu_share: float = 0.1
    """How much of `Policy.cpus` to reserve. A guest mostly waits for its model."""
    start_timeout: float | str = 180
    """For scheduling, pulling and connecting together."""


def new_identity() -> tuple[str, int]:
    return f"codeact-{secrets.token_hex(8)}", secrets.choice(_USERS)


def pod_spec(
    options: PodOptions, policy: Policy, grants: Sequence[PathGrant], name: str, user: int
) -> dict[str, Any]:
    """Nothing secret goes here: the policy's variables travel over the channel."""
    scratch = list(scratch_sizes(policy, grants).items())
    resources = {"cpu": f"{round(policy.cpus * 1000)}m", "memory": str(policy.memory)}
    reserved = {**resources, "cpu": f"{max(1, round(policy.cpus * options.cpu_share * 1000))}m"}
    env = {**variables(policy, options.runtime_class), "USER": "guest"}
    limits = [str(policy.processes), str(OPEN_FILES)]
    container = {
        "name": CONTAINER,
        "image": options.image,
        "command": ["python3", "-m", "codeact_guest.supervisor", "pod", *limits],
        "env": [{"name": key, "value": value} for key, value in env.items()],
        "resources": {"requests": reserved, "limits": resources},
        "volumeMounts": [
            {"name": f"scratch-{number}", "mountPath": path}
            for number, (path, _) in enumerate(scratch)
        ],
        # Anyone may write this file, and it is on the node's disk. Here nobody can get to it.
        "terminationMessagePath": "/root/termination-log",
        "terminationMessagePolicy": "FallbackToLogsOnError",
        "securityContext": {
            "allowPrivilegeEscalation": False,
            "capabilities": {"drop": ["ALL"]},
            "readOnlyRootFilesystem": True,
        },
    }
    optional = {
        "runtimeClassName": options.runtime_class,
        "nodeSelector": dict(options.node_selector),
        "tolerations": [dict(toleration) for toleration in options.tolerations],
        "imagePullSecrets": [{"name": secret} for secret in options.image_pull_secrets],
    }
    longest = parse_duration(options.start_timeout) + MAX_IDLE + policy.lifetime
    return {
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": {
            "name": name,
            "labels": {**options.labels, **_NO_MESH, LABEL: "1"},
            "annotations": {"linkerd.io/inject": "disabled"},
        },
        "spec": {
            "containers": [container],
            "volumes": [
                {"name": f"scratch-{n}", "emptyDir": {"medium": "Memory", "sizeLimit": str(size)}}
                for n, (_, size) in enumerate(scratch)
            ],
            "restartPolicy": "Never",
            "activeDeadlineSeconds": math.ceil(longest),
            "terminationGracePeriodSeconds": 0,
            "automountServiceAccountToken": False,
            "enableServiceLinks": False,
            "hostname": "localhost",
            "dnsPolicy": "None",
            "dnsConfig": {"nameservers": ["127.0.0.1"]},
            "securityContext": {
                "runAsNonRoot": True,
                "runAsUser": user,
                "runAsGroup": user,
                "seccompProfile": {"type": "RuntimeDefault"},
            },
            **{key: value for key, value in optional.items() if value},
        },
    }


def additions(asked: Pod, admitted: Pod) -> list[str]:
    """What an admission webhook did that a guest could use, and could not notice from inside."""

    def names(pod: Pod, *path: str) -> set[str]:
        holder = pod["spec"]["containers"][0] if path[0] == "container" else pod["spec"]
        return {item.get("name", "?") for item in holder.get(path[-1]) or ()}

    lists = [("containers",), ("initContainers",), ("volumes",)]
    found = [
        f"{path[-1]}: {name}"
        for path in [*lists, ("container", "env"), ("container", "envFrom")]
        for name in sorted(names(admitted, *path) - names(asked, *path))
    ]
    container = admitted["spec"]["containers"][0]
    found += [f"env: {one['name']}" for one in container.get("env") or () if "valueFrom" in one]
    # These would run programs beside the guest, without its filter.
    found += [key for key in container if key.endswith("Probe") or key == "lifecycle"]
    changed = ("hostNetwork", "hostPID", "hostIPC", "runtimeClassName")
    # A cluster may give a runtime class to pods that ask for none.
    return found + [
        key
        for key in changed
        if (admitted["spec"].get(key) or None) != (wanted := asked["spec"].get(key))
        and (wanted or key != "runtimeClassName")
    ]


def millicpus(resources: Mapping[str, Any] | None) -> int:
    cpu = str((resources or {}).get("limits", {}).get("cpu", 0))
    return int(cpu[:-1]) if cpu.endswith("m") else round(float(cpu) * 1000)


def is_running(pod: Pod) -> bool:
    return "running" in _state(pod)


def obstacle(pod: Pod) -> tuple[str, bool]:
    """Why the pod does not run yet, with the remedy, and whether waiting can help."""
    waiting = _state(pod).get("waiting", {})
    reason = waiting.get("reason", "")
    message = waiting.get("message", "")
    if re.search("exec format error|no match for platform", f"{exit_reason(pod)} {message}"):
        return OTHER_ARCHITECTURE, False
    if ended := exit_reason(pod):
        return f"It {ended}. Check that its image came from `codeact build --tag`.", False
    if reason in _WILL_NOT_PULL:
        return (
            f"The node cannot pull {pod['spec']['containers'][0]['image']} ({reason}: {message}). "
            "Make it with `codeact build --tag NAME`, push it, and pass Kubernetes(image=NAME), "
            "with image_pull_secrets if it is private.",
            reason == "ErrImagePull",  # the kubelet tries again
        )
    if "Error" in reason:
        return f"{reason}: {message}. Check the image and the runtime class.", False
    for condition in pod.get("status", {}).get("conditions") or ():
        if condition["type"] == "PodScheduled" and condition["status"] == "False":
            return (
                f"It cannot be scheduled: {condition.get('message', '').rstrip('.')}. Lower the "
                "policy's cpus or memory, check node_selector, or add nodes.",
                True,
            )
    return f"It is still {reason or 'pending'}. See its events, or raise start_timeout.", True


def exit_reason(pod: Pod) -> str | None:
    """Completes "The guest ...", if the pod has ended."""
    status = pod.get("status", {})
    ended = _state(pod).get("terminated")
    for condition in status.get("conditions") or ():
        if condition["type"] == "DisruptionTarget" and condition["status"] == "True":
            return f"was evicted ({condition.get('reason')})"
    if status.get("reason"):
        return f"was ended by the cluster ({status['reason']}: {status.get('message', '')[:300]})"
    if pod["metadata"].get("deletionTimestamp"):
        return "was deleted"
    if ended and (words := ended.get("message", "").strip()):
        return f"stopped ({words[-500:]})"
    return "stopped" if ended or status.get("phase") in ("Failed", "Succeeded") else None


def ran_out_of_memory(pod: Pod) -> bool:
    ended = _state(pod).get("terminated", {})
    return bool(ended.get("reason") == "OOMKilled" and ended.get("exitCode") == 137)


def _state(pod: Pod) -> Mapping[str, Any]:
    statuses = pod.get("status", {}).get("containerStatuses") or [{}]
    return dict(statuses[0].get("state", {}))
