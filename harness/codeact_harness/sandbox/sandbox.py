"""A Python session in a guest, with the host's tools and under a policy."""

import asyncio
import contextlib
import contextvars
import functools
import io
import os
import weakref
from collections.abc import Callable, Mapping
from concurrent.futures import Future
from typing import Any, Self, overload

from codeact_harness.audit import Audit, AuditTarget
from codeact_harness.common import (
    Cancelled,
    CancelScope,
    DeadlineExceeded,
    await_in_scope,
    await_thread,
    before_exit,
    clock,
)
from codeact_harness.errors import ConfigError, TransferError
from codeact_harness.file import fetching
from codeact_harness.policy import Policy, guest_path
from codeact_harness.results import StepResult
from codeact_harness.sandbox import transfers
from codeact_harness.sandbox.inputs import Inputs
from codeact_harness.sandbox.lifecycle import GuestLifecycle, State
from codeact_harness.sandbox.outcome import LOST_GUEST, outcome
from codeact_harness.sandbox.output import OnBytes, OnOutput, decoding
from codeact_harness.sandbox.step import Step
from codeact_harness.sandbox.tool_calls import ToolDispatcher
from codeact_harness.sandbox.transfers import Destination, Source
from codeact_harness.sandbox.turns import Turns
from codeact_harness.session.environment import Environment
from codeact_harness.session.exchanges import ProgressDeadline, Query
from codeact_harness.session.session import Session
from codeact_harness.session.source import ExecutorLike, choose
from codeact_harness.tools.toolbox import Toolbox, Tools, as_tools
from codeact_proto import codec
from codeact_proto.v1.executor_pb2 import FetchValue, HostMessage

GuestPath = str | os.PathLike[str]

_TOO_LATE = "it is large, so read `value` before the next step and before the sandbox closes"


