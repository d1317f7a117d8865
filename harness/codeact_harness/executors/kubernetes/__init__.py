"""The Kubernetes executor. Its client is imported only when it is first used."""

import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from codeact_harness.common.units import parse_duration, positive
from codeact_harness.errors import ConfigError, require
from codeact_harness.executors.base import Executor, Guest, Progress, to_stderr
from codeact_harness.executors.build.recipe import DEBIAN_IMAGE, plan_image
from codeact_harness.executors.container import spec as container
from codeact_harness.executors.kubernetes import spec
from codeact_harness.policy.grants import PathGrant, as_copies
from codeact_harness.policy.policy import Policy

if TYPE_CHECKING:
    from codeact_harness.executors.kubernetes.cluster import Cluster

_WHY_COPIED = "a pod cannot mount it"


def check_name(name: str) -> str:
    if not re.fullmatch(r"[a-z0-9]([-a-z0-9]{0,61}[a-z0-9])?", str(name)):
        raise ConfigError(
            f"{name!r:.80} is not a Kubernetes name. Use lower-case letters, digits and hyphens."
        )
    return name


def _namespace() -> str:
    return os.environ.get("CODEACT_NAMESPACE", "").strip() or "codeact"


def _image() -> str:
    """Or else the tag that `codeact build` gives, for a local cluster that it was loaded into."""
    named = os.environ.get("CODEACT_IMAGE", "").strip()
    return named or plan_image(DEBIAN_IMAGE, data_stack=True, packages=()).tag


@dataclass(frozen=True, kw_only=True, eq=False)
class Kubernetes(Executor):
    """Runs each sandbox as a pod."""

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

    def __post_init__(self) -> None:
        check_name(self.namespace)
        if isinstance(self.image_pull_secrets, str):
            object.__setattr__(self, "image_pull_secrets", [self.image_pull_secrets])
        if not (isinstance(self.cpu_share, int | float) and 0 < self.cpu_share <= 1):
            raise ConfigError(
                f"cpu_share must be over 0 and at most 1, not {self.cpu_share!r:.60}."
            )
        positive("start_timeout", self.start_timeout or 0, parse_duration)

    def build(self, progress: Progress = to_stderr) -> str:
        """The nodes pull the image, so this only checks that there is a cluster to ask."""
        self._cluster()
        return self.image

    def describe(self, policy: Policy, grants: Sequence[PathGrant]) -> list[str]:
        container.has_checkpoints(policy, self.runtime_class)
        return container.describe(policy, as_copies(grants, _WHY_COPIED))

    def start(self, policy: Policy, grants: Sequence[PathGrant] = ()) -> Guest:
        cluster = self._cluster()
        from codeact_harness.executors.kubernetes.guest import PodGuest

        copies = as_copies(grants, _WHY_COPIED)
        cluster.sweep_if_due()
        pod = self._spec(policy, copies)
        return PodGuest(cluster, pod, policy, copies, parse_duration(self.start_timeout))

    def _spec(self, policy: Policy, grants: Sequence[PathGrant]) -> dict[str, Any]:
        return spec.pod_spec(self, policy, grants, *spec.new_identity())

    def _cluster(self) -> "Cluster":
        require("kubernetes", extra="kubernetes")
        from codeact_harness.executors.kubernetes.cluster import connect

        path = self.kubeconfig or os.environ.get("KUBECONFIG")
        return connect(os.fspath(path) if path else None, self.context, self.namespace)
