"""Reads the machine's gauges for admission, and ends sandboxes when the machine runs short.

Guests may together be allowed more than the machine has, since most use little. No new one is
admitted into the headroom. If those that are alive grow into half of it, the largest are ended.
"""

import asyncio
import logging
import time
from collections.abc import Callable, Mapping, Sequence

from codeact.server import eviction
from codeact.server.admission import Admission
from codeact.server.lease import Lease
from codeact.server.logs import log
from codeact.server.metrics import Metrics
from codeact_harness.common import CancelScope, logger, off_loop
from codeact_harness.diagnostics import Gauge, Resource

Gauges = Mapping[Resource, Sequence[Gauge]]

_INTERVAL = 0.1
# Most waits end by themselves, as short sandboxes do.
_STARVED_AFTER = 2
_DYING_TIME = 2


class Watchdog:
    def __init__(
        self,
        read_gauges: Callable[[], Gauges],
        headroom: float,
        admission: Admission,
        metrics: Metrics,
    ) -> None:
        self._read_gauges = read_gauges
        self._headroom = headroom
        self._admission = admission
        self._metrics = metrics
        self._next_look_at_shares = 0.0

    async def watch(self) -> None:
        while True:
            await asyncio.sleep(_INTERVAL)
            try:
                await self.look()
            except Exception:  # as when there is no descriptor left to read a gauge with
                logger.exception("could not read the machine's gauges")
                self._admission.note_gauges({"descriptors": 0}, self._admission.started)

    async def look(self) -> None:
        started = self._admission.started
        gauges = await off_loop(self._read_gauges)
        spare = _free_beyond(gauges, self._headroom)
        self._admission.note_gauges(spare, started)
        for resource, amount in spare.items():
            self._metrics.spare.labels(resource).set(amount)

        # A guest's descriptors here do not grow, so admission alone bounds them.
        for resource, amount in _free_beyond(gauges, self._headroom / 2).items():
            if amount < 0 and resource != "descriptors":
                await self._evict(eviction.to_free(await self._uses(resource), -amount), resource)
                return
        if time.monotonic() >= self._next_look_at_shares:
            await self._share_out(spare)

    async def _share_out(self, spare: Mapping[Resource, int]) -> None:
        admission = self._admission
        long_ago = time.monotonic() - _STARVED_AFTER
        starved = [lease for lease in admission.first_in_lines() if lease.since < long_ago]
        for resource, amount in spare.items():
            waiting = {one.tenant.name for one in starved if admission.obstacle(one) == resource}
            if not waiting:
                continue
            victims = eviction.for_fairness(await self._uses(resource), waiting, amount)
            await self._evict(victims, resource)
            if not victims:  # Measuring every guest is costly.
                self._next_look_at_shares = time.monotonic() + _STARVED_AFTER
            return

    async def _uses(self, resource: Resource) -> eviction.Uses[Lease]:
        leases = [lease for lease in self._admission.leases if not lease.scope.stopped]
        amounts = await off_loop(lambda: [_use(lease, resource) for lease in leases])
        uses: dict[str, dict[Lease, int]] = {}
        for lease, amount in zip(leases, amounts, strict=True):
            uses.setdefault(lease.tenant.name, {})[lease] = amount
        return uses

    async def _evict(self, victims: Sequence[Lease], resource: Resource) -> None:
        for lease in victims:
            lease.end(f"was ended by the server, which was short of {resource}")
            self._metrics.evictions.labels(lease.tenant.name, resource).inc()
            log(
                "evicted", logging.WARNING, tenant=lease.tenant.name, id=lease.id, short_of=resource
            )
        patience = CancelScope(timeout=_DYING_TIME)
        for lease in victims:  # or the next look would find the same shortage
            await patience.wait(lease.released)


def _free_beyond(gauges: Gauges, fraction: float) -> dict[Resource, int]:
    return {
        resource: min(gauge.free - int(gauge.total * fraction) for gauge in its_gauges)
        for resource, its_gauges in gauges.items()
        if its_gauges
    }


def _use(lease: Lease, resource: Resource) -> int:
    if resource == "descriptors":
        return 1
    stats = lease.measure()
    if stats is None:
        return 0
    return stats.memory if resource == "memory" else stats.processes
