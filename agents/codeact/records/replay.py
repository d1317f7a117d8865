"""Runs a record's code again, with its tools' results and no model."""

import contextlib
import difflib
import hashlib
import math
import re
import threading
from collections import defaultdict, deque
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import PurePath
from typing import Any

from codeact.events import Action, SandboxReady, Start, ToolUse
from codeact.prompting.previews import media
from codeact.records.format import MAX_VALUE_SIZE, Unavailable
from codeact.records.loading import RunRecord
from codeact_harness.common import CancelScope, Validator, block_on
from codeact_harness.errors import ConfigError, TransferError
from codeact_harness.executors import Executor
from codeact_harness.file import File
from codeact_harness.policy import Policy
from codeact_harness.results import Answer, StepResult
from codeact_harness.sandbox import Inputs, SandboxCore, SetupCode, as_sandbox, choose
from codeact_harness.tools import (
    FINISHED_CALLS,
    SEARCH_NAMES,
    Toolbox,
    as_tools,
    mark_file_arguments,
)
from codeact_proto import codec
from codeact_proto.codec.objects import plain
from codeact_proto.preview import preview

_LIMITS = ("timeout", "memory", "disk", "max_output", "max_transfer", "max_tool_calls")
_SHOWN = 100_000


@dataclass(frozen=True)
class Replayed:
    step: int
    differences: dict[str, list[str]]
    """For each part that differs, a diff from the recorded to the new."""


def replay_policy(record: RunRecord, granted: Policy) -> tuple[Policy, list[str]]:
    """Return the policy, and the recorded fields that it falls short of.

    A record may come from anyone, so it can tighten a limit and never grant access.
    """
    recorded = _sandbox(record).policy
    limits = Policy(**{name: recorded[name] for name in _LIMITS if name in recorded})
    tighter = {
        name: getattr(limits, name)
        for name in limits.model_fields_set - granted.model_fields_set
        if getattr(limits, name) <= getattr(granted, name)
    }
    if recorded.get("checkpoints") is False:
        tighter["checkpoints"] = False
    policy = granted.model_copy(update=tighter)
    return policy, [
        name for name in recorded if name not in policy.model_fields_set and recorded[name]
    ]


def replay(
    record: RunRecord, executor: Executor, policy: Policy, earlier: Sequence[RunRecord] = ()
) -> Iterator[Replayed]:
    """The `earlier` calls of its conversation are run first, and not compared."""
    *earlier, record = _with_whole_steps([*earlier, record])
    readies = [ready for run in (*earlier, record) for ready in run.events_of(SandboxReady)]
    tools = _RecordedTools(dict(item for one in readies for item in one.file_arguments.items()))
    toolbox = Toolbox(as_tools({name: tools.stub(name) for name in _tool_names(*earlier, record)}))
    source, _ = choose(executor, policy)
    inputs = _inputs(record)
    keeps_state = _sandbox(record).isolation == "run"
    with contextlib.ExitStack() as guests:
        core = None
        setup = _setup_of(record, toolbox)
        if record.events_of(Start)[0].conversation:
            core = SandboxCore(source, policy, toolbox, max_idle=math.inf)
            guests.callback(as_sandbox(core).close)
            for call in earlier:
                _run_earlier_call(core, call, tools)
            core.work.inputs.adopt(inputs, policy)

        results = {entry.step: entry.result for entry in record.history}
        for action in _actions(record, tools):
            if core is None or not keeps_state:
                guests.close()
                inputs.roll_back()
                core = SandboxCore(source, policy, toolbox, inputs=inputs)
                guests.callback(as_sandbox(core).close)
            then = results.get(action.step)
            now = _run_as_recorded(core, setup, action.code, then)
            differences = _differences(then, now)
            differences["tool calls"] = tools.differences()
            if record.prediction and action.step == record.history[-1].step:
                differences["files"] = _changed_files(record, now.answer, core)
            yield Replayed(action.step, {part: diff for part, diff in differences.items() if diff})


