"""One sandbox, as E2B's clients see it: running, paused or gone."""

import asyncio
import contextlib
import logging
import time
from collections.abc import AsyncIterator, Callable
from dataclasses import dataclass

from starlette.exceptions import HTTPException

from codeact.server.e2b.recipes import DEFAULT_TIMEOUT, check_timeout, policy_for
from codeact.server.e2b.records import Record, Shelf
from codeact.server.e2b.stay import Stay, guests_of
from codeact.server.e2b.templates import Templates
from codeact.server.e2b.wire import not_running
from codeact.server.lease import TENANT_LABEL, Lease
from codeact.server.logs import log
from codeact.server.settings import Tenant
from codeact.server.shared import Shared
from codeact_harness.common import CancelScope, clock, spawn
from codeact_harness.errors import CodeActError, PolicyError
from codeact_harness.identity import Identity, as_labels
from codeact_harness.policy import Policy
from codeact_harness.sandbox import Sandbox, Snapshot
from codeact_harness.tools import Toolbox, as_tools

_TIME_TO_PAUSE = 60


@dataclass(frozen=True)
class Surroundings:
    shared: Shared
    templates: Templates
    shelf: Shelf
    on_gone: Callable[["Hosted"], None]


def not_found() -> HTTPException:
    return HTTPException(404, "The sandbox was not found. It was killed, or reached its timeout.")


def _paused() -> HTTPException:
    """The SDKs know it by its first words."""
    return HTTPException(502, f"{not_running().detail}, as it is paused. Connect to it first.")


