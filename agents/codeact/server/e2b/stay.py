"""One stay of a sandbox in a guest: from its creation or resumption to its pause or end."""

import asyncio
import contextlib
import contextvars
import weakref
from collections.abc import Awaitable, Callable, Iterable
from typing import Any, Self

from starlette.exceptions import HTTPException

from codeact.server.e2b.command import Command
from codeact.server.e2b.recipes import FILE_OPERATIONS_AT_ONCE
from codeact.server.e2b.wire import not_running
from codeact.server.lease import Busy, Lease
from codeact.server.shared import Shared
from codeact_harness.common import Cancelled, CancelScope, clock
from codeact_harness.executors import Executor, Guest
from codeact_harness.results import Stats
from codeact_harness.sandbox import GuestSource, Process, Sandbox

# For an upload that breaks off, to remove what it has written.
TIME_TO_TIDY = 2
# Output is passed on as it comes, so a program's result need keep only its last words.
_KEPT_OUTPUT = 4096

# A fork gets its guest from its parent's source, so the source cannot belong to one lease.
_starting: contextvars.ContextVar[Lease | None] = contextvars.ContextVar("lease", default=None)


def guests_of(executor: Executor) -> GuestSource:
    def attach(guest: Guest) -> None:
        lease = _starting.get()
        if lease:
            lease.attach(guest)

    return GuestSource(executor, on_start=attach)


class Stay:
    def __init__(self, box: Sandbox, lease: Lease, cleanup: contextlib.AsyncExitStack) -> None:
        self.box = box
        self.lease = lease
        self.timer = CancelScope(lease.scope)
        """Its deadline is the sandbox's timeout."""
        self.commands: dict[int, Command] = {}
        self.one_cell_at_a_time = asyncio.Lock()
        self.file_operations = asyncio.Semaphore(FILE_OPERATIONS_AT_ONCE)
        self.uploads: weakref.WeakSet[Process] = weakref.WeakSet()
        self.is_leaving = False
        self._began = clock.now()
        """It is being paused, and must not change any more."""
        self._processes: set[Process] = set()
        self._cleanup = cleanup
        lease.ask_guest_for_stats = self._stats

    @classmethod
    async def begin(
        cls, lease: Lease, shared: Shared, new_box: Callable[[], Awaitable[Sandbox]]
    ) -> Self:
        """`new_box` is called once there is room."""
        token = _starting.set(lease)
        try:
            if shared.is_draining:
                raise Busy("draining")
            async with contextlib.AsyncExitStack() as cleanup:
                admitting = shared.admission.admitting(lease, shared.settings.max_wait)
                await cleanup.enter_async_context(admitting)
                box = await cleanup.enter_async_context(await new_box())
                shared.admission.note_started(lease)
                return cls(box, lease, cleanup.pop_all())
        except Busy as busy:
            shared.note_shed(lease.tenant, busy.obstacle)
            raise
        except Cancelled:
            raise HTTPException(503, f"The guest {lease.end_reason}. Try again.") from None
        finally:
            _starting.reset(token)

    @property
    def is_alive(self) -> bool:
        """A guest that has died is not replaced, since its client could not tell."""
        if self.box.status != "running":
            self.lease.end("stopped")
        return not self.lease.scope.cancelled

    @property
    def life_left(self) -> float:
        return self._began + self.box.policy.lifetime - clock.now()

    def check_room_for_command(self) -> None:
        most = self.box.policy.max_programs - FILE_OPERATIONS_AT_ONCE
        if sum(command.process.running for command in self.commands.values()) >= most:
            raise HTTPException(429, f"{most} commands are running already. End one first.")

    def check_open(self) -> None:
        if self.is_leaving or not self.is_alive:
            raise not_running()

    async def spawn(self, command: list[str], **options: Any) -> Process:
        self.check_open()
        process = await self.box.aspawn(command, max_output=_KEPT_OUTPUT, text=False, **options)
        self._processes = {process, *(one for one in self._processes if one.running)}
        if self.is_leaving:
            process.kill()
        return process

    async def stop_work(self) -> None:
        """No process survives a pause, and none may write after the files have been saved."""
        self.is_leaving = True
        self.box.interrupt()
        for upload in self.uploads:
            upload.close_stdin()
        await _await_ends(self.uploads, CancelScope(timeout=TIME_TO_TIDY))
        for process in self._processes:
            process.kill()
        await _await_ends(self._processes, CancelScope())

    async def end(self, reason: str) -> None:
        self.lease.end(reason)
        await self._cleanup.aclose()

    async def _stats(self) -> Stats | None:
        with contextlib.suppress(ValueError):  # It did not answer.
            return await self.box.astats()
        return None


async def _await_ends(processes: Iterable[Process], scope: CancelScope) -> None:
    while any(process.running for process in processes) and not scope.stopped:
        await asyncio.sleep(0.01)
