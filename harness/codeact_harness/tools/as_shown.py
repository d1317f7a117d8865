"""Gives an approved call the very arguments that were shown, in whichever process it runs.

Validating them again may not: a default can be the time of day, and the tool may have changed.
"""

import inspect
from collections.abc import Mapping, Sequence
from typing import Any

from codeact_harness.tools.approval import Shown
from codeact_harness.tools.fingerprints import fingerprint, has_stand_ins
from codeact_harness.tools.tool import Tool


def bind_as_shown(
    tool: Tool, args: Sequence[Any], kwargs: Mapping[str, Any], shown: Shown
) -> inspect.BoundArguments:
    """`args` and `kwargs` are as the model gave them."""
    bound = tool._with_defaults(tool._bind(args, kwargs, decoded=True))
    changed = bound.arguments.keys() ^ shown.fingerprints.keys()
    if changed:
        raise _not_as_shown(tool, min(changed))
    for name, wanted in shown.fingerprints.items():
        if fingerprint(bound.arguments[name]) != wanted:
            bound.arguments[name] = _stored_value(tool, name, shown)
    return bound


def _stored_value(tool: Tool, name: str, shown: Shown) -> Any:
    if name not in shown.values:
        raise _not_as_shown(tool, name)
    value = shown.values[name]
    if has_stand_ins(value) and name in tool._validators:
        value = tool._validators[name](value, name, decoded=True)
        if fingerprint(value) != shown.fingerprints[name]:
            raise _not_as_shown(tool, name)
    return value


def _not_as_shown(tool: Tool, name: str) -> PermissionError:
    return PermissionError(
        f"{tool.name}(): it did not run, since its argument {name} would not be as it was approved"
    )
