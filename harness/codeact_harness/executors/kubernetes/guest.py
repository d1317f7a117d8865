"""One running pod."""

import asyncio
import contextlib
import time
from collections.abc import Sequence

from codeact_harness.common import in_limited_thread, io_loop, printable
from codeact_harness.errors import ExecutorError, PolicyError
from codeact_harness.executors.kubernetes import spec
from codeact_harness.executors.kubernetes.channel import ExecChannel
from codeact_harness.executors.kubernetes.cluster import Cluster, Refused
from codeact_harness.executors.linux import rules
from codeact_harness.executors.linux.grpc_guest import GrpcGuest
from codeact_harness.policy import PathGrant, Policy
from codeact_proto import HEARTBEAT_INTERVAL, HEARTBEAT_TIMEOUT
from codeact_proto.v1.executor_pb2 import GuestMessage, Ready

_REMOVAL_TIMEOUT = 10
# The kubelet looks at its containers once a second.
_EXIT_REASON_TIMEOUT = 3
_LOOKUPS_AT_ONCE = 8


class PodGuest(GrpcGuest):
    """If it cannot be started, or the cluster altered it, it is deleted before the error."""

    def __init__(
        self,
        cluster: Cluster,
        pod: spec.Pod,
        policy: Policy,
        grants: Sequence[PathGrant],
        start_timeout: float,
    ) -> None:
        self.name: str = pod["metadata"]["name"]
        self._cluster = cluster
        self._policy = policy
        self._runtime: str | None = pod["spec"].get("runtimeClassName")
        self._is_disconnected = asyncio.Event()
        self.grants = grants
        deadline = time.monotonic() + start_timeout
        with contextlib.ExitStack() as cleanup:
            try:
                admitted = cluster.create(pod, deadline)
            except BaseException:  # it may have got through all the same
                cluster.delete(self.name, 0)
                raise
            cleanup.callback(lambda: cluster.delete(self.name, time.monotonic() + _REMOVAL_TIMEOUT))
            self._resources = admitted["spec"]["containers"][0].get("resources")
            if added := spec.additions(pod, admitted):
                raise PolicyError(
                    f"The cluster changed the pod, so nothing ran ({printable('; '.join(added))}). "
                    f"Exempt the namespace {cluster.namespace} from its mutating webhooks."
                )
            self._await_running(deadline)
            channel = ExecChannel(cluster.exec_bridge(self.name, deadline))
            cleanup.callback(channel.close)
            super().__init__(channel, cleanup)
        io_loop.spawn(self._keep_heartbeat())

    async def receive(self) -> GuestMessage | None:
        message = await super().receive()
        if message is None:
            self.hung_up = True
            await self._await_exit_reason()
        return message

    def check(self, ready: Ready) -> None:
        found = ready.confinement
        if rules.is_gvisor(self._runtime) and not found.gvisor:
            raise PolicyError(
                f"The runtime class {self._runtime!r} is not gVisor, so nothing ran. Fix it."
            )
        if found.gvisor:  # it hides its cgroup, so go by what the cluster has recorded
            found.millicpus = spec.millicpus(self._resources)
        if problems := rules.unmet(self._policy, self.grants, found):
            raise PolicyError(
                f"The cluster did not enforce the policy, so nothing ran: {'; '.join(problems)}. "
                "Use nodes without swap and with CPU quotas on, and a namespace without a mesh."
            )
        if found.no_loopback and self._policy.allow_hosts:
            raise PolicyError(
                "allow_hosts needs a node with Linux 5.9 or later, and not gVisor. Choose such "
                "nodes, or do the fetching in a tool."
            )

    def start_remedy(self) -> str | None:
        return spec.OTHER_ARCHITECTURE if "exec format error" in self.exit_reason else None

    def disconnect(self) -> None:
        self._is_disconnected.set()
        super().disconnect()

    async def _keep_heartbeat(self) -> None:
        """An exec session can die without a sign, as when its node does."""
        silent_for = 0
        while silent_for <= HEARTBEAT_TIMEOUT:
            self.call.has_heard = False
            with contextlib.suppress(TimeoutError):
                await asyncio.wait_for(self._is_disconnected.wait(), HEARTBEAT_INTERVAL)
                return
            if self.call.has_heard:
                silent_for = 0
            else:
                silent_for += HEARTBEAT_INTERVAL
                self.call.ping()
        self.call.end("UNAVAILABLE: it did not answer a ping")

    async def _await_exit_reason(self) -> None:
        give_up = time.monotonic() + _EXIT_REASON_TIMEOUT
        while not self._is_disconnected.is_set():
            is_known = await in_limited_thread("pods", _LOOKUPS_AT_ONCE, self._read_exit_reason)
            if is_known or time.monotonic() >= give_up:
                return
            await asyncio.sleep(0.25)

    def _await_running(self, deadline: float) -> None:
        problem = "It was not seen in time. Raise start_timeout."
        for pod in self._cluster.watch(self.name, deadline):
            if spec.is_running(pod):
                return
            problem, may_pass = spec.obstacle(pod)
            if not may_pass:
                break
        raise ExecutorError(printable(f"The pod {self.name} did not start. {problem}"))

    def _read_exit_reason(self) -> bool:
        try:
            pod = self._cluster.read(self.name, 0)
        except Refused as error:
            self.exit_reason = (
                "was evicted or deleted" if error.status == 404 else "could not be reached"
            )
            return True
        self.out_of_memory = spec.ran_out_of_memory(pod)
        self.exit_reason = printable(spec.exit_reason(pod) or "lost its connection")
        return spec.exit_reason(pod) is not None
