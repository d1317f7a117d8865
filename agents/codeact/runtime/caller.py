"""The ways to call an agent or a conversation: sync or async, streamed or not."""

from __future__ import annotations

import asyncio
import dataclasses
import queue
from abc import ABC, abstractmethod
from collections.abc import AsyncIterator, Callable, Coroutine, Iterator, Mapping
from typing import Any

from codeact.events import Event
from codeact.prediction import HistoryEntry, Prediction
from codeact.runtime.run_factory import Call
from codeact.runtime.run_log import Listener
from codeact_harness.common import CancelScope, block_on, in_thread
from codeact_harness.tools import Tool, Toolbox

# How long a cancelled `acall` waits for its run's last event.
_WIND_DOWN = 1


class Caller(ABC):
    _tools: dict[str, Tool]

    def __call__(self, /, *unnamed: Any, **inputs: Any) -> Prediction:
        """Do one task, and return the outputs.

        Args:
            inputs: The signature's inputs, by name.

        Raises:
            SignatureError: An input is missing, or does not fit its type.
            ModelError: The model cannot be reached, or refuses.
            ExecutorError: No sandbox can be started.
            NoAnswerError: The steps or the budget ran out, and the model had no valid answer.
            ApprovalPending: In a conversation that has a store, a tool call waits for approval.
            ConflictError: Another worker has that conversation.
            StoreError: Its store has failed.
        """
        return block_on(self._call(Call(unnamed, inputs)))

    async def acall(self, /, *unnamed: Any, **inputs: Any) -> Prediction:
        """The async form of a call. Cancelling it ends the run."""
        return await self._acall(unnamed, inputs)

    def stream(self, /, *unnamed: Any, **inputs: Any) -> Iterator[Event]:
        """Do one task, and yield its events. Leaving the loop ends the run.

        The last event is an `End`, which has the prediction.

        Args:
            inputs: The signature's inputs, by name.
        """
        Toolbox(self._tools).check_not_blocked()
        events: queue.SimpleQueue[Event | None] = queue.SimpleQueue()
        scope = CancelScope()
        call = Call(unnamed, inputs, scope, [events.put])
        try:
            done = in_thread(lambda: block_on(self._call(call)))
            done.add_done_callback(lambda _: events.put(None))
            yield from iter(events.get, None)
            done.result()
        finally:
            scope.cancel()

    async def astream(self, /, *unnamed: Any, **inputs: Any) -> AsyncIterator[Event]:
        """The async form of `stream`."""
        events: asyncio.Queue[Event | None] = asyncio.Queue()
        task = asyncio.create_task(self._acall(unnamed, inputs, events.put_nowait))
        task.add_done_callback(lambda _: events.put_nowait(None))
        try:
            while event := await events.get():
                yield event
            await task
        finally:
            if task.cancel():
                await asyncio.wait([task])

    @abstractmethod
    async def _call(self, call: Call) -> Prediction: ...

    async def _acall(
        self, unnamed: tuple[Any, ...], inputs: Mapping[str, Any], *listeners: Listener
    ) -> Prediction:
        return await self._in_own_task(self._call, Call(unnamed, inputs, listeners=listeners))

    async def _in_own_task(
        self, do: Callable[[Call], Coroutine[Any, Any, Prediction]], call: Call
    ) -> Prediction:
        """So that the run is stopped by its scope, and ends in good order."""
        scope = CancelScope(loop=asyncio.get_running_loop())
        history: list[HistoryEntry] = []
        run = asyncio.create_task(do(dataclasses.replace(call, scope=scope, history=history)))
        try:
            return await asyncio.shield(run)
        except asyncio.CancelledError as error:
            scope.cancel()
            vars(error)["history"] = history
            await asyncio.wait([asyncio.gather(run, return_exceptions=True)], timeout=_WIND_DOWN)
            raise