def _with_whole_steps(runs: Sequence[RunRecord]) -> list[RunRecord]:
    """Move a step that waited for approvals, and its tool calls, to the run that resumed it."""
    moved: list[RunRecord] = []
    for run in runs:
        start = run.events_of(Start)[0]
        if not (start.resumes and moved):
            moved.append(run)
            continue
        paused = moved.pop()
        uses = [use for use in paused.events_of(ToolUse) if use.step == start.step]
        rest = [
            event
            for event in paused.events
            if not (isinstance(event, Action | ToolUse) and event.step == start.step)
        ]
        moved += [RunRecord(paused.id, rest), RunRecord(run.id, [*uses, *run.events])]
    return moved


def _tool_names(*records: RunRecord) -> list[str]:
    granted = [name for record in records for name in record.events_of(Start)[0].tools]
    used = {use.name for record in records for use in record.events_of(ToolUse)}
    return [*granted, *used.intersection([*SEARCH_NAMES, FINISHED_CALLS])]


def _run_earlier_call(core: SandboxCore, call: RunRecord, tools: "_RecordedTools") -> None:
    """As in a conversation, its inputs are set and its state is saved when it is over."""
    inputs = core.work.inputs
    inputs.adopt(_inputs(call), core.policy)
    results = {entry.step: entry.result for entry in call.history}
    setup = _setup_of(call, core.toolbox)
    for action in _actions(call, tools):
        _run_as_recorded(core, setup, action.code, results.get(action.step))

    async def save() -> None:
        if inputs.missing:
            await core.steps.set_missing_inputs()
        await core.snapshots.latest(CancelScope())

    inputs.release(call.inputs)
    with contextlib.suppress(TransferError):
        block_on(core.lock.hold(save, CancelScope()))


def _setup_of(record: RunRecord, toolbox: Toolbox) -> SetupCode | None:
    code = next((ready.setup for ready in record.events_of(SandboxReady)), "")
    return SetupCode(code, toolbox, record.inputs, record.inputs) if code else None


def _run_as_recorded(
    core: SandboxCore, setup: SetupCode | None, code: str, then: StepResult | None
) -> StepResult:
    """An agent's step that would replace a tool is a NameError. In older records, it ran."""
    may_be_refused = bool(then and then.error and then.error.type == "NameError")
    toolbox = core.toolbox if may_be_refused else None
    core.work.state_notes.take_for_model()  # The recorded model was told in time.
    if setup:
        block_on(setup.make_sure(core, CancelScope()))
    return block_on(core.steps.run(code, None, CancelScope(), agents_tools=toolbox))


def _differences(then: StepResult | None, now: StepResult) -> dict[str, list[str]]:
    recorded = _parts(then)
    return {part: _diff(recorded.get(part, ""), text) for part, text in _parts(now).items()}


def _inputs(record: RunRecord) -> Inputs:
    for name, value in record.inputs.items():
        if isinstance(value, Unavailable):
            raise ConfigError(
                f"The input {name} cannot be read here. If it is an array, a frame or an image, "
                "install codeact-harness's data extra."
            )
    return Inputs(record.inputs)


def _actions(record: RunRecord, tools: "_RecordedTools") -> Iterator[Action]:
    """A step with an entry and no result never ran. One with no entry was cut off."""
    unrun = {entry.step for entry in record.history if entry.result is None}
    of_setup = [use for use in record.events_of(ToolUse) if not use.step]
    for action in record.events_of(Action):
        if action.code and action.step not in unrun:
            of_step = [use for use in record.events_of(ToolUse) if use.step == action.step]
            tools.expect([*of_setup, *of_step])
            of_setup = []
            yield action


