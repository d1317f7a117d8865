"""An MCP tool's result as a Python value, with all its parts."""

import base64
import contextlib
import json
from collections.abc import Iterator
from typing import Any

OTHER_PARTS = "_content"


def value_of(result: Any, *, is_wrapped: bool) -> Any:
    """Data where the server gave some, and otherwise its text or bytes.

    What comes beside the data, and does not merely repeat it, is listed under `OTHER_PARTS`.
    """
    parts = [_part(block) for block in result.content]
    data = result.structured_content
    if data is None and not result.is_error:
        return parts[0] if len(parts) == 1 else parts or None

    is_wrapped = is_wrapped and isinstance(data, dict) and "result" in data
    value = data["result"] if is_wrapped else data
    others = _others(parts, data, is_wrapped)
    if result.is_error:
        said = others if data is None else [*others, data]
        raise RuntimeError("\n".join(map(_as_text, said)))
    if not others:
        return value
    return {**(data if isinstance(data, dict) else {"result": data}), OTHER_PARTS: others}


def _part(block: Any) -> Any:
    block = getattr(block, "resource", block)
    if hasattr(block, "text"):
        return block.text
    data = getattr(block, "data", None) or getattr(block, "blob", None)
    return base64.b64decode(data) if data else block.model_dump(mode="json", exclude_none=True)


def _others(parts: list[Any], data: Any, is_wrapped: bool) -> list[Any]:
    """Servers repeat their data as JSON, and a wrapped list item by item, with text as it is."""
    texts = set(_texts_in(data["result"])) if is_wrapped else set()

    def repeats(part: Any) -> bool:
        if data is None or not isinstance(part, str):
            return False
        with contextlib.suppress(ValueError, RecursionError):
            return bool(json.loads(part) == data or is_wrapped)
        return part in texts

    return [part for part in parts if not repeats(part)]


def _texts_in(value: Any) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, list):
        for item in value:
            yield from _texts_in(item)


def _as_text(part: Any) -> str:
    if isinstance(part, bytes):
        return f"[{len(part)} bytes, in base64: {base64.b64encode(part).decode()}]"
    return part if isinstance(part, str) else json.dumps(part, ensure_ascii=False)
