"""Decides when each request gets its sandbox.

A lease needs room in its tenant's quota, room on the machine, and a turn. A sandbox holds
its turn while it starts, and a program holds one until it has been answered. A tenant that holds
less than an equal share of the turns gets one at once, even if the others have taken them all.
"""

import contextlib
import math
import time
from collections import Counter, OrderedDict, defaultdict
from collections.abc import AsyncIterator, Iterator, Mapping, Sequence

from codeact.server.lease import Busy, Lease, Obstacle, Route
from codeact.server.metrics import Metrics
from codeact.server.settings import Tenant
from codeact_harness.common import CancelScope
from codeact_harness.diagnostics import Resource

# What a new guest is expected to take, until the gauges have been read with it alive.
_COST_OF_A_START: dict[Resource, int] = {"memory": 32 << 20, "processes": 16, "descriptors": 8}

_Line = OrderedDict[Lease, None]


class Admission:
    def __init__(
        self, tenants: Sequence[Tenant], turns: Mapping[Route, int], metrics: Metrics
    ) -> None:
        self.tenants = tenants
        self.leases: set[Lease] = set()
        """Those that have been admitted."""
        self.started = 0
        """How many have given back their turn and lived on."""
        self._turns = turns
        self._metrics = metrics
        self._lines: dict[tuple[Tenant, Route], _Line] = {}
        self._with_turn: set[Lease] = set()
        self._live_of: Counter[Tenant] = Counter()
        self._waiting_of: Counter[Tenant] = Counter()
        self._turns_in: defaultdict[Route, Counter[Tenant]] = defaultdict(Counter)
        self._spare: Mapping[Resource, int] = {}
        self._started_and_seen = 0

    @contextlib.asynccontextmanager
    async def admitting(self, lease: Lease, max_wait: float) -> AsyncIterator[None]:
        """Raise Busy if there is no room in time. The guest must be gone when the block ends."""
        try:
            await self._wait_in_line(lease, max_wait)
            yield
        finally:
            self._release(lease)

    def note_started(self, lease: Lease) -> None:
        self.started += 1
        self._end_turn(lease)
        self._admit_waiting()

    def note_gauges(self, spare: Mapping[Resource, int], started_before: int) -> None:
        """`spare` is what was free beyond the headroom, after so many had `started`."""
        self._spare = spare
        self._started_and_seen = started_before
        self._admit_waiting()

    def first_in_lines(self) -> Iterator[Lease]:
        return (next(iter(line)) for line in self._lines.values())

    def waiting(self) -> list[Lease]:
        return [lease for line in self._lines.values() for lease in line]

    def obstacle(self, lease: Lease) -> Obstacle | None:
        if self._live_of[lease.tenant] >= lease.tenant.max_sandboxes:
            return "max_sandboxes"
        turns = self._turns[lease.route]
        has_its_share = self._turns_held(lease) >= math.ceil(turns / len(self.tenants))
        if has_its_share and self._turns_in[lease.route].total() >= turns:
            return "concurrency"
        unseen = len(self._with_turn) + self.started - self._started_and_seen
        for resource, spare in self._spare.items():
            if spare < (unseen + 1) * _COST_OF_A_START[resource]:
                return resource
        return None

    async def _wait_in_line(self, lease: Lease, max_wait: float) -> None:
        tenant = lease.tenant
        self._join_line(lease)
        try:
            self._admit_waiting()
            if not lease.admitted.done() and self._waiting_of[tenant] > tenant.max_queue:
                raise Busy("max_queue")
            if not await CancelScope(lease.scope, max_wait).wait(lease.admitted):
                lease.scope.check()
                raise Busy(self.obstacle(lease) or "concurrency")
        finally:
            if not lease.admitted.done():
                self._leave_line(lease)

    def _admit_waiting(self) -> None:
        while True:
            ready = [lease for lease in self.first_in_lines() if not self.obstacle(lease)]
            if not ready:
                return
            self._admit(min(ready, key=lambda lease: (self._turns_held(lease), lease.since)))

    def _admit(self, lease: Lease) -> None:
        self._leave_line(lease)
        self.leases.add(lease)
        self._live_of[lease.tenant] += 1
        self._with_turn.add(lease)
        self._turns_in[lease.route][lease.tenant] += 1
        now = time.monotonic()
        self._metrics.waits.labels(lease.tenant.name, lease.route).observe(now - lease.since)
        self._metrics.sandboxes.labels(lease.tenant.name, lease.route).inc()
        lease.since = now
        lease.admitted.set()

    def _release(self, lease: Lease) -> None:
        if lease in self.leases:
            self.leases.remove(lease)
            self._live_of[lease.tenant] -= 1
            self._metrics.sandboxes.labels(lease.tenant.name, lease.route).dec()
            self._end_turn(lease)
            self._admit_waiting()
        lease.released.set()

    def _turns_held(self, lease: Lease) -> int:
        return self._turns_in[lease.route][lease.tenant]

    def _end_turn(self, lease: Lease) -> None:
        if lease in self._with_turn:
            self._with_turn.remove(lease)
            self._turns_in[lease.route][lease.tenant] -= 1

    def _join_line(self, lease: Lease) -> None:
        self._lines.setdefault((lease.tenant, lease.route), OrderedDict())[lease] = None
        self._waiting_of[lease.tenant] += 1
        self._metrics.queued.labels(lease.tenant.name, lease.route).inc()

    def _leave_line(self, lease: Lease) -> None:
        line = self._lines[lease.tenant, lease.route]
        del line[lease]
        if not line:
            del self._lines[lease.tenant, lease.route]
        self._waiting_of[lease.tenant] -= 1
        self._metrics.queued.labels(lease.tenant.name, lease.route).dec()
