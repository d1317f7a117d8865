"""A Python session in a guest, with the host's tools and under a policy."""

import asyncio
import contextlib
import contextvars
import dataclasses
import threading
import weakref
from collections.abc import Callable, Iterator, Mapping
from typing import Any, Self

from codeact_harness.errors import ConfigError, TransferError
from codeact_harness.executors import as_executor
from codeact_harness.executors.base import Executor
from codeact_harness.lease import Environment, Lease
from codeact_harness.policy import Policy, as_policy
from codeact_harness.results import StepResult
from codeact_harness.session import Query
from codeact_harness.step import Step, transfer_timeout
from codeact_harness.threads import await_thread, in_thread
from codeact_harness.tool_calls import ToolCalls
from codeact_harness.tools import Tools, as_tools, is_variable_name
from codeact_harness.units import format_size
from codeact_proto import CHUNK_SIZE, codec
from codeact_proto.v1.executor_pb2 import FetchValue, HostMessage

MAX_CODE_SIZE = CHUNK_SIZE

_TOO_LATE = "it is large, so read `value` before the next step and before the sandbox closes"

# The sandboxes whose steps are waiting for the current tool.
_callers: contextvars.ContextVar[tuple[int, ...]] = contextvars.ContextVar("callers", default=())


class Sandbox:
    """Runs Python step by step, keeping its state. The guest starts on first use.

    Threads may share a sandbox; their steps run one after another.
    """

    def __init__(
        self,
        executor: str | Executor = "auto",
        *,
        tools: Tools | None = None,
        policy: Policy | None = None,
    ) -> None:
        self.policy = as_policy(policy)
        self._tools = as_tools(tools)
        self._lease = Lease(as_executor(executor), self.policy, self._tools)
        self._turn = threading.Lock()
        self._steps = 0
        self._untold: tuple[str, ...] = ()  # what a result that nobody read had to say
        weakref.finalize(self, self._lease.close)

    def start(self) -> Self:
        with self._my_turn():
            self._lease.session()
        return self

    @property
    def environment(self) -> Environment:
        if self._lease.environment is None:
            self.start()
        assert self._lease.environment is not None
        return self._lease.environment

    def run(self, code: str, variables: Mapping[str, Any] | None = None) -> StepResult:
        """Set `variables`, then run `code` like a notebook cell. Failing code is a result."""
        return self._run(self._prepare(code, variables, None))

    async def arun(self, code: str, variables: Mapping[str, Any] | None = None) -> StepResult:
        """Like `run`. Async tools run on the caller's loop, and cancelling stops the step."""
        step = self._prepare(code, variables, asyncio.get_running_loop())
        try:
            return await await_thread(lambda: self._run(step))
        except asyncio.CancelledError:
            step.abandon()
            raise

    def close(self) -> None:
        """Destroy the guest, even in mid-step, and return when it is gone."""
        self._lease.close()

    def __enter__(self) -> Self:
        return self.start()

    def __exit__(self, *_: object) -> None:
        self.close()

    async def __aenter__(self) -> Self:
        try:
            return await await_thread(self.start)
        except asyncio.CancelledError:
            in_thread(self.close)
            raise

    async def __aexit__(self, *_: object) -> None:
        await await_thread(self.close)

    def _prepare(
        self, code: str, variables: Mapping[str, Any] | None, loop: asyncio.AbstractEventLoop | None
    ) -> Step:
        if not isinstance(code, str):
            raise ConfigError(f"code must be a str, not a {type(code).__name__}.")
        source = code[: MAX_CODE_SIZE + 1].encode("utf-8", "surrogatepass")
        if len(source) > MAX_CODE_SIZE:
            raise TransferError(
                f"The code is longer than {format_size(MAX_CODE_SIZE)}. Pass data in `variables`."
            )
        data = encode_variables(variables, self.policy)
        context = contextvars.copy_context()
        context.run(_callers.set, (*_callers.get(), id(self)))
        return Step(source, data, self.policy, ToolCalls(self._tools, self.policy, loop, context))

    def _run(self, step: Step) -> StepResult:
        with self._my_turn():
            session = self._lease.session()
            if step.abandoned:
                raise asyncio.CancelledError
            self._steps += 1
            try:
                step.run(session, self._steps)
            finally:
                result = step.result(_fetcher(weakref.WeakMethod(self._fetch_value)))
                if session.ended:
                    result = self._lease.account_for_loss(result)
                result = dataclasses.replace(result, notes=self._untold + result.notes)
                self._untold = ()
                if step.abandoned and result.state != "kept":
                    self._untold = (f"Step {result.step} was interrupted.", *result.notes)
            return result

    def _fetch_value(self, step: int) -> bytes | bytearray:
        with self._my_turn():
            session = self._lease.current
            if session is None or session.ended or step != self._steps:
                raise codec.CodecError(_TOO_LATE)
            query = Query(self.policy.max_transfer)
            session.ask(
                query,
                [HostMessage(fetch_value=FetchValue(step=step))],
                transfer_timeout(self.policy.max_transfer),
            )
            return query.data

    @contextlib.contextmanager
    def _my_turn(self) -> Iterator[None]:
        if id(self) in _callers.get():
            raise ConfigError("A tool cannot use the sandbox that called it. Give it another one.")
        with self._turn:
            yield


def encode_variables(variables: Mapping[str, Any] | None, policy: Policy) -> bytearray:
    if variables is None:
        return bytearray()
    if not isinstance(variables, Mapping):
        raise ConfigError('variables must be a dict of names and values: variables={"xs": [1, 2]}.')
    for name in variables:
        if not is_variable_name(name):
            raise ConfigError(f"A variable cannot be called {name!r:.60}. Use a Python name.")
    try:
        return codec.encode(dict(variables), policy.max_transfer)
    except codec.CodecError as error:
        culprit = "The variables"
        for name, value in variables.items():
            try:
                codec.encode({name: value}, policy.max_transfer)
            except codec.CodecError:
                culprit = f"The variable {name!r}"
                break
        raise TransferError(f"{culprit} cannot be sent: {error}.") from None


def _fetcher(
    method: "weakref.WeakMethod[Callable[[int], bytes | bytearray]]",
) -> Callable[[int], bytes | bytearray]:
    """A result must not keep its sandbox alive."""

    def fetch(step: int) -> bytes | bytearray:
        if (alive := method()) is None:
            raise codec.CodecError(_TOO_LATE)
        return alive(step)

    return fetch
