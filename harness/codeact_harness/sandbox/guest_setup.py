"""Makes a new guest ready for one sandbox: its network, its tools, its files and its state."""

import dataclasses
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING

from codeact_harness.audit import Audit
from codeact_harness.common import CancelScope, Promise, clock, compute
from codeact_harness.identity import Identity
from codeact_harness.notes import Notes
from codeact_harness.policy import PathGrant, Policy
from codeact_harness.sandbox.files.write_paths import WritePaths
from codeact_harness.sandbox.snapshots.restore import Restoration
from codeact_harness.session.environment import Environment, left_out_of
from codeact_harness.session.session import Session
from codeact_harness.session.source import GuestSource
from codeact_harness.session.tunnels import Tunnels
from codeact_harness.tools.toolbox import Toolbox
from codeact_proto.v1.executor_pb2 import Assignment, HostMessage, ToolStub

if TYPE_CHECKING:
    from codeact_harness.egress.gate import Gate

# The host's clock decides. The guest's own is for when the host is frozen.
_LIFETIME_MARGIN = 2
_FORKED = "This is a fork, so its changes here stay in it and are not saved for the user: {}."

Grants = Sequence[PathGrant]


@dataclasses.dataclass
class GuestSetup:
    """The lifecycle says when each of these happens, and has them happen one at a time."""

    source: GuestSource
    policy: Policy
    identity: Identity
    toolbox: Toolbox
    audit: Audit
    notes: Notes
    write_paths: WritePaths
    _gate: "Gate | None" = None
    _earlier_traffic: int = 0

    @property
    def traffic(self) -> int:
        """The bytes that all its guests have sent and received."""
        return self._earlier_traffic + (self._gate.traffic if self._gate else 0)

    async def expect(
        self, start: Callable[[Grants], Promise[Session]]
    ) -> tuple[Environment, Promise[Session]]:
        grants = await self.write_paths.survey()
        return await self.source.expect(self.policy, grants, lambda: start(grants))

    async def open(self, grants: Grants | None, life: CancelScope) -> Session:
        """Start a guest, and copy the granted paths in. The first one starts `life`'s clock."""
        if grants is None:
            grants = await self.write_paths.survey()
        tunnels = await self._tunnels()
        session = await self.source.open_session(self.policy, grants, life, self.identity)
        try:
            self.audit.guest = session.guest.name
            session.guest.identify(self.identity)
            session.tunnels = tunnels
            life.deadline = min(life.deadline, clock.now() + self.policy.lifetime)
            await self.assign(session, life)
            await self.write_paths.copy_in(session, life)
        except BaseException:
            await session.close()
            raise
        for note in left_out_of(grants):
            self.notes.add(note, has_priority=True)
        return session

    async def assign(self, session: Session, life: CancelScope) -> None:
        """Tell the guest its tools and its lifetime."""
        tools = self.toolbox.tools
        stubs = await compute(lambda: tools.for_guest) if tools else []
        seconds = max(0, life.remaining) + _LIFETIME_MARGIN
        answers = [ToolStub(name=name, answers=True) for name in self.toolbox.answer_names]
        assignment = Assignment(
            lifetime_ms=round(seconds * 1000),
            tools=[*stubs, *answers],
            authorities=self._gate.guest_authorities if self._gate else b"",
            omits_final_answer=not self.toolbox.has_final_answer,
        )
        session.outbox.send_now([HostMessage(assignment=assignment)])

    async def restore(self, session: Session, restoration: Restoration, life: CancelScope) -> bool:
        """Return whether it worked. If not, another guest may be tried."""
        if not await restoration.try_in(session, life, has_copies=self.write_paths.is_fork):
            return False
        restoration.notes += await self.write_paths.after_restore(life)
        size = restoration.snapshot.spool.size
        await self.audit.record(
            "snapshot", action="restore", size=size, skipped=len(restoration.skipped)
        )
        return True

    def describe(self, session: Session) -> Environment:
        environment = session.environment
        if not (self.write_paths.is_fork and self.policy.write_paths):
            return environment
        note = _FORKED.format(", ".join(self.policy.write_paths))
        self.notes.add(note)
        return dataclasses.replace(environment, limits=(*environment.limits, note))

    def renew_network_budget(self) -> None:
        self._earlier_traffic = self.traffic
        self._gate = None

    async def _tunnels(self) -> Tunnels | None:
        if not self.policy.allow_hosts:
            return None
        return await compute(self._make_tunnels)

    def _make_tunnels(self) -> Tunnels:
        from codeact_harness.egress.gate import Gate
        from codeact_harness.egress.proxy import ProxyConnection

        gate = self._gate or Gate(self.policy, self.audit, self.notes)
        self._gate = gate
        return Tunnels(
            self.policy.max_connections, lambda tunnel: ProxyConnection(gate, tunnel).serve()
        )
