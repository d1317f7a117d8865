"""JSON Schemas of arguments: from hints, into signatures, and into what providers take."""

import inspect
import keyword
import re
from collections.abc import Callable, Mapping
from typing import Any

import pydantic

from codeact_harness.common import Validator, as_json
from codeact_harness.tools.checks import checkable

Schema = dict[str, Any]

# Definitions that refer to each other twice over would grow without bound.
_MAX_REFERENCES = 500
_DATA = ("default", "const", "enum", "examples")
_REMARKS = ("title", "description", "default", "$schema")
_HINTS = {
    "string": str,
    "integer": int,
    "number": float,
    "boolean": bool,
    "array": list,
    "object": dict,
}


class _Omitted:
    """The default of an optional argument whose schema names none."""

    def __repr__(self) -> str:
        return "..."


OMITTED = _Omitted()


def from_hint(hint: Any) -> Schema:
    """Empty, which allows anything, for a hint that JSON cannot express."""
    if hint is inspect.Parameter.empty or isinstance(hint, str):
        return {}
    try:
        return self_contained(Validator(hint).json_schema())
    except pydantic.PydanticUserError:
        return {}


def to_hint(schema: Schema) -> Any:
    kind = schema.get("type")
    return _HINTS.get(kind, Any) if isinstance(kind, str) else Any


def self_contained(root: Mapping[str, Any]) -> Schema:
    """Put definitions in place. One that is recursive or remote becomes "anything"."""
    room = _MAX_REFERENCES
    is_old = "/draft-0" in str(
        root.get("$schema")
    )  # then only a reference's remarks count beside it

    def expand(node: Any, parents: tuple[str, ...]) -> Any:
        nonlocal room
        if isinstance(node, list):
            return [expand(item, parents) for item in node]
        if not isinstance(node, Mapping):
            return node
        own = {k: expand(v, parents) for k, v in node.items() if k not in ("$defs", "$ref")}
        reference = node.get("$ref")
        if not isinstance(reference, str) or reference in parents or room <= 0:
            return own
        room -= 1
        target: Any = root if reference.startswith("#") else {}
        for name in reference.split("/")[1:]:
            target = target.get(name, {}) if isinstance(target, Mapping) else {}
        found = expand(target, (*parents, reference))
        own = {key: own[key] for key in own if not is_old or key in _REMARKS or node is root}
        return {**found, **own} if isinstance(found, dict) else own

    return dict(expand(root, ()))


def as_offered(node: Any) -> Any:
    """OpenAI refuses an array without one schema of `items`, and a pattern that `re` would."""
    if isinstance(node, list):
        return list(map(as_offered, node))
    if not isinstance(node, dict):
        return node
    is_data = isinstance(node.get("type"), str | list)  # and not a table of properties
    node = {k: v if is_data and k in _DATA else as_offered(v) for k, v in node.items()}
    if isinstance(node.get("pattern"), str):
        try:
            re.compile(node["pattern"])
        except re.error:
            del node["pattern"]
    if is_data and "array" in node["type"] and not isinstance(node.get("items"), dict):
        if isinstance(node.get("items"), list):  # before draft 2020-12
            node["prefixItems"] = node["items"]
        kinds = [
            one
            for at, one in enumerate(node.get("prefixItems", ()))
            if one not in node["prefixItems"][:at]
        ]
        if len(kinds) > 1:
            node["items"] = {"anyOf": kinds}
        else:
            node["items"] = kinds[0] if kinds else {}
    return node


def python_name(name: str) -> str:
    name = re.sub(r"\W|^(?=\d|$)", "_", name, flags=re.ASCII)
    return f"{name}_" if keyword.iskeyword(name) or name == "final_answer" else name


def _arguments(whole: Schema) -> tuple[Schema, list[str]]:
    """Those of any branch may be given. Which go together is for the tool's owner to check."""
    own = whole.get("properties") or {}
    required = list(whole.get("required") or ())
    found: dict[str, list[Any]] = {}
    for key in ("allOf", "anyOf", "oneOf"):
        for branch in whole[key] if isinstance(whole.get(key), list) else ():
            if isinstance(branch, dict) and isinstance(branch.get("properties"), dict):
                for name, schema in branch["properties"].items():
                    found.setdefault(name, []).append(schema)
                if key == "allOf" and isinstance(branch.get("required"), list):
                    required += branch["required"]
    more = {name: all[0] if len(all) == 1 else {"anyOf": all} for name, all in found.items()}
    return {**own, **{name: more[name] for name in more if name not in own}}, required


def schema_function(
    schema: Mapping[str, Any],
    invoke: Callable[[dict[str, Any]], Any],
    *,
    is_foreign: bool = False,
    returns: Any = inspect.Signature.empty,
) -> tuple[Callable[..., Any], dict[str, Schema]]:
    """Return a function with the parameters of an object's schema, and a schema for each.

    What is not valid in a foreign schema is left out, since our user cannot mend it.
    """
    whole = self_contained(schema)
    properties, required = _arguments(whole)
    dialect = {"$schema": whole["$schema"]} if "$schema" in whole else {}
    real_names: dict[str, str] = {}
    args = {}
    parameters = []
    for real in sorted(properties, key=lambda name: name not in required):
        name = python_name(real)
        while name in real_names or (name != real and name in properties):
            name += "_"
        real_names[name] = real
        own = {**dialect, **properties[real]} if isinstance(properties[real], dict) else {}
        args[name] = checkable(own, real) if is_foreign else own
        default = (
            inspect.Parameter.empty if real in required else args[name].get("default", OMITTED)
        )
        parameters.append(
            inspect.Parameter(name, inspect.Parameter.POSITIONAL_OR_KEYWORD, default=default)
        )
    if whole.get("additionalProperties"):
        parameters.append(inspect.Parameter("_others", inspect.Parameter.VAR_KEYWORD))
    signature = inspect.Signature(parameters, return_annotation=returns)

    def function(*positional: Any, **named: Any) -> Any:
        given = signature.bind(*positional, **named).arguments
        others = given.pop("_others", {})
        return invoke(as_json({**others, **{real_names[name]: given[name] for name in given}}))

    async def async_function(*positional: Any, **named: Any) -> Any:
        return await function(*positional, **named)

    chosen: Any = async_function if inspect.iscoroutinefunction(invoke) else function
    chosen.__signature__ = signature
    return chosen, args
