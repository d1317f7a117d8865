"""JSON Schemas of arguments: from hints, into signatures, and as checks."""

import inspect
import keyword
import re
from collections.abc import Callable, Mapping
from typing import Any

import pydantic

from codeact_harness.common import Validator, as_json, without_numpy
from codeact_harness.errors import ConfigError

Schema = dict[str, Any]

# Definitions that refer to each other twice over would grow without bound.
_MAX_REFERENCES = 500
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
        return {**found, **own} if isinstance(found, dict) else own

    return dict(expand(root, ()))


def checker(schema: Schema, name: str) -> Callable[[Any], Any]:
    """The function gives the checked value, or raises a ValueError that a model can act on."""
    import jsonschema

    try:
        jsonschema.Draft202012Validator.check_schema(schema)
    except jsonschema.SchemaError as error:
        raise ConfigError(
            f"The schema of {name} is not valid JSON Schema: {error.message[:200]}. "
            'Write one like {"type": "string"}.'
        ) from None
    validator = jsonschema.Draft202012Validator(schema)

    def check(value: Any) -> Any:
        try:
            value = without_numpy(value)
            problem = jsonschema.exceptions.best_match(validator.iter_errors(as_json(value)))
        except (ValueError, RecursionError) as error:
            raise ValueError(f"{name}: it must be JSON data: {str(error)[:200]}") from None
        if problem:
            where = ".".join([name, *map(str, problem.absolute_path)])
            raise ValueError(f"{where[:200]}: {problem.message[-500:]}")
        return value

    return check


def python_name(name: str) -> str:
    name = re.sub(r"\W|^(?=\d|$)", "_", name, flags=re.ASCII)
    return f"{name}_" if keyword.iskeyword(name) or name == "final_answer" else name


def schema_function(
    schema: Mapping[str, Any], invoke: Callable[[dict[str, Any]], Any]
) -> tuple[Callable[..., Any], dict[str, Schema]]:
    """Return a function with the parameters of an object's schema, and a schema for each."""
    whole = self_contained(schema)
    properties, required = whole.get("properties") or {}, whole.get("required") or ()
    real_names: dict[str, str] = {}
    args, parameters = {}, []
    for real in sorted(properties, key=lambda name: name not in required):
        name = python_name(real)
        while name in real_names or (name != real and name in properties):
            name += "_"
        real_names[name] = real
        args[name] = properties[real] if isinstance(properties[real], dict) else {}
        default = (
            inspect.Parameter.empty if real in required else args[name].get("default", OMITTED)
        )
        parameters.append(
            inspect.Parameter(name, inspect.Parameter.POSITIONAL_OR_KEYWORD, default=default)
        )
    if whole.get("additionalProperties"):
        parameters.append(inspect.Parameter("_others", inspect.Parameter.VAR_KEYWORD))
    signature = inspect.Signature(parameters)

    def function(*positional: Any, **named: Any) -> Any:
        given = signature.bind(*positional, **named).arguments
        others = given.pop("_others", {})
        return invoke(as_json({**others, **{real_names[name]: given[name] for name in given}}))

    function.__signature__ = signature  # type: ignore[attr-defined]
    return function, args