class Hosted:
    """Its lock is held for each change of state."""

    def __init__(self, record: Record, tenant: Tenant, around: Surroundings) -> None:
        self.record = record
        self.tenant = tenant
        self._around = around
        self._stay: Stay | None = None
        self._lock = asyncio.Lock()
        self._is_killed = False

    @property
    def is_gone(self) -> bool:
        if self._stay:
            return not (self._stay.is_leaving or self._stay.is_alive)
        return self._is_killed or (self._has_timed_out_while_saved and not self.record.auto_pause)

    @property
    def is_running(self) -> bool:
        return bool(self._stay) or (self.record.was_running and not self._has_timed_out_while_saved)

    @property
    def policy(self) -> Policy:
        if self._stay:
            return self._stay.box.policy
        recipe = self.record.recipe
        template = self._around.templates.settings_of(recipe.template)
        return policy_for(recipe, template, self.tenant.ceiling)

    @property
    def _has_timed_out_while_saved(self) -> bool:
        return self.record.was_running and self.record.end_at < time.time()

    async def start(self, timeout: float, origin: "Snapshot | Sandbox | None") -> None:
        """From nothing, from a snapshot, or as a fork of a sandbox."""
        check_timeout(timeout, self.tenant.ceiling)
        shared = self._around.shared
        policy = self.policy
        lease = Lease(self.tenant, "e2b", CancelScope())
        lease.identify(Identity(self.record.id, as_labels(self.record.metadata)))

        async def new_box() -> Sandbox:
            if isinstance(origin, Sandbox):
                return await origin.afork()
            executor = self._around.templates.executor_of(self.record.recipe.template)
            toolbox = Toolbox(as_tools(None))
            toolbox.has_final_answer = False
            return Sandbox(
                guests_of(executor.for_tenant(self.tenant.name)),
                tools=toolbox,
                policy=policy,
                audit=shared.audit_sink,
                snapshot=origin,
                labels={TENANT_LABEL: self.tenant.name},
            )

        stay = await Stay.begin(lease, shared, new_box)
        self._stay = stay
        self._set_timer(stay, timeout)
        spawn(self._end_in_time(stay))
        log("started", tenant=self.tenant.name, route="e2b", id=lease.id)
        await shared.audit_of(lease).record("server", action="start", box=stay.box.id)

    async def stay(self) -> Stay:
        """For a request to the sandbox itself."""
        async with self._lock:
            if not (self._stay or self.is_gone):
                if self.is_running:
                    await self._resume(self.record.end_at - time.time())
                elif self.record.auto_resume:
                    await self._resume(min(DEFAULT_TIMEOUT, self.tenant.ceiling.lifetime))
            if self._stay is None:
                raise not_running() if self.is_gone else _paused()
            self._stay.check_open()
            return self._stay

    async def connect(self, timeout: float) -> bool:
        """Return whether it had to be resumed. A running one's timeout can only grow."""
        async with self._changing():
            check_timeout(timeout, self.tenant.ceiling)
            if self.is_running:
                timeout = max(timeout, self.record.end_at - time.time())
            if self._stay:
                self._set_timer(self._stay, timeout)
                return False
            await self._resume(timeout)
            return True

    async def set_timeout(self, timeout: float) -> None:
        async with self._while_running() as stay:
            if check_timeout(timeout, self.tenant.ceiling) > stay.life_left:
                raise PolicyError(
                    f"The server's ceiling leaves this sandbox a lifetime of {stay.life_left:.0f} "
                    "s. Lower the timeout, or pause it and connect again."
                )
            self._set_timer(stay, timeout)

    async def pause(self) -> None:
        async with self._while_running() as stay:
            await self._pause(stay)

    async def snapshot(self) -> Snapshot:
        stay = await self._running_stay()
        async with stay.one_cell_at_a_time:  # Or it could have a cell's own variables.
            return await stay.box.asnapshot()

    async def fork(self, timeout: float) -> "Hosted":
        parent = self.record
        record = Record(
            **parent.model_dump(
                include={"tenant", "recipe", "metadata", "auto_pause", "auto_resume", "executions"}
            )
        )
        fork = Hosted(record, self.tenant, self._around)
        stay = await self._running_stay()
        async with stay.one_cell_at_a_time:
            await fork.start(timeout, stay.box)
        return fork

    async def kill(self, reason: str = "was killed") -> None:
        if self._stay:  # So that a pause or a cell that is under way does not hold this up.
            self._stay.lease.end(reason)
        async with self._lock:
            await self._kill(reason)

    async def save_for_restart(self) -> None:
        async with self._lock:
            if self._stay and self._stay.is_alive:
                self.record.was_running = True
                await self._pause_or_kill(self._stay)

    # With the lock.

    @contextlib.asynccontextmanager
    async def _changing(self) -> AsyncIterator[None]:
        async with self._lock:
            if self.is_gone:
                raise not_found()
            yield

    @contextlib.asynccontextmanager
    async def _while_running(self) -> AsyncIterator[Stay]:
        async with self._changing():
            if self.is_running and not self._stay:
                await self._resume(self.record.end_at - time.time())
            if self._stay is None:
                raise HTTPException(409, "The sandbox is paused. Connect to it first.")
            yield self._stay

    async def _running_stay(self) -> Stay:
        async with self._while_running() as stay:
            return stay

    def _set_timer(self, stay: Stay, timeout: float) -> None:
        """One that is to pause at its timeout must be saved while its guest still lives."""
        margin = min(_TIME_TO_PAUSE, stay.box.policy.lifetime / 4) if self.record.auto_pause else 0
        timeout = min(timeout, stay.life_left - margin)
        self.record.end_at = time.time() + timeout
        stay.timer.deadline = clock.now() + timeout

    async def _resume(self, timeout: float) -> None:
        """If it fails, the sandbox is still paused."""
        shelf = self._around.shelf
        await self.start(timeout, await shelf.snapshot_of(self.record))
        self.record.was_running = False
        # Or after a crash of the server, the sandbox would be back in its older state.
        await shelf.delete(self.record)

    async def _pause(self, stay: Stay) -> None:
        """If it fails, the sandbox still runs."""
        shelf = self._around.shelf
        shelf.check_room(self.tenant)
        try:
            await stay.stop_work()
            async with stay.one_cell_at_a_time:
                snapshot = await stay.box.asnapshot()
            await shelf.save(self.record, snapshot, self.tenant)
        except BaseException:
            stay.is_leaving = False
            raise
        await self._leave(stay, "was paused")

    async def _pause_or_kill(self, stay: Stay) -> None:
        try:
            await self._pause(stay)
        except (HTTPException, CodeActError) as error:
            message = str(error)
            log(
                "not saved",
                logging.ERROR,
                tenant=self.tenant.name,
                id=self.record.id,
                message=message,
            )
            await self._kill("could not be saved")

    async def _kill(self, reason: str) -> None:
        self._is_killed = True
        self._around.on_gone(self)
        if self._stay:
            await self._leave(self._stay, reason)
        await self._around.shelf.delete(self.record)

    async def _leave(self, stay: Stay, reason: str) -> None:
        lease = stay.lease
        await stay.end(reason)
        self._stay = None
        log("ended", tenant=self.tenant.name, id=lease.id, reason=lease.end_reason)
        audit = self._around.shared.audit_of(lease)
        await audit.record("server", action="end", reason=lease.end_reason)

    async def _end_in_time(self, stay: Stay) -> None:
        await stay.timer.wait()
        async with self._lock:
            if self._stay is not stay:
                return
            if stay.is_alive and self.record.auto_pause:
                await self._pause_or_kill(stay)
            else:
                await self._kill("reached its timeout")
