"""What an agent gives its conversation, and what the two kinds of conversation give back."""

import contextlib
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import NamedTuple

from codeact.conversations.past_calls import CallRecord
from codeact.conversations.store.store import Store
from codeact.conversations.stored_conversation import AgentKind, FilePath
from codeact.conversations.values import AllBlocks
from codeact.events import Start
from codeact.prediction import Prediction
from codeact.runtime.effects import Loop
from codeact.runtime.run_factory import RunFactory
from codeact.runtime.runner import Run
from codeact_harness.sandbox import SandboxCore, SnapshotData

# Takes the conversation's id, the state to start from, and a way to find the run under way.
MakeCore = Callable[[str, SnapshotData | None, Callable[[], Run | None]], SandboxCore]


@dataclass(frozen=True, kw_only=True)
class Config:
    kind: AgentKind
    runs: RunFactory
    prepare: Callable[[Run, contextlib.ExitStack], Awaitable[Loop]]
    make_core: MakeCore | None = None
    id: str | None
    store: Store | None
    resume: FilePath | None

    def preparing(
        self, run: Run, stack: contextlib.AsyncExitStack
    ) -> Callable[[], Awaitable[Loop]]:
        return lambda: self.prepare(run, stack.enter_context(contextlib.ExitStack()))


class Ready(NamedTuple):
    """A call that has been checked, and has not begun."""

    run: Run
    start: Start
    drive: Callable[[], Awaitable[Prediction]]


class ForFile(NamedTuple):
    """A conversation's history, to be saved."""

    records: list[CallRecord]
    blocks: AllBlocks
    missing: dict[str, str]
