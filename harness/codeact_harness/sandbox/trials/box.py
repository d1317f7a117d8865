"""One guest that runs trials, one after another."""

import io
from collections.abc import Callable, Mapping
from itertools import chain
from typing import Self

from codeact_harness.audit import AuditTarget
from codeact_harness.common import (
    CancelScope,
    Promise,
    io_loop,
    off_loop,
    result_of,
    wait_for,
)
from codeact_harness.errors import SandboxClosedError, TransferError
from codeact_harness.identity import Identity
from codeact_harness.policy import Policy
from codeact_harness.results import Stats
from codeact_harness.sandbox.core import SandboxCore
from codeact_harness.sandbox.files import transfers
from codeact_harness.sandbox.programs.program import Program
from codeact_harness.sandbox.programs.relay import Relay
from codeact_harness.sandbox.programs.stdin import Feeder, Stdin
from codeact_harness.sandbox.trials.trial import NoResult, Trial, TrialResult, trial_result
from codeact_harness.session.session import Session
from codeact_harness.session.source import GuestSource
from codeact_harness.tools.toolbox import Toolbox, as_tools


class TrialBox:
    """Its guest starts on first use, with one file in its working folder, and is never replaced.

    Its methods raise `NoResult` or `MissingProgram`. A caller that stops waiting must close it.
    """

    def __init__(
        self,
        source: GuestSource,
        policy: Policy,
        file_name: str = "",
        content: bytes = b"",
        *,
        identity: Identity | None = None,
        audit: AuditTarget | None = None,
    ) -> None:
        toolbox = Toolbox(as_tools(None))
        self._core = SandboxCore(
            source.for_trials(), policy, toolbox, identity=identity, audit=audit
        )
        self._file: tuple[str, bytes] | None = (file_name, content)

    async def put(self, files: Mapping[str, bytes], scope: CancelScope) -> None:
        """Before the first trial. Raise TransferError for a file that cannot be written."""
        limit = self._core.policy.max_transfer
        pieces = chain.from_iterable(
            transfers.file_pieces(path, io.BytesIO(data), limit) for path, data in files.items()
        )
        if files:
            await self._transfer(lambda session: transfers.upload(session, pieces, scope), scope)

    async def get(self, path: str, limit: int, scope: CancelScope) -> bytes:
        """As the last trial left it. Raise TransferError for a file that cannot be read."""
        data = io.BytesIO()
        await self._transfer(
            lambda session: transfers.get(session, path, data, limit, scope), scope
        )
        return data.getvalue()

    async def run(self, trial: Trial, scope: CancelScope) -> TrialResult:
        stdin = Stdin(trial.stdin, self._core.policy.max_transfer)
        return await scope.result(io_loop.start(self._run(trial, stdin, scope)))

    async def converse(
        self, trial: Trial, partner: "TrialBox", partners_trial: Trial, scope: CancelScope
    ) -> tuple[TrialResult, TrialResult]:
        """Run two trials, each of which reads its own `stdin` and then what the other prints."""

        async def converse() -> tuple[TrialResult, TrialResult]:
            ours = Relay(trial.stdin)
            theirs = Relay(partners_trial.stdin)
            first = io_loop.start(self.speak(trial, ours, theirs, scope))
            second = io_loop.start(partner.speak(partners_trial, theirs, ours, scope))
            await wait_for(second)
            return await result_of(first), second.result()

        return await scope.result(io_loop.start(converse()))

    async def stats(self) -> Stats | None:
        try:
            return await self._core.stats()
        except TransferError:
            return None

    def start_closing(self) -> Promise[None] | None:
        return self._core.start_closing()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self._core.close()

    async def _transfer(self, move: Callable[[Session], object], scope: CancelScope) -> None:
        session = await scope.result(io_loop.start(self._session(scope)))
        try:
            await off_loop(lambda: move(session))
        except TransferError:
            scope.check()
            if session.ended:
                raise NoResult(f"the guest {session.ended}") from None
            raise

    # On the I/O loop.

    async def speak(
        self, trial: Trial, stdin: Relay, listener: Relay, scope: CancelScope
    ) -> TrialResult:
        """One side of `converse`."""
        try:
            return await self._run(trial, stdin, scope, listener.write)
        finally:
            listener.end()

    async def _run(
        self,
        trial: Trial,
        stdin: Feeder,
        scope: CancelScope,
        on_stdout: Callable[[bytes], None] | None = None,
    ) -> TrialResult:
        request = trial.request(self._core.policy.home)
        request.trial.converses = on_stdout is not None
        if self._file:
            request.trial.file_name, request.trial.source = self._file
            self._file = None
        program = Program(request, stdin, scope, on_stdout)
        try:
            session = await self._session(scope)
            await program.run(session)
        finally:
            stdin.close()
        scope.check()
        return trial_result(trial, program.facts, session.ended)

    async def _session(self, scope: CancelScope) -> Session:
        try:
            return await scope.result(self._core.lifecycle.start())
        except SandboxClosedError:
            scope.check()
            raise NoResult("the guest reached the policy's lifetime") from None