def _changed_files(record: RunRecord, answer: Answer | None, core: SandboxCore) -> list[str]:
    """The answer has only their paths, so each is found by its name and fetched again."""
    if not (record.prediction and answer):
        return []
    recorded = [one for one in media(record.prediction.to_dict()) if isinstance(one, File)]
    names = {file.name for file in recorded}
    now = []
    with core.files.fetching_answers(CancelScope()):
        for value in _leaves(plain([answer.args, answer.kwargs])):
            if isinstance(value, str | PurePath) and PurePath(value).name in names:
                with contextlib.suppress(ValueError):
                    value = Validator(File)(value, "file")
            now += [value] if isinstance(value, File) else []
    return [
        f"{sign}{file!r} #{_digest(file.data)}"
        for lost in recorded
        if lost not in now
        for sign, file in [("-", lost), *(("+", one) for one in now if one.name == lost.name)]
    ]


def _leaves(value: Any) -> Iterator[Any]:
    if isinstance(value, dict | list | tuple | set):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _leaves(item)
    else:
        yield value


class _RecordedTools:
    """Answers each call with its recorded result, once."""

    def __init__(self, file_arguments: dict[str, list[str]]) -> None:
        self._lock = threading.Lock()
        self._file_arguments = file_arguments

    def expect(self, uses: list[ToolUse]) -> None:
        self._waiting: dict[str, deque[ToolUse]] = defaultdict(deque)
        self._new: list[str] = []
        for use in uses:
            self._waiting[_call(use.name, use.args, use.kwargs)].append(use)

    def stub(self, name: str) -> Any:
        def call(*args: Any, **kwargs: Any) -> Any:
            with self._lock:
                key = _call(name, args, kwargs)
                if not (matches := self._waiting[key]):
                    self._new.append(key)
                    raise RuntimeError(f"the record has no such call of {name}()")
                use = matches.popleft()
            if use.error:
                raise use.error.rebuild()
            if isinstance(use.result, Unavailable):
                raise TypeError(f"the record has only a preview of this result of {name}()")
            return use.result

        mark_file_arguments(call, self._file_arguments.get(name, ()))
        return call

    def differences(self) -> list[str]:
        missing = [key for key, uses in self._waiting.items() for _ in uses]
        return [*(f"-{key[:500]}" for key in missing), *(f"+{key[:500]}" for key in self._new)]


def _sandbox(record: RunRecord) -> SandboxReady:
    for ready in record.events_of(SandboxReady):
        return ready
    raise ConfigError(
        "This run had no sandbox, so there is no code to replay. Try `codeact report`."
    )


def _call(name: str, args: Any, kwargs: Any) -> str:
    named = (f"{key}={_shown(value)}" for key, value in sorted(kwargs.items()))
    return f"{name}({', '.join([*map(_shown, args), *named])})"


def _shown(value: Any) -> str:
    """Text that differs whenever the value does, though a repr may leave parts out."""
    if isinstance(value, set | frozenset):  # their order changes from one process to the next
        return f"{{{', '.join(sorted(map(_shown, value)))}}}"
    text = re.sub(r" at 0x[0-9A-F]+>", ">", preview(value, _SHOWN))  # as PIL writes it
    if "..." in text or next(media(value), None) is not None:
        with contextlib.suppress(ValueError):
            text += f" #{_digest(codec.encode(plain(value), MAX_VALUE_SIZE))}"
    return text


def _digest(data: bytes | bytearray) -> str:
    return hashlib.sha256(data).hexdigest()[:12]


def _parts(result: StepResult | None) -> dict[str, str]:
    if result is None:
        return {"status": "cut off"}
    answer = result.answer
    error = result.error
    return {
        "status": f"{result.status}, state {result.state}",
        "stdout": result.stdout,
        "stderr": result.stderr,
        "value": result.text,
        "error": f"{error.type}: {error.message}" if error else "",
        "answer": _call("final_answer", answer.args, answer.kwargs) if answer else "",
        "artifacts": "\n".join(f"{one.mime} #{_digest(one.data)}" for one in result.artifacts),
    }


def _diff(then: str, now: str) -> list[str]:
    lines = difflib.unified_diff(
        then.split("\n") if then else [], now.split("\n") if now else [], lineterm="", n=1
    )
    return [line for line in list(lines)[2:] if not line.startswith("@@")]
