"""One sandbox's place on the server, and why a request may get none."""

import time
from collections.abc import Awaitable, Callable
from typing import Literal

from codeact.server.settings import Tenant
from codeact_harness.common import CancelScope, Latch
from codeact_harness.diagnostics import Resource
from codeact_harness.errors import ExecutorError
from codeact_harness.executors import Guest
from codeact_harness.identity import Identity
from codeact_harness.results import Stats

Route = Literal["remote", "run_code", "e2b"]
Obstacle = Resource | Literal["max_sandboxes", "max_queue", "concurrency", "bodies", "draining"]

TENANT_LABEL = "server.tenant"
_OBSTACLES: dict[Obstacle, str] = {
    "memory": "its machine is short of memory",
    "processes": "its machine is short of processes",
    "descriptors": "it is near its limit on open files",
    "max_sandboxes": "this tenant has all the sandboxes that its max_sandboxes allows",
    "max_queue": "this tenant has all the waiting requests that its max_queue allows",
    "concurrency": "it has more requests than it can serve",
    "bodies": "this tenant's waiting requests are too large",
    "draining": "it is shutting down",
}


class Busy(ExecutorError):
    """Nothing has run, and the same request may succeed later."""

    def __init__(self, obstacle: Obstacle) -> None:
        super().__init__(f"The server has no room, since {_OBSTACLES[obstacle]}. Try again.")
        self.obstacle = obstacle


async def _no_stats() -> Stats | None:
    return None


class Lease:
    """It waits, then holds a turn, and lasts until its guest is gone."""

    def __init__(self, tenant: Tenant, route: Route, scope: CancelScope) -> None:
        self.tenant = tenant
        self.route = route
        self.scope = scope
        """Its holder destroys the guest when this stops."""
        self.identify(Identity.new())
        self.since = time.monotonic()
        """When it began to wait, and then when it was admitted."""
        self.admitted = Latch()
        self.released = Latch()
        self.guest: Guest | None = None
        self.ask_guest_for_stats: Callable[[], Awaitable[Stats | None]] = _no_stats
        self.end_reason: str | None = None
        """It completes "The guest ..."."""

    def identify(self, identity: Identity) -> None:
        self.id = identity.id
        self.labels = identity.labels

    @property
    def identity(self) -> Identity:
        """For its container and the audit log. No client can pass for another tenant there."""
        return Identity(self.id, {**self.labels, TENANT_LABEL: self.tenant.name})

    def attach(self, guest: Guest) -> None:
        self.guest = guest

    def measure(self) -> Stats | None:
        """This may block."""
        return self.guest.measure() if self.guest else Stats()

    def end(self, reason: str) -> None:
        """The first reason stands."""
        self.end_reason = self.end_reason or reason
        self.scope.cancel()
