"""A conversation that has no store."""

import contextlib
from collections.abc import Iterable, Sequence

from codeact.conversations import past_calls
from codeact.conversations.config import Config, ForFile, Ready
from codeact.conversations.memory import Memory
from codeact.conversations.past_calls import CallRecord, PastCall
from codeact.conversations.values import LocalBlocks
from codeact.prediction import Prediction
from codeact.prompting import prompts
from codeact.runtime.run_factory import Call, Guard
from codeact.runtime.runner import Run, describe_error
from codeact_harness.common import CancelScope, compute


class InProcess:
    """Hold the conversation's lock for each async method."""

    def __init__(
        self, config: Config, memory: Memory, records: Iterable[CallRecord], blocks: LocalBlocks
    ) -> None:
        self._config = config
        self._fields = config.runs.fields
        self._memory = memory
        self._records = list(records)
        self._blocks = blocks

    def past_calls(self) -> list[PastCall]:
        return [PastCall(record, self._blocks.get, self._fields) for record in self._records]

    async def begin(
        self, call: Call, guard: Guard, stack: contextlib.AsyncExitStack, scope: CancelScope
    ) -> Ready:
        given_earlier = self._memory.history.given
        run, start = await compute(lambda: self._config.runs.make(call, given_earlier, guard))
        return Ready(run, start, lambda: self._drive(run, list(call.inputs), stack))

    async def for_file(self, stack: contextlib.AsyncExitStack, scope: CancelScope) -> ForFile:
        return ForFile(self._records, self._blocks, {})

    async def _drive(
        self, run: Run, given: Sequence[str], stack: contextlib.AsyncExitStack
    ) -> Prediction:
        def conclude(prediction: Prediction) -> tuple[str, CallRecord]:
            ending = prompts.ending(self._fields, prediction.to_dict())
            return ending, record.answered(prediction, self._blocks.put)

        inputs = {name: run.inputs.values[name] for name in given}
        packed = await compute(
            lambda: past_calls.pack_all(inputs, self._blocks.put, LocalBlocks.ROOM)
        )
        record = CallRecord(number=len(self._records) + 1, inputs=packed)
        self._records.append(record)
        self._memory.begin_call(run)
        try:
            prediction = await run.drive(await self._config.preparing(run, stack)())
            ending, answered = await compute(lambda: conclude(prediction))
        except BaseException as error:
            self._records[-1] = record.failed(describe_error(error, run.scope))
            tool_calls = run.log.calls.conclude() if run.log.calls else []
            self._memory.end_call(prompts.UNANSWERED, error, tool_calls)
            raise
        self._records[-1] = answered
        self._memory.end_call(ending, None, ())
        return prediction
