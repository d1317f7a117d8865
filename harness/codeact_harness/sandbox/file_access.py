"""Takes each transfer of a file through a sandbox."""

import contextlib
import functools
import io
import os
from collections.abc import Awaitable, Callable
from dataclasses import dataclass

from codeact_harness.audit import Audit
from codeact_harness.common import (
    Cancelled,
    CancelScope,
    block_on,
    format_size,
    off_loop,
    parse_size,
    positive,
)
from codeact_harness.errors import ConfigError, GuestFileTooLargeError, TransferError
from codeact_harness.file import fetching
from codeact_harness.policy import Policy, guest_path, is_within
from codeact_harness.results import FileInfo
from codeact_harness.sandbox.files import transfers
from codeact_harness.sandbox.files.transfers import Destination, Source
from codeact_harness.sandbox.files.write_paths import WritePaths
from codeact_harness.sandbox.lifecycle import Lifecycle, State
from codeact_harness.sandbox.lock import SandboxLock
from codeact_harness.sandbox.work import Work
from codeact_harness.session.exchanges import ProgressDeadline
from codeact_harness.session.session import Session

GuestPath = str | os.PathLike[str]
# Takes the guest and the file's absolute path, and returns how many bytes it has moved.
_Move = Callable[[Session, str], Awaitable[int]]


@dataclass
class FileAccess:
    """A TransferError about the guest's file is also the builtin error that `open` would raise."""

    policy: Policy
    audit: Audit
    lock: SandboxLock
    lifecycle: Lifecycle
    work: Work
    write_paths: WritePaths

    async def put(self, path: GuestPath, source: Source, scope: CancelScope) -> None:
        async def move(session: Session, absolute: str) -> int:
            size = await off_loop(lambda: transfers.put(session, absolute, source, scope))
            self.work.note_change()
            if any(is_within(absolute, folder) for folder in self.policy.write_paths):
                await self.write_paths.save_changes(session)
            return size

        await self._transfer("put", path, scope, move)

    async def get(
        self,
        path: GuestPath,
        to: Destination | None,
        max_size: int | str | None,
        scope: CancelScope,
    ) -> bytes | None:
        limit = self.policy.max_transfer
        limit = min(limit, positive("max_size", max_size, parse_size) or limit)
        buffer = io.BytesIO()
        sink = buffer if to is None else to

        async def move(session: Session, absolute: str) -> int:
            self.work.state_notes.raise_loss_once()
            try:
                return await off_loop(lambda: transfers.get(session, absolute, sink, limit, scope))
            except GuestFileTooLargeError:
                if limit == self.policy.max_transfer:
                    raise
                problem = f"{absolute} is larger than max_size ({format_size(limit)})."
                raise GuestFileTooLargeError(problem) from None

        await self._transfer("get", path, scope, move)
        return buffer.getvalue() if to is None else None

    async def list_scratch_files(self, scope: CancelScope) -> dict[str, FileInfo]:
        async def find() -> dict[str, FileInfo]:
            self.work.state_notes.raise_loss_once()
            if self.lifecycle.state in (State.PARKED, State.STARTING):
                await scope.result(self.lifecycle.start())
            session = self.lifecycle.current
            if not (session and self.lifecycle.is_used):
                return {}
            return await off_loop(lambda: _scratch_files(session))

        return await self.lock.hold(find, scope)

    def fetching_answers(self, scope: CancelScope) -> contextlib.AbstractContextManager[None]:
        """Meanwhile, a path that is validated as a File is fetched from the guest."""
        limit = self.policy.max_transfer

        def get(path: str) -> bytes:
            data = io.BytesIO()
            own = CancelScope(scope)

            async def move(session: Session, _: str) -> int:
                loss = self.work.state_notes.loss_for_model
                if loss:  # The file may be an older version of what the model means.
                    raise TransferError(f"The guest {loss.reason}. {loss.note}")
                download = functools.partial(transfers.download, session, path, data, limit)
                return await off_loop(lambda: download(ProgressDeadline(), own, is_answer=True))

            try:
                block_on(self._transfer("get", path, own, move))
            except TransferError as error:
                raise ValueError(str(error).rstrip(".")) from None
            return data.getvalue()

        return fetching(get, limit)

    async def _transfer(
        self, action: str, path: GuestPath, scope: CancelScope, move: _Move
    ) -> None:
        try:
            absolute = guest_path(os.fspath(path), self.policy.home)
        except (ValueError, TypeError):
            raise ConfigError(f'{path!r:.60} is not a path. Write one like "data.csv".') from None

        async def transfer() -> None:
            size = 0
            problem = None
            try:
                size = await move(await self.lifecycle.live_guest(scope), absolute)
            except (TransferError, Cancelled) as error:
                problem = str(error) or "It was cancelled."
                raise
            except OSError as error:
                problem = f"Cannot {action} {absolute}: on the host, {error}."
                raise TransferError(problem) from error
            finally:
                await self.audit.record(
                    "file", action=action, path=absolute, size=size, error=problem
                )

        await self.lock.hold(transfer, scope)


def _scratch_files(session: Session) -> dict[str, FileInfo]:
    entries = transfers.scratch_files(session).items()
    return {path: FileInfo(entry.size, entry.modified / 1e9) for path, entry in entries}
