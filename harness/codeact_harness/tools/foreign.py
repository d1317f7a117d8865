"""Other frameworks' tools as ours. None of those frameworks is imported."""

from collections.abc import Callable
from typing import Any

from codeact_harness.errors import ConfigError
from codeact_harness.tools.contract import Terms
from codeact_harness.tools.schemas import python_name, schema_function
from codeact_harness.tools.tool import Tool


def comes_from(value: object, package: str) -> bool:
    """Whether the value, or the class that it is, derives from one of that package's classes."""
    kind = value if isinstance(value, type) else type(value)
    return any(base.__module__.partition(".")[0] == package for base in kind.__mro__)


def as_tool(entry: Tool | Callable[..., Any], name: str | None = None) -> Tool:
    if comes_from(entry, "langchain_core"):
        entry = from_langchain(entry, {})
    if isinstance(entry, Tool):
        return entry._renamed(name) if name and name != entry.name else entry
    return Tool(entry, name)


def from_langchain(tool: Any, terms: Terms) -> Tool:
    schema = getattr(tool, "tool_call_schema", None)
    if schema is None:
        raise ConfigError(f"{tool!r:.60} is not a LangChain tool. Pass a BaseTool.")
    if not isinstance(schema, dict):
        schema = getattr(schema, "model_json_schema", None) or schema.schema
        schema = schema()
    if tool.args_schema is None and "tool_input" in tool.args:  # the kind that takes one string
        schema = {"properties": tool.args, "required": ["tool_input"]}
    # ainvoke runs a tool that has only a sync form on a thread.
    function, args = schema_function(schema, tool.ainvoke)
    return Tool(function, python_name(tool.name), tool.description, args, **terms)
