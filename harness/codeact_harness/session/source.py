"""Where a sandbox gets its guest."""

import contextlib
import json
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

from codeact_harness.common import (
    CancelScope,
    Promise,
    cache_folder,
    folder_below,
    in_limited_thread,
    in_thread,
    logged,
    logger,
    off_loop,
    replacing,
    result_of,
    shared_slots,
)
from codeact_harness.common.descriptors import check_descriptors, naming_the_limit
from codeact_harness.executors import as_executor
from codeact_harness.executors.base import Executor, Guest, MountFailed
from codeact_harness.executors.build.source import digest
from codeact_harness.identity import Identity
from codeact_harness.policy import PathGrant, Policy, as_copies, as_policy
from codeact_harness.session.environment import Environment, describe, limits_of
from codeact_harness.session.session import Session

_LOOKUPS_AT_ONCE = 4


class GuestSource:
    """Starts a guest for each caller. A pool is a source that has started them ahead.

    Its methods run on the I/O loop.
    """

    policy = Policy()
    """For a sandbox that names none."""

    def __init__(
        self,
        executor: Executor,
        *,
        only_trials: bool = False,
        on_start: Callable[[Guest], None] = lambda guest: None,
    ) -> None:
        self.executor = executor
        self._only_trials = only_trials
        self._on_start = on_start

    def for_trials(self) -> "GuestSource":
        """One whose guests need not start an interpreter for steps. Any thread may ask."""
        return GuestSource(self.executor, only_trials=True, on_start=self._on_start)

    async def start_guest(
        self,
        policy: Policy,
        grants: Sequence[PathGrant],
        scope: CancelScope,
        identity: Identity | None,
    ) -> Guest:
        """Return a guest that has yet to be greeted and checked."""

        def start() -> Guest:
            scope.check()
            with naming_the_limit():
                check_descriptors()
                executor = self.executor.resolve()
                accepted = executor.accept(policy, grants)
                logger.debug("starting a guest on the %s executor", executor.name)
                return executor.start(policy, accepted, identity)

        kind = f"start {self._kind}"
        guest = await in_limited_thread(kind, self.executor.starts_at_once, start, scope)
        self._on_start(guest)
        return guest

    async def open_session(
        self,
        policy: Policy,
        grants: Sequence[PathGrant],
        scope: CancelScope,
        identity: Identity | None = None,
    ) -> Session:
        """Return a guest that has run nothing and is confined as `policy` asks, or leave none."""
        try:
            with naming_the_limit():
                return await self._open(policy, grants, scope, identity)
        except MountFailed:
            logger.debug("the engine cannot mount the read paths, so they will be copied")
            copies = as_copies(grants, "the engine cannot mount it")
            return await self.open_session(policy, copies, scope, identity)

    def offering(
        self, session: Session, on_wanted: Callable[[], None]
    ) -> contextlib.AbstractContextManager[None]:
        """Meanwhile this idle guest can be given up. Only a pool ever wants its place."""
        return contextlib.nullcontext()

    async def expect(
        self, policy: Policy, grants: Sequence[PathGrant], start: Callable[[], Promise[Session]]
    ) -> tuple[Environment, Promise[Session]]:
        """Start a guest, and say what it will offer, going by the last one of its image.

        This lets the first call to the model overlap the start. Only an image's first guest is
        waited for. A broken set-up or policy still raises here, before a token is spent.
        """
        known, path = await in_limited_thread(
            f"describe {self._kind}", _LOOKUPS_AT_ONCE, lambda: self._recall(policy, grants)
        )

        def remember(started: Promise[Session]) -> None:
            if not started.exception() and started.result().environment != known:
                in_thread(lambda: _write_contents(path, started.result().environment))

        started = start()
        if known:
            started.add_done_callback(remember)
            return known, started
        environment = (await result_of(started)).environment
        await off_loop(lambda: _write_contents(path, environment))
        return environment, started

    @property
    def _kind(self) -> str:
        """Equal executors share a limit. One that is building its image holds up no other."""
        return repr(self.executor)

    async def _open(
        self,
        policy: Policy,
        grants: Sequence[PathGrant],
        scope: CancelScope,
        identity: Identity | None,
    ) -> Session:
        slots = shared_slots(f"boot {self._kind}", self.executor.boots_at_once)
        holder = object()
        await slots.acquire(holder, scope)
        session = None
        try:
            session = Session(await self.start_guest(policy, grants, scope, identity), policy)
            await session.handshake(self.executor.resolve(), scope, for_trials=self._only_trials)
        except BaseException:
            if session:
                await session.close()
            raise
        finally:
            slots.release(holder)
        return session

    def _recall(
        self, policy: Policy, grants: Sequence[PathGrant]
    ) -> tuple[Environment | None, Path]:
        """What the image's last guest offered, and the file that says so."""
        with naming_the_limit():
            check_descriptors()
            executor = self.executor.resolve()
            limits = limits_of(executor, policy, executor.accept(policy, grants))
            image = digest({repr(executor): executor.build().encode()})
        path = cache_folder() / f"contents-{image}.json"
        try:
            return describe(policy, limits, **json.loads(path.read_bytes())), path
        except (OSError, ValueError, TypeError):
            return None, path


def _write_contents(path: Path, environment: Environment) -> None:
    contents = {
        "python": environment.python,
        "packages": environment.packages,
        "gvisor": environment.gvisor,
        "programs": environment.programs,
    }
    with (
        logged("cache a guest's contents", OSError),
        folder_below(str(path.parent), ()) as folder,
        replacing(folder, path.name) as file,
    ):
        file.write(json.dumps(contents).encode())


ExecutorLike = str | Executor | GuestSource


def choose(
    executor: ExecutorLike, policy: Policy | Mapping[str, Any] | None
) -> tuple[GuestSource, Policy]:
    """Read the two arguments that every sandbox takes."""
    source = executor if isinstance(executor, GuestSource) else GuestSource(as_executor(executor))
    return source, source.policy if policy is None else as_policy(policy)
