"""One worker's right to write a conversation."""

from __future__ import annotations

import contextlib
import secrets
from collections.abc import Callable
from typing import TYPE_CHECKING, TypeVar

from codeact.errors import StoreError
from codeact_harness.common import CancelScope, in_limited_thread, logger, spawn
from codeact_harness.errors import ConflictError

if TYPE_CHECKING:
    from codeact.conversations.store.rows import Rows, Writer

Result = TypeVar("Result")

_AT_ONCE = 8
_POLL = 0.05
_RENEWALS_IN_A_TIMEOUT = 4


async def in_store_thread(work: Callable[[], Result]) -> Result:
    """For work that waits for the database."""
    return await in_limited_thread("store", _AT_ONCE, work)


class Claim:
    """It is renewed in the background, from `acquire` until `release`."""

    def __init__(self, rows: Rows) -> None:
        self.rows = rows
        self.on_lost: Callable[[ConflictError], None] = lambda error: None
        self._token = secrets.token_hex(16)
        self._held = CancelScope()
        self._may_be_held = False

    async def acquire(self, wait: float, scope: CancelScope) -> None:
        """Arrange for `release` first, since Ctrl-C may come just after the claim was made."""
        patience = CancelScope(scope, wait)
        while not await in_store_thread(self._try):
            await CancelScope(patience, _POLL).wait()
            scope.check()
            if patience.expired:
                raise ConflictError(
                    f"Another call of the conversation {self.rows.id!r} is under way, and did not "
                    f"end within {wait:g} s. Try again when it has ended. If its worker has died, "
                    f"that takes up to {self.rows.claim_timeout:g} s."
                )
        spawn(self._keep())

    async def release(self) -> None:
        self._held.cancel()
        self.on_lost = lambda error: None
        if not self._may_be_held:
            return
        try:
            await in_store_thread(lambda: self.rows.release(self._token))
        except StoreError as error:  # What was stored stands, and the claim will expire.
            logger.warning("a conversation's claim was not released: %s", error)

    def writing(self) -> contextlib.AbstractContextManager[Writer]:
        return self.rows.writing(self._token)

    def _try(self) -> bool:
        self._may_be_held = True
        self._may_be_held = self.rows.try_to_claim(self._token)
        return self._may_be_held

    async def _keep(self) -> None:
        while True:
            await CancelScope(self._held, self.rows.claim_timeout / _RENEWALS_IN_A_TIMEOUT).wait()
            if self._held.cancelled:
                return
            try:
                # Not behind other work, which may be long.
                await in_limited_thread("renewal", _AT_ONCE, self._renew)
            except ConflictError as error:
                self.on_lost(error)
                return
            except StoreError as error:
                logger.warning("a conversation's claim was not renewed: %s", error)

    def _renew(self) -> None:
        with self.writing():
            pass
