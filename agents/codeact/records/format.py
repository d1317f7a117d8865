"""The stored form of events. Users keep these files, so a change here needs a new version."""

import base64
import contextlib
import dataclasses
import functools
import io
import json
import re
from collections.abc import Callable, Mapping
from typing import Any

import pydantic

from codeact import events
from codeact.events import End, Event, Nested, Observation
from codeact.prediction import HistoryEntry, Prediction, StopReason
from codeact_harness.results import Answer, Artifact, StepResult
from codeact_harness.tools import Failure
from codeact_proto import ARTIFACT_TYPES, codec
from codeact_proto.preview import preview

FORMAT_VERSION = 1
MAX_VALUE_SIZE = 1 << 30

_KINDS: dict[str, type[Event]] = {
    kind.kind: kind for kind in Event.__subclasses__() if kind.__module__ == events.__name__
}
_PREVIEW = 500
_MAX_NESTING = 16
_SURROGATE = re.compile("[\ud800-\udfff]")


@dataclasses.dataclass(frozen=True, repr=False)
class Unavailable:
    """A value of which the record has, or this machine can read, only a preview."""

    text: str

    def __repr__(self) -> str:
        return self.text


def to_line(event: Event) -> bytes:
    """One line of ASCII, whatever the guest wrote."""
    return as_json({"version": FORMAT_VERSION, **_pack_event(event)}).encode() + b"\n"


def _pack_event(event: Event) -> dict[str, Any]:
    fields = {"kind": event.kind, **_fields(event)}
    fields["time"] = event.time.isoformat()
    if isinstance(event, Nested):
        fields["event"] = _pack_event(event.event)
    elif isinstance(event, Observation):
        fields["entry"] = pack_entry(event.entry)
    elif isinstance(event, End):
        prediction = fields.pop("prediction")
        fields["outputs"] = prediction and prediction.to_dict()
        fields["stop_reason"] = prediction and prediction.stop_reason
    elif isinstance(event, events.ToolUse):
        fields["result"] = _pack(event.result)
        fields["error"] = event.error and _convert(_fields(event.error), _pack)
    return _convert(fields, _pack)


def as_json(packed: object) -> str:
    # `dumps` would keep an event loop from running until it had done.
    text = io.StringIO()
    json.dump(packed, text, default=_fields)
    return text.getvalue()


def pack_entry(entry: HistoryEntry) -> dict[str, Any]:
    fields = _convert(_fields(entry), _pack)
    fields["result"] = entry.result and _pack_result(entry.result)
    return fields


def unpack_entry(packed: Mapping[str, Any]) -> HistoryEntry:
    fields = _convert(packed, _unpack)
    entry: HistoryEntry = _build(HistoryEntry, {**fields, "result": None})
    result = fields["result"] and _unpack_result(fields["result"])
    return dataclasses.replace(entry, result=result)


def from_fields(
    fields: dict[str, Any], histories: dict[str, list[HistoryEntry]], depth: int = 0
) -> Event | None:
    """Return None for a kind that a later release added. `histories` gathers each run's turns."""
    kind = _KINDS.get(fields["kind"])
    if kind is None:
        return None
    fields = _convert(fields, _unpack)
    history = histories.setdefault(fields["run"], [])
    if kind is Nested:
        if depth > _MAX_NESTING:
            raise ValueError("its runs are nested too deeply")
        fields["event"] = from_fields(fields["event"], histories, depth + 1)
        if fields["event"] is None:
            return None
    elif kind is Observation:
        fields["entry"] = unpack_entry(fields["entry"])
        history.append(fields["entry"])
    elif kind is events.ToolUse:
        fields["result"] = _unpack(fields["result"])
        fields["error"] = fields["error"] and _build(Failure, _convert(fields["error"], _unpack))
    elif kind is End:
        end: End = _build(End, {**fields, "prediction": None})
        if fields["outputs"] is None:
            return end
        why = _adapter(StopReason).validate_python(fields["stop_reason"])
        return dataclasses.replace(
            end, prediction=Prediction(fields["outputs"], history, end.usage, why)
        )
    event: Event = _build(kind, fields)
    return event


def _fields(value: Any) -> dict[str, Any]:
    return {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}


@functools.cache
def _adapter(kind: Any) -> Any:
    return pydantic.TypeAdapter(kind)


def _build(kind: Any, fields: Mapping[str, Any]) -> Any:
    return _adapter(kind).validate_python(fields)


def _convert(fields: Mapping[str, Any], convert: Callable[[Any], Any]) -> dict[str, Any]:
    """Pack or unpack the fields that hold the user's own values."""
    converted = dict(fields)
    for name, values in fields.items():
        if name == "args":
            converted[name] = tuple(map(convert, values))
        elif (
            name in ("inputs", "outputs", "kwargs", "tool_args", "arguments") and values is not None
        ):
            converted[name] = {key: convert(value) for key, value in values.items()}
    return converted


def _pack(value: Any) -> dict[str, Any]:
    if _is_json(value, depth=20):
        return {"json": value}
    packed = {"text": preview(value, _PREVIEW)}
    with contextlib.suppress(codec.CodecError):
        packed["codec"] = base64.b64encode(codec.encode(value, MAX_VALUE_SIZE)).decode()
    return packed


def _unpack(packed: Mapping[str, Any]) -> Any:
    if "json" in packed:
        return packed["json"]
    try:
        return codec.decode(base64.b64decode(packed["codec"]), MAX_VALUE_SIZE)
    except (KeyError, codec.CodecError):
        return Unavailable(str(packed["text"]))


def _is_json(value: Any, depth: int) -> bool:
    """Whether JSON gives it back exactly."""
    kind = type(value)
    if kind is dict and depth:
        return all(
            type(k) is str and _is_json(k, 0) and _is_json(v, depth - 1) for k, v in value.items()
        )
    if kind is list and depth:
        return all(_is_json(item, depth - 1) for item in value)
    if kind is str:  # JSON would join two lone surrogates
        return not _SURROGATE.search(value)
    return value is None or kind is bool or (kind in (int, float) and abs(value) < 2**53)


def _pack_result(result: StepResult) -> dict[str, Any]:
    # The others are for the run that is under way.
    compared = [field.name for field in dataclasses.fields(result) if field.compare]
    fields = {name: getattr(result, name) for name in compared}
    fields["answer"] = result.answer and _convert(_fields(result.answer), _pack)
    fields["artifacts"] = [
        {"mime": artifact.mime, "data": base64.b64encode(artifact.data).decode()}
        for artifact in result.artifacts
    ]
    return fields


def _unpack_result(fields: Mapping[str, Any]) -> Any:
    artifacts = [
        Artifact(one["mime"], base64.b64decode(one["data"])) for one in fields["artifacts"]
    ]
    if not all(artifact.mime in ARTIFACT_TYPES for artifact in artifacts):
        raise ValueError("an artifact has an unknown type")
    answer = fields["answer"] and _build(Answer, _convert(fields["answer"], _unpack))
    return _build(StepResult, {**fields, "artifacts": artifacts, "answer": answer, "screen": None})
