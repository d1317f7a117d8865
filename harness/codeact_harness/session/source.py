"""Where a sandbox gets its guest."""

import contextlib
import json
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import Future
from typing import Any

from codeact_harness.common import (
    CancelScope,
    cache_folder,
    folder_below,
    logged,
    logger,
    replacing,
)
from codeact_harness.common.descriptors import check_descriptors
from codeact_harness.executors import as_executor
from codeact_harness.executors.base import Executor, MountFailed
from codeact_harness.executors.build.source import digest
from codeact_harness.identity import Identity
from codeact_harness.policy import PathGrant, Policy, as_copies, as_policy
from codeact_harness.session.environment import Environment, describe, limits_of
from codeact_harness.session.session import Session


class GuestSource:
    """Starts a guest for each caller. A pool is a source that has started them ahead."""

    policy = Policy()
    """For a sandbox that names none."""

    def __init__(self, executor: Executor) -> None:
        self.executor = executor

    def open_session(
        self,
        policy: Policy,
        grants: Sequence[PathGrant],
        scope: CancelScope,
        identity: Identity | None = None,
    ) -> Session:
        """Return a guest that has run nothing and is confined as `policy` asks, or leave none."""
        scope.check()
        check_descriptors()
        executor = self.executor.resolve()
        grants = executor.accept(policy, grants)
        logger.debug("starting a guest on the %s executor", executor.name)
        try:
            session = Session(executor.start(policy, grants, identity), policy)
            try:
                session.handshake(executor, scope)
            except BaseException:
                session.close()
                raise
        except MountFailed:
            logger.debug("the engine cannot mount the read paths, so they will be copied")
            copies = as_copies(grants, "the engine cannot mount it")
            return self.open_session(policy, copies, scope, identity)
        return session

    def offering(
        self, session: Session, on_wanted: Callable[[], None]
    ) -> contextlib.AbstractContextManager[None]:
        """Meanwhile this idle guest can be given up. Only a pool ever wants its place."""
        return contextlib.nullcontext()

    def expect(
        self, policy: Policy, grants: Sequence[PathGrant], start: Callable[[], Future[Session]]
    ) -> tuple[Environment, Future[Session]]:
        """Start a guest, and say what it will offer, going by the last one of its image.

        This lets the first call to the model overlap the start. Only an image's first guest is
        waited for. A broken set-up or policy still raises here, before a token is spent.
        """
        check_descriptors()
        executor = self.executor.resolve()
        limits = limits_of(executor, policy, executor.accept(policy, grants))
        image = digest({repr(executor): executor.build().encode()})
        path = cache_folder() / f"contents-{image}.json"
        try:
            known = describe(policy, limits, **json.loads(path.read_bytes()))
        except (OSError, ValueError, TypeError):
            known = None

        def remember(started: Future[Session]) -> None:
            if not started.exception() and (real := started.result().environment) != known:
                found = {
                    "python": real.python,
                    "packages": real.packages,
                    "gvisor": real.gvisor,
                    "programs": real.programs,
                }
                with (
                    logged("cache a guest's contents", OSError),
                    folder_below(str(path.parent), ()) as folder,
                    replacing(folder, path.name) as file,
                ):
                    file.write(json.dumps(found).encode())

        (started := start()).add_done_callback(remember)
        return known or started.result().environment, started


ExecutorLike = str | Executor | GuestSource


def choose(
    executor: ExecutorLike, policy: Policy | Mapping[str, Any] | None
) -> tuple[GuestSource, Policy]:
    """Read the two arguments that every sandbox takes."""
    source = executor if isinstance(executor, GuestSource) else GuestSource(as_executor(executor))
    return source, source.policy if policy is None else as_policy(policy)
