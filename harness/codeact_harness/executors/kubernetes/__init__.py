"""The Kubernetes executor. Its client is imported only when it is first used."""

from __future__ import annotations

import os
import re
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from codeact_harness.common import parse_duration, positive
from codeact_harness.errors import ConfigError, require
from codeact_harness.executors.base import Capabilities, Executor, Guest, Progress, to_stderr
from codeact_harness.executors.kubernetes import spec
from codeact_harness.executors.linux import rules
from codeact_harness.identity import ID_LABEL, Identity
from codeact_harness.policy import PathGrant, Policy

if TYPE_CHECKING:
    from codeact_harness.executors.kubernetes.cluster import Cluster


def check_name(name: str) -> str:
    if not re.fullmatch(r"[a-z0-9]([-a-z0-9]{0,61}[a-z0-9])?", str(name)):
        raise ConfigError(
            f"{name!r:.80} is not a Kubernetes name. Use lower-case letters, digits and hyphens."
        )
    return name


@dataclass(frozen=True, kw_only=True, eq=False)
class Kubernetes(spec.PodOptions, Executor):
    """Runs each sandbox as a pod.

    Args:
        image: Where the nodes can pull the image. The default is `$CODEACT_IMAGE`, or else the tag
            that `codeact build` makes.
        namespace: Keep nothing else in it. The default is `$CODEACT_NAMESPACE`, or else "codeact".
        kubeconfig: The default is `$KUBECONFIG`, ~/.kube/config, or the credentials of the pod that
            you run in.
        context: One of the kubeconfig's contexts.
        runtime_class: Such as that of gVisor or Kata.
        cpu_share: The part of `Policy.cpus` that a pod requests. Its limit is all of it.
        node_selector: As in a pod's spec.
        tolerations: As in a pod's spec.
        labels: More labels for each pod.
        image_pull_secrets: The names of secrets for the registry.
        start_timeout: Seconds for scheduling, pulling and connecting.
    """

    starts_at_once = 64  # A pod's start is mostly a wait for the cluster.
    boots_at_once = sys.maxsize  # The cluster spreads them.

    def __post_init__(self) -> None:
        check_name(self.namespace)
        if isinstance(self.image_pull_secrets, str):
            object.__setattr__(self, "image_pull_secrets", [self.image_pull_secrets])
        if not (isinstance(self.cpu_share, int | float) and 0 < self.cpu_share <= 1):
            raise ConfigError(
                f"cpu_share must be over 0 and at most 1, not {self.cpu_share!r:.60}."
            )
        positive("start_timeout", self.start_timeout or 0, parse_duration)

    @property
    def capabilities(self) -> Capabilities:
        return Capabilities(mounts=False, checkpoints=not rules.is_gvisor(self.runtime_class))

    def build(self, progress: Progress = to_stderr) -> str:
        """Check that there is a cluster to ask. The nodes pull the image themselves.

        Args:
            progress: It is called with each line of progress.
        """
        self._cluster()
        return self.image

    def describe(self, policy: Policy, grants: Sequence[PathGrant]) -> list[str]:
        return rules.describe(policy, grants)

    def start(
        self, policy: Policy, grants: Sequence[PathGrant], identity: Identity | None
    ) -> Guest:
        cluster = self._cluster()
        from codeact_harness.executors.kubernetes.guest import PodGuest

        cluster.sweep_if_due()
        pod = self._spec(policy, grants)
        if identity:
            pod["metadata"]["labels"][ID_LABEL] = identity.id
            # A label's value could not be any text.
            pod["metadata"]["annotations"] |= identity.prefixed_labels
        return PodGuest(cluster, pod, policy, grants, parse_duration(self.start_timeout))

    def _spec(self, policy: Policy, grants: Sequence[PathGrant]) -> dict[str, Any]:
        return spec.pod_spec(self, policy, grants, *spec.new_identity())

    def _cluster(self) -> Cluster:
        require("kubernetes", extra="kubernetes")
        from codeact_harness.executors.kubernetes.cluster import connect

        path = self.kubeconfig or os.environ.get("KUBECONFIG")
        return connect(os.fspath(path) if path else None, self.context, self.namespace)
