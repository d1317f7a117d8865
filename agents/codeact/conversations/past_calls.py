"""A conversation's calls as its user saw them, whatever the model still remembers."""

from __future__ import annotations

import dataclasses
import functools
import json
from collections.abc import Iterable, Iterator, Mapping
from datetime import UTC, datetime
from typing import Annotated, Any, Literal

import pydantic

from codeact.conversations import values
from codeact.conversations.values import Get, Packed, Put
from codeact.prediction import HistoryEntry, Prediction, StopReason, Usage
from codeact.records import format
from codeact.signatures.validation import Field, Fields

Status = Literal["answered", "failed", "waiting", "running"]

_MAX_FIELDS = 10_000


def _few(named: object) -> object:
    """Checked first, since pydantic would make an error for each of millions of wrong values."""
    if isinstance(named, dict) and len(named) > _MAX_FIELDS:
        raise ValueError("there are too many fields")
    return named


_Fields = Annotated[dict[str, Packed], pydantic.BeforeValidator(_few)]


class CallRecord(pydantic.BaseModel):
    """One call, as it is kept. Users keep these, so a change needs a new version."""

    number: int
    status: Status = "running"
    time: datetime = pydantic.Field(default_factory=lambda: datetime.now(UTC))
    inputs: _Fields
    outputs: _Fields = {}
    turns: Packed = Packed()
    usage: Usage = Usage()
    stop_reason: StopReason | None = None
    error: str | None = None

    def answered(self, prediction: Prediction, put: Put) -> CallRecord:
        return self.model_copy(
            update={
                "status": "answered",
                "outputs": pack_all(prediction.to_dict(), put),
                "turns": pack_turns(prediction.history, put),
                "usage": prediction.usage,
                "stop_reason": prediction.stop_reason,
            }
        )

    def failed(self, error: str) -> CallRecord:
        return self.model_copy(update={"status": "failed", "error": error})


def pack_all(
    named: Mapping[str, Any], put: Put, limit: int = format.MAX_VALUE_SIZE
) -> dict[str, Packed]:
    return {name: values.pack(value, put, limit) for name, value in named.items()}


def pack_turns(entries: Iterable[HistoryEntry], put: Put) -> Packed:
    """Without the arguments of `final_answer`, which would be a second copy of the outputs."""
    turns = []
    for entry in entries:
        result = dataclasses.replace(entry.result, answer=None) if entry.result else None
        turns.append(format.pack_entry(dataclasses.replace(entry, result=result)))
    return values.pack_bytes(format.as_json(turns).encode(), put)


def unpack_turns(packed: Packed, get: Get) -> list[HistoryEntry]:
    try:
        return [format.unpack_entry(turn) for turn in json.loads(values.unpack_bytes(packed, get))]
    except (ValueError, TypeError, KeyError, AttributeError, RecursionError):
        return []


class _LazyInputs(Mapping[str, Any]):
    """A page that shows the questions should not have to load a frame that came with one."""

    def __init__(self, packed: Mapping[str, Packed], get: Get, fields: Iterable[Field]) -> None:
        self._packed = packed
        self._get = get
        self._fields = fields

    def __getitem__(self, name: str) -> Any:
        return values.unpack_field(name, self._packed[name], self._get, self._fields)

    def __contains__(self, name: object) -> bool:
        return name in self._packed

    def __iter__(self) -> Iterator[str]:
        return iter(self._packed)

    def __len__(self) -> int:
        return len(self._packed)

    def __repr__(self) -> str:
        shown = (f"{name!r}: {packed.text}" for name, packed in self._packed.items())
        return f"{{{', '.join(shown)}}}"


class PastCall:
    """One call of a conversation, as `Conversation.history` gives it."""

    def __init__(self, _record: CallRecord, _get: Get, _fields: Fields) -> None:
        self._record = _record
        self._get = _get
        self._fields = _fields

    @property
    def status(self) -> Status:
        """One of "answered", "failed", "waiting" for an approval, or "running"."""
        return self._record.status

    @property
    def time(self) -> datetime:
        """When it began, in UTC."""
        return self._record.time

    @property
    def inputs(self) -> Mapping[str, Any]:
        """Those that this call was given, by name. Each is loaded when you read it."""
        return _LazyInputs(self._record.inputs, self._get, self._fields.inputs)

    @property
    def prediction(self) -> Prediction | None:
        """What it returned, with its plots and files. None unless it was answered."""
        return self._prediction

    @property
    def error(self) -> str | None:
        """Why it failed, as text such as "ModelError: ...". None unless it failed."""
        return self._record.error

    @functools.cached_property
    def _prediction(self) -> Prediction | None:
        record = self._record
        if record.stop_reason is None:
            return None
        outputs = {
            name: values.unpack_field(name, packed, self._get, self._fields.outputs)
            for name, packed in record.outputs.items()
        }
        turns = unpack_turns(record.turns, self._get)
        return Prediction(outputs, turns, record.usage, record.stop_reason)

    def __repr__(self) -> str:
        return f"PastCall({self.inputs!r}, status={self.status!r})"