class Sandbox:
    """Runs Python step by step, keeping its state. The guest starts on first use.

    Threads may share a sandbox; their steps run one after another.
    """

    def __init__(
        self,
        executor: ExecutorLike = "auto",
        *,
        tools: Tools | Toolbox | None = None,
        policy: Policy | None = None,
        audit: AuditTarget | None = None,
    ) -> None:
        source, self.policy = choose(executor, policy)
        self._toolbox = tools if isinstance(tools, Toolbox) else Toolbox(as_tools(tools))
        self._turns = Turns()
        self._audit = Audit(audit, self.policy, self._turns.inside)
        self._lifecycle = GuestLifecycle(source, self.policy, self._toolbox, self._audit)
        self._inputs = Inputs({})
        self._steps = 0
        weakref.finalize(self, self._lifecycle.close)

    def start(self) -> Self:
        self._turns.take(lambda: self._lifecycle.start().result(), CancelScope())
        return self

    @property
    def environment(self) -> Environment:
        if self._lifecycle.environment is None:
            self.start()
        assert self._lifecycle.environment is not None
        return self._lifecycle.environment

    def run(
        self,
        code: str,
        variables: Mapping[str, Any] | None = None,
        *,
        on_output: OnOutput | None = None,
    ) -> StepResult:
        """Set `variables`, then run `code` like a notebook cell. Failing code is a result.

        `on_output(stream, text)` is called as the step prints.
        """
        self._toolbox.check_not_blocked()
        return self._run(code, variables, CancelScope(), on_output)

    async def arun(
        self,
        code: str,
        variables: Mapping[str, Any] | None = None,
        *,
        on_output: OnOutput | None = None,
    ) -> StepResult:
        """Like `run`. Async tools run on the caller's loop, and cancelling stops the step."""
        loop = asyncio.get_running_loop()
        context = contextvars.copy_context()
        on_loop = on_output and (
            lambda name, text: loop.call_soon_threadsafe(on_output, name, text, context=context)
        )
        given = dict(variables) if isinstance(variables, Mapping) else variables
        return await await_in_scope(lambda scope: self._run(code, given, scope, on_loop))

    def interrupt(self) -> None:
        """Stop the running step, if there is one, as its deadline would, from any thread."""
        if step := self._lifecycle.step:
            step.scope.cancel()

    def reset(self) -> None:
        """Start clean, in a new guest. The lifetime and the network's budget run on."""

        def reset() -> None:
            self._discard_guest()
            self._lifecycle.start().result()
            self._lifecycle.notes.take()

        self._turns.take(reset, CancelScope())

    def set_tools(self, tools: Tools | None) -> None:
        """Replace the tools, from the next step on. The variables stay."""

        def replace() -> None:
            self._toolbox.tools = as_tools(tools)
            self._lifecycle.send_tools()

        self._turns.take(replace, CancelScope())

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

    def close(self) -> None:
        """Destroy the guest, even in mid-step, and return when it is gone.

        A step that was cancelled first gets to save its changes to `write_paths`.
        """
        self._lifecycle.close(at_once=self._turns.is_inside)

    def __enter__(self) -> Self:
        return self.start()

    def __exit__(self, *_: object) -> None:
        self.close()

    async def __aenter__(self) -> Self:
        try:
            return await await_thread(self.start)
        except asyncio.CancelledError:
            before_exit(self.close)
            raise

    async def __aexit__(self, *_: object) -> None:
        await await_thread(self.close)

    def _begin(self) -> Future[Any]:
        return self._lifecycle.start()

    def _expect(self) -> tuple[Environment, Future[Any]]:
        """Like `_begin`, and say what the guest will offer."""
        return self._lifecycle.expect()

    def _keep(self, inputs: Inputs) -> None:
        """Set these with the next step, and again after each loss."""
        self._inputs = inputs
        inputs.roll_back()

    def _run(
        self,
        code: str,
        variables: Mapping[str, Any] | None,
        scope: CancelScope,
        on_output: OnOutput | None,
    ) -> StepResult:
        step = Step(code, self.policy, scope)
        return self._take_step(step, variables, decoding(on_output) if on_output else None)

    def _run_script(
        self, code: str, variables: Mapping[str, Any], on_bytes: OnBytes | None = None
    ) -> StepResult:
        """End as `python script.py` does. No step may follow. `__argv__` becomes sys.argv."""
        (step := Step(code, self.policy, CancelScope())).facts.as_script = True
        return self._take_step(step, variables, on_bytes)

    def _scratch_files(self) -> list[str]:
        """The files that steps wrote outside the write paths, which go with the guest."""

        def find() -> list[str]:
            session = self._lifecycle.current
            return transfers.scratch_files(session) if session and self._steps else []

        return self._turns.take(find, CancelScope(), shield=True)

    def _take_step(
        self, step: Step, variables: Mapping[str, Any] | None, on_bytes: OnBytes | None
    ) -> StepResult:
        # Ctrl-C is safe in the wait for a step, but would break a transfer off half-way.
        has_transfers = variables is not None or self._inputs.missing or self.policy.write_paths
        shield = bool(has_transfers) or self._lifecycle.state is State.RECOVERING
        watch = functools.partial(step.facts.output.forward, on_bytes) if on_bytes else None
        try:
            return self._turns.take(lambda: self._step(step, variables), step.caller, shield, watch)
        except BaseException:
            if step.facts.sent and (step.facts.stopped_by or not step.over.done()):
                CancelScope().wait(step.concluded)  # so that the caller finds the step stopped
            raise

    def _step(self, step: Step, variables: Mapping[str, Any] | None) -> StepResult:
        facts, session = step.facts, None
        self._lifecycle.step, facts.kept = step, self._inputs.kept
        try:
            data = self._inputs.encode(self.policy, variables)
            with contextlib.suppress(Cancelled, DeadlineExceeded):
                session = self._lifecycle.recovered(step.scope)
            self._audit.step = facts.number = self._steps = self._steps + 1
            started = clock.now()
            try:
                if session:
                    step.upload(session, data)
                del data  # it may be large, and the step long
                shared = self._toolbox, self.policy, self._audit, self._inputs.kept
                step.run(session, functools.partial(ToolDispatcher, *shared))
            except BaseException:
                step.caller.cancel()
                raise
            finally:
                facts.duration = clock.now() - started
                result = self._conclude(step, session)
            return result
        finally:
            self._lifecycle.step = None
            step.concluded.set()

    def _conclude(self, step: Step, session: Session | None) -> StepResult:
        facts, notes = step.facts, self._lifecycle.notes
        if session:
            disturbed = facts.sent and bool(facts.stopped_by or facts.died)
            starved = bool(facts.finished and facts.finished.out_of_memory)
            facts.loss = self._lifecycle.after_step(session, disturbed=disturbed, starved=starved)
            facts.environment = session.environment
        is_read = not step.caller.cancelled
        facts.notes = notes.take() if is_read else ()
        result = outcome(facts, self.policy, _fetcher(weakref.WeakMethod(self._fetch_value)))
        if not is_read and result.state != "kept":
            notes.add(" ".join([f"Step {result.step} was interrupted.", *result.notes]))
        self._inputs.follow(result)
        self._audit.record(
            "step",
            code=step.code.decode(errors="replace"),
            status=result.status,
            state=result.state,
            error=result.error and result.error.type,
            duration=result.duration,
        )
        return result

    def _discard_guest(self) -> None:
        self._lifecycle.discard()
        self._inputs.roll_back()

    def _fetch_value(self, step: int) -> bytes | bytearray:
        def fetch() -> bytes | bytearray:
            session = self._lifecycle.current
            if session is None or session.ended or step != self._steps:
                raise codec.CodecError(_TOO_LATE)
            query = Query(self.policy.max_transfer, ProgressDeadline())
            query.deadline.allow_for_reading(self.policy.max_transfer)
            session.ask(query, [HostMessage(fetch_value=FetchValue(step=step))])
            return query.data

        return self._turns.take(fetch, CancelScope(), shield=True)

    def _put(self, path: GuestPath, source: Source, scope: CancelScope) -> None:
        self._transfer(
            "put", path, scope, lambda session, at: transfers.put(session, at, source, scope)
        )

    def _get(self, path: GuestPath, to: Destination | None, scope: CancelScope) -> bytes | None:
        buffer = io.BytesIO()
        sink = buffer if to is None else to
        self._transfer(
            "get", path, scope, lambda session, at: transfers.get(session, at, sink, scope)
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
                if scope.result(self._lifecycle.start()).ended:
                    self._discard_guest()  # there is no result here, so the next step tells of it
                    self._lifecycle.notes.add(LOST_GUEST)
                size = move(scope.result(self._lifecycle.start()), absolute)
            except (TransferError, Cancelled) as error:
                problem = str(error) or "It was cancelled."
                raise
            except OSError as error:
                problem = f"Cannot {action} {absolute}: on the host, {error}."
                raise TransferError(problem) from error
            finally:
                self._audit.record("file", action=action, path=absolute, size=size, error=problem)

        self._turns.take(transfer, scope, shield=True)


def _fetcher(
    method: "weakref.WeakMethod[Callable[[int], bytes | bytearray]]",
) -> Callable[[int], bytes | bytearray]:
    """A result must not keep its sandbox alive."""

    def fetch(step: int) -> bytes | bytearray:
        if (alive := method()) is None:
            raise codec.CodecError(_TOO_LATE)
        return alive(step)

    return fetch
