"""One running container."""

import contextlib
import secrets
import time
from collections.abc import Sequence
from typing import Any

import docker.errors

from codeact_harness.common import in_limited_thread, logged
from codeact_harness.errors import ExecutorError, PolicyError
from codeact_harness.executors.base import MountFailed
from codeact_harness.executors.container import preflight, spec
from codeact_harness.executors.container.attach import Attachment
from codeact_harness.executors.container.engine import ENGINE_ERRORS, Client, explain
from codeact_harness.executors.linux import rules
from codeact_harness.executors.linux.grpc_guest import GrpcGuest
from codeact_harness.executors.linux.mounts import check_mounts
from codeact_harness.policy import PathGrant, Policy
from codeact_harness.results import Stats
from codeact_proto.v1.executor_pb2 import GuestMessage, Ready

_REMOVAL_TIMEOUT = 30
_EXIT_REASON_TIMEOUT = 3
_LOOKUPS_AT_ONCE = 8


class ContainerGuest(GrpcGuest):
    """If it cannot be started, it is removed before the error is raised."""

    def __init__(
        self,
        client: Client,
        body: dict[str, Any],
        policy: Policy,
        grants: Sequence[PathGrant],
    ) -> None:
        # Named here, so that it can be removed even if Ctrl-C lands in the create call.
        self.name = f"codeact-{secrets.token_hex(8)}"
        self._client = client
        self._policy = policy
        self._runtime: str | None = body["HostConfig"].get("Runtime")
        self._is_disconnected = False
        self.grants = grants
        with contextlib.ExitStack() as cleanup:
            cleanup.callback(client.close)
            cleanup.callback(self._remove)
            try:
                client.create_container_from_config(body, self.name)
                if self._runtime and not self._has_runtime():
                    raise _runtime_ignored(self._runtime)
                attachment = Attachment(client, self.name)
                cleanup.callback(attachment.close)
                client.start(self.name)
            except docker.errors.APIError as error:
                if self._runtime and "runtime" in explain(error).lower().partition(":")[0]:
                    raise _runtime_ignored(self._runtime) from error
                if problem := self.start_remedy():
                    raise ExecutorError(problem) from error
                if body["HostConfig"]["Mounts"]:  # if they were not the cause, it will come again
                    raise MountFailed from error
                raise
            super().__init__(attachment, cleanup)

    async def receive(self) -> GuestMessage | None:
        message = await super().receive()
        # To the host's kernel, gVisor is one process, so it is killed whole and cannot say why.
        if message is None and rules.is_gvisor(self._runtime) and not self._is_disconnected:
            self.hung_up = True
            self.out_of_memory = await in_limited_thread(
                "containers", _LOOKUPS_AT_ONCE, self._ran_out_of_memory
            )
        return message

    def disconnect(self) -> None:
        self._is_disconnected = True
        super().disconnect()

    def check(self, ready: Ready) -> None:
        if rules.is_gvisor(self._runtime) and not ready.confinement.gvisor:
            raise _runtime_ignored(self._runtime)
        if ready.confinement.gvisor:
            with logged(f"read the limits of {self.name}", *ENGINE_ERRORS):  # they count as absent
                recorded = self._client.inspect_container(self.name)["HostConfig"]
                spec.fill_in_hidden(ready.confinement, recorded)
        check_mounts(self.grants, ready)
        if problems := rules.unmet(self._policy, self.grants, ready.confinement):
            raise PolicyError(
                f"The engine did not enforce the policy, so nothing ran: {'; '.join(problems)}. "
                f"Look for warnings in `docker info`. {preflight.DELEGATION}"
            )

    def measure(self) -> Stats | None:
        if not self._client.is_local:
            return None
        with logged(f"measure {self.name}", *ENGINE_ERRORS):
            return _as_stats(self._client.stats(self.name, stream=False, one_shot=True))
        return None

    def start_remedy(self) -> str | None:
        with logged("ask the engine about itself", *ENGINE_ERRORS):
            return preflight.obstacle(self._client.description, podman=self._client.is_podman)
        return None

    def _ran_out_of_memory(self) -> bool:
        """The container is removed as it ends, so only the engine's past events can tell."""
        wanted = {"container": self.name, "event": ["oom", "die"]}
        until = int(time.time()) + _EXIT_REASON_TIMEOUT
        with logged(f"ask why {self.name} ended", *ENGINE_ERRORS):
            events = self._client.events(since=1, until=until, filters=wanted, decode=True)
            with contextlib.closing(events):
                return bool(next(events, {}).get("Action") == "oom")
        return False

    def _has_runtime(self) -> bool:
        return bool(
            self._client.inspect_container(self.name)["HostConfig"]["Runtime"] == self._runtime
        )

    def _remove(self) -> None:
        self._client.timeout = _REMOVAL_TIMEOUT
        with logged(f"remove {self.name}", *ENGINE_ERRORS):
            try:
                self._client.remove_container(self.name, force=True, v=True)
            except docker.errors.APIError as error:
                if error.status_code != 404:  # the engine's own removal came first
                    with contextlib.suppress(docker.errors.NotFound):
                        self._client.wait(self.name, _REMOVAL_TIMEOUT, condition="removed")


def _as_stats(said: dict[str, Any]) -> Stats:
    """The engine leaves out the figures of a container that has ended."""
    memory = said.get("memory_stats") or {}
    pages = memory.get("stats") or {}
    cached = pages.get("active_file", 0) + pages.get("inactive_file", 0)
    processor = (said.get("cpu_stats") or {}).get("cpu_usage") or {}
    return Stats(
        memory=max(0, memory.get("usage", 0) - cached),
        cpu_time=processor.get("total_usage", 0) / 1e9,
        processes=(said.get("pids_stats") or {}).get("current", 0),
    )


def _runtime_ignored(runtime: str | None) -> PolicyError:
    return PolicyError(
        f"The engine would not use the runtime {runtime!r}, so nothing ran. Register it under "
        '"runtimes" in Docker\'s daemon.json. Podman takes a runtime only when its service starts.'
    )
