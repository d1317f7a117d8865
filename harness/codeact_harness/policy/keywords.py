"""What `Policy(...)` takes, as an editor and `help()` show it.

The fields themselves have the types of the checked values, with their validators.
"""

import inspect
import os
from collections.abc import Iterable, Mapping
from typing import TypedDict

import pydantic

from codeact_harness.common import format_size

Duration = float | str
Size = int | str
Paths = Mapping[str, str | os.PathLike[str]]


class PolicyFields(TypedDict, total=False):
    timeout: "Duration"
    lifetime: "Duration"
    memory: "Size"
    cpus: "float"
    processes: "int"
    disk: "Size"
    max_output: "Size"
    max_transfer: "Size"
    max_tool_calls: "int"
    max_tool_concurrency: "int"
    max_programs: "int"
    allow_hosts: "Iterable[str]"
    max_connections: "int"
    max_traffic: "Size"
    credentials: "Mapping[str, Mapping[str, str]]"
    home: "str"
    read_paths: "Paths"
    write_paths: "Paths"
    exclude: "Iterable[str]"
    env: "Mapping[str, str] | Iterable[str]"
    checkpoints: "bool | None"


def short_signature(policy: type[pydantic.BaseModel]) -> inspect.Signature:
    parameters = []
    for name, field in policy.model_fields.items():
        hint = PolicyFields.__annotations__[name].__forward_arg__
        default = field.get_default(call_default_factory=True)
        if hint == "Size":
            default = format_size(default)
        elif isinstance(default, Mapping):
            default = {}
        kind = inspect.Parameter.KEYWORD_ONLY
        parameters.append(inspect.Parameter(name, kind, default=default, annotation=hint))
    return inspect.Signature(parameters)
