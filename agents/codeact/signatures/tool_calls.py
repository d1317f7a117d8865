"""Tool calls as data, for a program that runs them itself."""

import json
from collections.abc import Iterable, Mapping
from typing import Any, Self

import pydantic

from codeact_harness.errors import ConfigError, suggest
from codeact_harness.tools import Tools, as_tools


class ToolCall(pydantic.BaseModel):
    """A call that a model chose, and that has not been made.

    Attributes:
        name: The tool.
        args: Its arguments, by name.
    """

    model_config = pydantic.ConfigDict(
        extra="forbid", defer_build=True, json_schema_extra={"description": "One call."}
    )

    name: str
    args: dict[str, Any] = {}

    @pydantic.model_validator(mode="before")
    @classmethod
    def _from_openai(cls, data: Any) -> Any:
        data = data.get("function", data) if isinstance(data, Mapping) else data
        if isinstance(data, Mapping) and "arguments" in data:
            args = data["arguments"] or {}
            return {
                "name": data.get("name"),
                "args": json.loads(args) if isinstance(args, str) else args,
            }
        return data

    def execute(self, functions: Tools) -> Any:
        """Make the call, and return its result.

        Args:
            functions: The tools that it may name.
        """
        tools = as_tools(functions)
        if self.name not in tools:
            raise ConfigError(f"There is no tool {self.name!r:.60}. {suggest(self.name, tools)}")
        return tools[self.name](**self.args)


class ToolCalls(pydantic.BaseModel):
    """An output type for `Predict`: the model chooses calls, and leaves them to you.

    The signature must also have an input that is a list of `Tool`s.

    Attributes:
        tool_calls: Each `ToolCall`, in order.
    """

    # Otherwise the model would be shown the docstring, which is for the user.
    model_config = pydantic.ConfigDict(
        defer_build=True, json_schema_extra={"description": "The tools to call, in order."}
    )

    tool_calls: list[ToolCall]

    @pydantic.model_validator(mode="before")
    @classmethod
    def _from_list(cls, data: Any) -> Any:
        if isinstance(data, Mapping) and "name" in data:
            data = [data]
        return {"tool_calls": data} if isinstance(data, list) else data

    @classmethod
    def from_dict_list(cls, tool_calls_dicts: Iterable[Mapping[str, Any]]) -> Self:
        """Make one by hand.

        Args:
            tool_calls_dicts: Dicts with `name` and `args`, or in OpenAI's form.
        """
        return cls.model_validate(list(tool_calls_dicts))
