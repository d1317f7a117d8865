"""The ways to call an agent or a conversation: sync or async, streamed or not."""

import asyncio
import queue
from abc import ABC, abstractmethod
from collections.abc import AsyncIterator, Iterator, Mapping
from typing import Any

from codeact.events import Event
from codeact.prediction import HistoryEntry, Prediction
from codeact.runtime.run_factory import Call
from codeact.runtime.run_log import Listener
from codeact_harness.common import CancelScope, await_thread, in_thread
from codeact_harness.tools import Tool, Toolbox

# How long a cancelled `acall` waits for its run's last event.
_WIND_DOWN = 1


class Caller(ABC):
    _tools: dict[str, Tool]

    def __call__(self, /, *unnamed: Any, **inputs: Any) -> Prediction:
        return self._call(Call(unnamed, inputs))

    async def acall(self, /, *unnamed: Any, **inputs: Any) -> Prediction:
        return await self._acall(unnamed, inputs)

    def stream(self, /, *unnamed: Any, **inputs: Any) -> Iterator[Event]:
        """Yield a run's events. The last has its `prediction`. Leaving early ends the run."""
        Toolbox(self._tools).check_not_blocked()
        events: queue.SimpleQueue[Event | None] = queue.SimpleQueue()
        scope = CancelScope()
        call = Call(unnamed, inputs, scope, [events.put])
        try:
            done = in_thread(lambda: self._call(call))
            done.add_done_callback(lambda _: events.put(None))
            yield from iter(events.get, None)
            done.result()
        finally:
            scope.cancel()

    async def astream(self, /, *unnamed: Any, **inputs: Any) -> AsyncIterator[Event]:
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
    def _call(self, call: Call) -> Prediction: ...

    async def _acall(
        self, unnamed: tuple[Any, ...], inputs: Mapping[str, Any], *listeners: Listener
    ) -> Prediction:
        scope = CancelScope(loop=asyncio.get_running_loop())
        history: list[HistoryEntry] = []
        call = Call(unnamed, inputs, scope, listeners, history)
        run = await_thread(lambda: self._call(call))
        try:
            return await asyncio.shield(run)
        except asyncio.CancelledError as error:
            scope.cancel()
            vars(error)["history"] = history
            await asyncio.wait([asyncio.gather(run, return_exceptions=True)], timeout=_WIND_DOWN)
            raise
