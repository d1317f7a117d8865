"""Guests that are started before they are needed."""

from __future__ import annotations

import contextlib
import threading
import weakref
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from typing import Self

from codeact_harness.common import (
    CancelScope,
    at_least_one,
    await_thread,
    before_exit,
    parse_duration,
    positive,
)
from codeact_harness.errors import ConfigError
from codeact_harness.executors import as_executor
from codeact_harness.executors.base import Executor, check_modules
from codeact_harness.identity import Identity
from codeact_harness.policy import PathGrant, Policy, as_policy
from codeact_harness.pool.scheduler import PoolScheduler
from codeact_harness.session.environment import Environment
from codeact_harness.session.session import Session
from codeact_harness.session.source import GuestSource

_ALIVE_PER_SPARE = 4


class Pool(GuestSource):
    """Keeps new guests ready, so that a sandbox starts at once. Pass it as an `executor`.

        with Pool("container", size=4, preload=["pandas"]) as pool:
            agent = CodeAct(executor=pool)

    Each guest is handed out once, and is then destroyed. Threads and event loops may share a pool.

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
        wait = positive("max_wait", max_wait, parse_duration) or threading.TIMEOUT_MAX
        self._scheduler = PoolScheduler(
            GuestSource(self.executor), self.policy, preload, size, alive, wait
        )
        # In the background: garbage collection may run on a thread that closing waits for.
        weakref.finalize(self, before_exit, self._scheduler.close)

    @property
    def ready(self) -> int:
        """How many guests are waiting to be handed out."""
        return self._scheduler.ready

    def wait(self) -> Self:
        """Return when the pool is full. `with` calls this.

        Raises:
            ExecutorError: No guest can be started.
        """
        self._scheduler.wait_until_full()
        return self

    def close(self) -> None:
        """Destroy the spare guests. Those that were handed out live on with their sandboxes."""
        self._scheduler.close()

    def __enter__(self) -> Self:
        try:
            return self.wait()
        except BaseException:
            self.close()
            raise

    def __exit__(self, *_: object) -> None:
        self.close()

    async def __aenter__(self) -> Self:
        return await await_thread(self.__enter__)

    async def __aexit__(self, *_: object) -> None:
        await await_thread(self.close)

    def __deepcopy__(self, _: object) -> Self:
        return self  # a copy of an agent shares its pool

    def open_session(
        self,
        policy: Policy,
        grants: Sequence[PathGrant],
        scope: CancelScope,
        identity: Identity | None = None,
    ) -> Session:
        ticket = self._scheduler.request(policy, grants)
        if not scope.wait(ticket) and ticket.cancel():
            scope.check()
        return ticket.result()

    def offering(
        self, session: Session, on_wanted: Callable[[], None]
    ) -> contextlib.AbstractContextManager[None]:
        return self._scheduler.offering(session, on_wanted)

    def expect(
        self, policy: Policy, grants: Sequence[PathGrant], start: Callable[[], Future[Session]]
    ) -> tuple[Environment, Future[Session]]:
        if spare := self._scheduler.peek(policy, grants):
            return spare.environment, start()
        return super().expect(policy, grants, start)
