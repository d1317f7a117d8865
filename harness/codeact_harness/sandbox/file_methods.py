"""A sandbox's transfers of single files."""

import contextlib
import io
import os
from collections.abc import Callable
from typing import overload

from codeact_harness.common import Cancelled, CancelScope, await_in_scope
from codeact_harness.errors import ConfigError, TransferError
from codeact_harness.file import fetching
from codeact_harness.policy import guest_path, is_within
from codeact_harness.sandbox.base import SandboxBase
from codeact_harness.sandbox.files import transfers
from codeact_harness.sandbox.files.transfers import Destination, Source
from codeact_harness.session.exchanges import ProgressDeadline
from codeact_harness.session.session import Session
from codeact_proto.listing import Entry

GuestPath = str | os.PathLike[str]


class FileMethods(SandboxBase):
    """A TransferError about the guest's file is also the builtin error that `open` would raise."""

    def put(self, path: GuestPath, source: Source) -> None:
        """Write a file in the guest, from bytes, a host `Path` or a binary file object."""
        self._put(path, source, CancelScope())

    @overload
    def get(self, path: GuestPath) -> bytes: ...

    @overload
    def get(self, path: GuestPath, to: Destination) -> None: ...

    def get(self, path: GuestPath, to: Destination | None = None) -> bytes | None:
        """Return a guest's file, or stream it `to` a host path or a binary file object."""
        return self._get(path, to, CancelScope())

    async def aput(self, path: GuestPath, source: Source) -> None:
        await await_in_scope(lambda scope: self._put(path, source, scope))

    async def aget(self, path: GuestPath, to: Destination | None = None) -> bytes | None:
        return await await_in_scope(lambda scope: self._get(path, to, scope))

    def _scratch_files(self) -> dict[str, Entry]:
        """The files that steps wrote outside the write paths, which go with the guest."""

        def find() -> dict[str, Entry]:
            if self._lifecycle.restoration:
                self._lifecycle.start().result()
            session = self._lifecycle.current
            return transfers.scratch_files(session) if session and self._steps else {}

        return self._turns.take(find, CancelScope(), shield=True)

    def _put(self, path: GuestPath, source: Source, scope: CancelScope) -> None:
        def move(session: Session, at: str) -> int:
            size = transfers.put(session, at, source, scope)
            if any(is_within(at, folder) for folder in self.policy.write_paths):
                self._lifecycle.save_changes(session)
            return size

        self._transfer("put", path, scope, move)

    def _get(
        self, path: GuestPath, to: Destination | None, scope: CancelScope, limit: int | None = None
    ) -> bytes | None:
        buffer, most = (
            io.BytesIO(),
            min(self.policy.max_transfer, limit or self.policy.max_transfer),
        )
        sink = buffer if to is None else to
        self._transfer(
            "get", path, scope, lambda session, at: transfers.get(session, at, sink, most, scope)
        )
        return buffer.getvalue() if to is None else None

    def _fetching_files(self, scope: CancelScope) -> contextlib.AbstractContextManager[None]:
        """Meanwhile, a path that is validated as a File is fetched from the guest."""
        limit = self.policy.max_transfer

        def get(path: str) -> bytes:
            data, own = io.BytesIO(), CancelScope(scope)  # a failure cancels it

            def move(session: Session, _: str) -> int:
                deadline = ProgressDeadline()
                return transfers.download(session, path, data, limit, deadline, own, is_answer=True)

            try:
                self._transfer("get", path, own, move)
            except TransferError as error:
                raise ValueError(str(error).rstrip(".")) from None
            return data.getvalue()

        return fetching(get, limit)

    def _transfer(
        self, action: str, path: GuestPath, scope: CancelScope, move: Callable[[Session, str], int]
    ) -> None:
        try:
            absolute = guest_path(os.fspath(path))
        except (ValueError, TypeError):
            raise ConfigError(f'{path!r:.60} is not a path. Write one like "data.csv".') from None

        def transfer() -> None:
            size, problem = 0, None
            try:
                size = move(self._live_session(scope), absolute)
            except (TransferError, Cancelled) as error:
                problem = str(error) or "It was cancelled."
                raise
            except OSError as error:
                problem = f"Cannot {action} {absolute}: on the host, {error}."
                raise TransferError(problem) from error
            finally:
                self._audit.record("file", action=action, path=absolute, size=size, error=problem)

        self._turns.take(transfer, scope, shield=True)
