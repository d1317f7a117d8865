"""What became of a step's tool calls, for a model that must not make them twice."""

import contextlib
import enum
import itertools
import threading
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from codeact_harness.common import printable
from codeact_harness.tools.call import Call
from codeact_proto.preview import preview

_ARGUMENT = 60
_CALL = 160
_LIST = 3000
_MAX_KEPT = 1000


class Fate(enum.Enum):
    RETURNED = "These tool calls ran, and were not undone. Repeat none that changes something"
    RAISED = "These tool calls began and then raised an error"
    UNFINISHED = "These tool calls had not returned in time, and may have taken effect"
    UNAPPROVED = "These tool calls were not approved, and did not run"


def fate_of(call: Call) -> Fate | None:
    if call.began:
        return {True: Fate.RETURNED, False: Fate.RAISED, None: Fate.UNFINISHED}[call.returned]
    return Fate.UNAPPROVED if call.question and call.question.status != "approved" else None


def describe_call(name: str, args: Sequence[Any], kwargs: Mapping[str, Any]) -> str:
    given = [_brief(value) for value in args[:10]]
    given += [f"{key}={_brief(kwargs[key])}" for key in list(kwargs)[:10]]
    return f"{name}({_cut(', '.join(given), _CALL)})"


class CallLog:
    """Its size is bounded, however many calls there are."""

    def __init__(self) -> None:
        self._calls: dict[Fate, list[tuple[int, str]]] = {}
        self._counts: Counter[tuple[Fate, str]] = Counter()

    def add(self, number: int, name: str, text: str, fate: Fate | None) -> None:
        if fate:
            self._counts[fate, name] += 1
            calls = self._calls.setdefault(fate, [])
            calls.append((number, text))
            if len(calls) > 2 * _MAX_KEPT:
                del calls[_MAX_KEPT // 2 : -_MAX_KEPT // 2]

    @property
    def has_raised(self) -> bool:
        return Fate.RAISED in self._calls

    def notes(self, *, is_cut_short: bool) -> list[str]:
        """Code that saw each call end knows all but what it may have swallowed."""
        fates = [one for one in Fate if is_cut_short or one is Fate.UNAPPROVED]
        return [
            printable(f"{one.value}: {self._list(one)}.") for one in fates if one in self._calls
        ]

    def _list(self, fate: Fate) -> str:
        texts = Counter(text for _, text in sorted(self._calls[fate]))
        listed = [f"{text} {count} times" if count > 1 else text for text, count in texts.items()]
        counts = {name: count for (one, name), count in self._counts.items() if one is fate}
        whole = ", ".join(listed)
        if len(whole) <= _LIST and texts.total() == sum(counts.values()):
            return whole
        totals = _cut(", ".join(f"{count} of {name}" for name, count in counts.items()), _LIST // 4)
        return f"{totals}. The first were {_cut(whole, _LIST // 2)}, and the last was {listed[-1]}"


class CallWatcher:
    """Can say at any moment what has become of the calls that it has seen. Threads may share it."""

    def __init__(self) -> None:
        self._log = CallLog()
        self._open: dict[int, tuple[Call, str]] = {}
        self._numbers = itertools.count()
        self._lock = threading.Lock()

    @contextlib.contextmanager
    def watching(self, call: Call) -> Iterator[None]:
        number = next(self._numbers)
        with self._lock:
            self._open[number] = call, describe_call(call.name, call.args, call.kwargs)
        try:
            yield
        finally:
            with self._lock:
                self._close(number)

    def conclude(self) -> list[str]:
        with self._lock:
            for number in list(self._open):
                self._close(number)
            return self._log.notes(is_cut_short=True)

    def _close(self, number: int) -> None:
        if number in self._open:
            call, text = self._open.pop(number)
            self._log.add(number, call.name, text, fate_of(call))


def _brief(value: Any) -> str:
    def represent(one: Any) -> str:  # that of a frame would be slow, and cut anyway
        return f"<{type(one).__name__}>" if hasattr(one, "shape") and one.shape else repr(one)

    return _cut(preview(value, _ARGUMENT, represent), _ARGUMENT)


def _cut(text: str, limit: int) -> str:
    return text if len(text) <= limit else f"{text[:limit]}..."
