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
from codeact_harness.common import CancelScope, Validator
from codeact_harness.errors import ConfigError
from codeact_harness.executors import Executor
from codeact_harness.file import File
from codeact_harness.policy import Policy
from codeact_harness.results import Answer, StepResult
from codeact_harness.sandbox import Inputs, LastingSandbox, Sandbox, choose
from codeact_harness.tools import FINISHED_CALLS, SEARCH_NAMES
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
    keeps_state, tools = _sandbox(record).isolation == "run", _RecordedTools()
    names = [name for one in (*earlier, record) for name in one._all(Start)[0].tools]
    used = {use.name for one in (*earlier, record) for use in one._all(ToolUse)}
    names += used.intersection([*SEARCH_NAMES, FINISHED_CALLS])
    stubs = {name: tools.stub(name) for name in names}
    with contextlib.ExitStack() as guests:
        inputs = _inputs(record)
        sandbox: Sandbox | None = None
        if record._all(Start)[0].conversation:
            source, _ = choose(executor, policy)
            chat = LastingSandbox(source, stubs, policy, None, None, (), math.inf)
            sandbox = guests.enter_context(chat)
            for call in earlier:
                chat._keep(given := _inputs(call))
                then_results = {entry.step: entry.result for entry in call.history}
                for action in _actions(call, tools):
                    _run_as_recorded(chat, action.code, then_results.get(action.step))
                chat.take_back(given)
        results = {entry.step: entry.result for entry in record.history}
        for action in _actions(record, tools):
            if not (sandbox and keeps_state):
                guests.close()
                sandbox = guests.enter_context(Sandbox(executor, tools=stubs, policy=policy))
            if sandbox._inputs is not inputs:
                sandbox._keep(inputs)
            result = _run_as_recorded(sandbox, action.code, results.get(action.step))
            then, now = _parts(results.get(action.step)), _parts(result)
            differences = {
                part: _diff(then.get(part, ""), text)
                for part, text in now.items()
                if text != then.get(part, "")
            }
            if calls := tools.differences():
                differences["tool calls"] = calls
            is_last = record.prediction and action.step == record.history[-1].step
            if is_last and (changed := _changed_files(record, result.answer, sandbox)):
                differences["files"] = changed
            yield Replayed(action.step, differences)


def _run_as_recorded(sandbox: Sandbox, code: str, then: StepResult | None) -> StepResult:
    """An agent's step that would replace a tool is a NameError. In older records, it ran."""
    may_be_refused = bool(then and then.error and then.error.type == "NameError")
    return sandbox._run(code, None, CancelScope(), None, for_agent=may_be_refused)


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
    for action in record._all(Action):
        if action.code and action.step not in unrun:
            tools.expect([use for use in record._all(ToolUse) if use.step == action.step])
            yield action


def _changed_files(record: RunRecord, answer: Answer | None, sandbox: Sandbox) -> list[str]:
    """The answer has only their paths, so each is found by its name and fetched again."""
    if not (record.prediction and answer):
        return []
    recorded = [one for one in media(record.prediction.to_dict()) if isinstance(one, File)]
    names, now = {file.name for file in recorded}, []
    with sandbox._fetching_files(CancelScope()):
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

    def __init__(self) -> None:
        self._lock = threading.Lock()

    def expect(self, uses: list[ToolUse]) -> None:
        self._waiting: dict[str, deque[ToolUse]] = defaultdict(deque)
        self._new: list[str] = []
        for use in uses:
            self._waiting[_call(use.name, use.args, use.kwargs)].append(use)

    def stub(self, name: str) -> Any:
        def call(*args: Any, **kwargs: Any) -> Any:
            with self._lock:
                if not (matches := self._waiting[key := _call(name, args, kwargs)]):
                    self._new.append(key)
                    raise RuntimeError(f"the record has no such call of {name}()")
                use = matches.popleft()
            if use.error:
                raise use.error.rebuild()
            if isinstance(use.result, Unavailable):
                raise TypeError(f"the record has only a preview of this result of {name}()")
            return use.result

        return call

    def differences(self) -> list[str]:
        missing = [key for key, uses in self._waiting.items() for _ in uses]
        return [*(f"-{key[:500]}" for key in missing), *(f"+{key[:500]}" for key in self._new)]


def _sandbox(record: RunRecord) -> SandboxReady:
    for ready in record._all(SandboxReady):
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
    answer, error = result.answer, result.error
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
