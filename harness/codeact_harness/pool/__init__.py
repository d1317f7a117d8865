"""Guests that are started before they are needed."""

from __future__ import annotations

import contextlib
import functools
import math
import os
import weakref
from collections.abc import Callable, Sequence
from typing import Self

from codeact_harness.common import (
    CancelScope,
    Promise,
    at_least_one,
    block_on,
    compute,
    io_loop,
    on_io_loop,
    parse_duration,
    positive,
    result_of,
)
from codeact_harness.errors import ConfigError, SandboxClosedError
from codeact_harness.executors import as_executor
from codeact_harness.executors.base import Executor, check_modules
from codeact_harness.identity import Identity
from codeact_harness.policy import PathGrant, Policy, as_policy, survey
from codeact_harness.pool.scheduler import PoolScheduler
from codeact_harness.pool.spare import GuestSpec
from codeact_harness.session.environment import Environment
from codeact_harness.session.session import Session
from codeact_harness.session.source import GuestSource

_ALIVE_PER_SPARE = 4


class Pool(GuestSource):
    """Keeps new guests ready, so that a sandbox starts at once. Pass it as an `executor`.

        with Pool("container", size=4, preload=["pandas"]) as pool:
            agent = CodeAct(executor=pool)

    Each guest is handed out once, and is then destroyed. Threads and event loops may share a pool.
    A process that is forked from this one gets guests of its own, from its first use on.

    Args:
        executor: Where the guests run.
        size: How many are kept ready.
        preload: Modules to import ahead, so that a step's own `import` costs nothing.
        policy: What the first guests are started for, and the default for the pool's users.
        max_alive: The most guests that are starting, ready or in use. Further callers queue, in
            order. None is four times `size`.
        max_wait: How long a caller queues before it gets an `ExecutorError`. None has no limit.
    """

    def __init__(
        self,
        executor: str | Executor = "auto",
        size: int = 2,
        *,
        preload: Sequence[str] = (),
        policy: Policy | None = None,
        max_alive: int | None = None,
        max_wait: float | str | None = 600,
    ) -> None:
        if isinstance(executor, Pool):
            raise ConfigError("A pool cannot hold a pool. Pass it the executor itself.")
        preload = check_modules(preload)
        super().__init__(as_executor(executor).with_modules(preload))
        self.policy = as_policy(policy)
        self.size = at_least_one("size", size)
        alive = (
            _ALIVE_PER_SPARE * size if max_alive is None else at_least_one("max_alive", max_alive)
        )
        if alive < size:
            raise ConfigError(f"max_alive ({alive}) must be at least size ({size}).")
        wait = positive("max_wait", max_wait, parse_duration) or math.inf
        first = GuestSpec.of(self.policy, survey(self.policy))
        self._new_scheduler = functools.partial(
            PoolScheduler, GuestSource(self.executor), first, preload, size, alive, wait
        )
        self._schedulers = {os.getpid(): self._new_scheduler()}
        self._is_closed = False
        weakref.finalize(self, _close_in_background, self._schedulers)

    @property
    def _scheduler(self) -> PoolScheduler:
        process = os.getpid()
        if process not in self._schedulers:
            if self._is_closed:
                raise SandboxClosedError("The pool is closed. Make a new one.")
            self._schedulers[process] = self._new_scheduler()
        return self._schedulers[process]

    @property
    def ready(self) -> int:
        """How many guests are waiting to be handed out."""
        scheduler = self._schedulers.get(os.getpid())
        return scheduler.ready if scheduler else 0

    def wait(self) -> Self:
        """Return when the pool is full. `with` calls this.

        Raises:
            ExecutorError: No guest can be started.
        """
        block_on(on_io_loop(self._fill()))
        return self

    def close(self) -> None:
        """Destroy the spare guests. Those that were handed out live on with their sandboxes."""
        if io_loop.is_current():  # Garbage collection may run the caller's `__del__` there.
            _close_in_background(self._schedulers)
        else:
            block_on(self._close())

    def __enter__(self) -> Self:
        return block_on(self.__aenter__())

    def __exit__(self, *_: object) -> None:
        self.close()

    async def __aenter__(self) -> Self:
        try:
            await on_io_loop(self._fill())
        except BaseException:
            await self._close()
            raise
        return self

    async def __aexit__(self, *_: object) -> None:
        await self._close()

    def __deepcopy__(self, _: object) -> Self:
        return self  # a copy of an agent shares its pool

    def for_trials(self) -> GuestSource:
        return self

    async def open_session(
        self,
        policy: Policy,
        grants: Sequence[PathGrant],
        scope: CancelScope,
        identity: Identity | None = None,
    ) -> Session:
        return await self._scheduler.take(await _spec_of(policy, grants), scope)

    def offering(
        self, session: Session, on_wanted: Callable[[], None]
    ) -> contextlib.AbstractContextManager[None]:
        return self._scheduler.offering(session, on_wanted)

    async def expect(
        self, policy: Policy, grants: Sequence[PathGrant], start: Callable[[], Promise[Session]]
    ) -> tuple[Environment, Promise[Session]]:
        environment = self._scheduler.environment_for(await _spec_of(policy, grants))
        if environment:
            return environment, start()
        return await super().expect(policy, grants, start)

    async def _fill(self) -> None:
        await self._scheduler.wait_until_full()

    async def _close(self) -> None:
        self._is_closed = True
        closing = _close_in_background(self._schedulers)
        if closing:
            await result_of(closing)


async def _spec_of(policy: Policy, grants: Sequence[PathGrant]) -> GuestSpec:
    if grants:
        return await compute(lambda: GuestSpec.of(policy, grants))
    return GuestSpec.of(policy, grants)


def _close_in_background(schedulers: dict[int, PoolScheduler]) -> Promise[None] | None:
    scheduler = schedulers.get(os.getpid())
    return io_loop.clean_up(scheduler.close()) if scheduler else None
