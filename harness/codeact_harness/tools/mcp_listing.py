"""Lists an MCP server's tools. One that is malformed never costs the rest."""

import itertools
from collections.abc import Awaitable, Callable, Sequence
from typing import Any

from codeact_harness.common import logger
from codeact_harness.tools.schemas import python_name

_MAX_PAGES = 10_000
_FIELDS: dict[str, type] = {
    **dict.fromkeys(["name", "title", "description"], str),
    **dict.fromkeys(["inputSchema", "outputSchema", "annotations", "_meta"], dict),
}
_ANY_ARGUMENTS = {"type": "object", "additionalProperties": True}


async def list_tools(mcp: Any, client: Any) -> list[Any]:
    """Each once. Only a missing cursor ends the list: an empty one is as good as any."""
    tools: dict[str, Any] = {}
    cursor = None
    seen = {None}
    for _ in range(_MAX_PAGES):
        try:
            page = await client.list_tools(cursor=cursor)
        except mcp.MCPError:
            if cursor != "":
                raise
            break  # this server means it as the end
        tools |= {tool.name: tool for tool in page.tools if tool.name not in tools}
        if (cursor := page.next_cursor) in seen:
            break
        seen.add(cursor)
    else:
        raise ValueError(f"its list has more than {_MAX_PAGES} pages")
    return list(tools.values())


def python_names(names: Sequence[str]) -> list[str]:
    """One that is a Python name already keeps it, and the others give way."""
    taken = {name for name in names if python_name(name) == name}
    chosen = []
    for name in names:
        if (base := python_name(name)) != name:
            numbered = (f"{base}_{number}" for number in itertools.count(2))
            name = next(one for one in itertools.chain([base], numbered) if one not in taken)
            taken.add(name)
        chosen.append(name)
    return chosen


async def mend_listings(message: Any, call_next: Callable[[Any], Awaitable[Any]]) -> Any:
    """Middleware for the SDK, which refuses a whole page for one malformed tool."""
    result = await call_next(message)
    if message.method != "tools/list" or not isinstance(result.get("tools"), list):
        return result
    named = [
        one for one in result["tools"] if isinstance(one, dict) and type(one.get("name")) is str
    ]
    if len(named) < len(result["tools"]):
        logger.warning("an MCP server listed a tool with no name, which is left out")
    return {**result, "tools": list(map(_mended, named))}


def _mended(tool: dict[str, Any]) -> dict[str, Any]:
    from jsonschema import SchemaError, validators

    kept = {key: tool[key] for key, kind in _FIELDS.items() if isinstance(tool.get(key), kind)}
    inputs = kept.setdefault("inputSchema", _ANY_ARGUMENTS)
    if not _is_object(inputs):
        inputs = _ANY_ARGUMENTS
    kept["inputSchema"] = {**inputs, "type": "object"}
    if (outputs := kept.get("outputSchema")) is not None:
        try:
            validators.validator_for(outputs).check_schema(outputs)
        except (SchemaError, TypeError):  # the SDK would fail each call, after the tool has run
            names = outputs.get("properties", {}) if _is_object(outputs) else {}
            kept["outputSchema"] = {"type": "object", "properties": {name: {} for name in names}}
    return kept


def _is_object(schema: dict[str, Any]) -> bool:
    properties = schema.get("properties") or {}
    required = schema.get("required") or []
    is_listed = isinstance(required, list) and all(isinstance(name, str) for name in required)
    return isinstance(properties, dict) and is_listed
