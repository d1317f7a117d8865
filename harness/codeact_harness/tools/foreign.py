"""Other frameworks' tools as ours. None of those frameworks is imported."""

import inspect
from collections.abc import Callable
from typing import Any

from codeact_harness.errors import ConfigError
from codeact_harness.tools.introspect import signature_of
from codeact_harness.tools.schemas import Schema, python_name, schema_function

# The arguments of Tool: the function, name, description, schemas, types and their descriptions.
Parts = tuple[Callable[..., Any], str, str, dict[str, Schema], None, dict[str, str] | None]


def comes_from(value: object, package: str) -> bool:
    """Whether the value, or the class that it is, derives from one of that package's classes."""
    kind = value if isinstance(value, type) else type(value)
    return any(base.__module__.partition(".")[0] == package for base in kind.__mro__)


def parts_of(tool: object) -> Parts | None:
    if comes_from(tool, "langchain_core"):
        return from_langchain(tool)
    return _from_dspy(tool) if comes_from(tool, "dspy") and hasattr(tool, "arg_types") else None


def from_langchain(tool: Any) -> Parts:
    schema = getattr(tool, "tool_call_schema", None)
    if schema is None:
        raise ConfigError(f"{tool!r:.60} is not a LangChain tool. Pass a BaseTool.")
    if not isinstance(schema, dict):
        schema = getattr(schema, "model_json_schema", None) or schema.schema
        schema = schema()
    if tool.args_schema is None and "tool_input" in tool.args:  # the kind that takes one string
        schema = {"properties": tool.args, "required": ["tool_input"]}
    # ainvoke runs a tool that has only a sync form on a thread.
    inner = getattr(tool, "func", None) or getattr(tool, "coroutine", None)
    is_whole = getattr(tool, "response_format", None) == "content"
    returns = (
        signature_of(inner).return_annotation if inner and is_whole else inspect.Signature.empty
    )
    function, args = schema_function(schema, tool.ainvoke, is_foreign=True, returns=returns)
    return function, python_name(tool.name), tool.description, args, None, None


def _from_dspy(tool: Any) -> Parts:
    parameters = signature_of(tool.func).parameters
    described = tool.arg_desc or {}
    args = {}
    for name, schema in (tool.args or {}).items():
        if name not in parameters:  # it goes to **kwargs; DSPy marks in words which are needed
            is_needed = described.get(name, "").endswith("(Required)")
            args[name] = schema if is_needed else {"default": None, **schema}
        elif "type" in schema and parameters[name].kind.name != "VAR_KEYWORD":
            args[name] = schema
    known = {name: text for name, text in described.items() if name in args or name in parameters}
    return tool.func, python_name(tool.name), tool.desc or "", args, None, known
