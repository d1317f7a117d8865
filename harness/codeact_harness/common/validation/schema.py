"""Rewrites pydantic's schema of a hint, so that no value is rounded or validated twice."""

import contextlib
import contextvars
import copy
import dataclasses
import functools
from collections.abc import Callable, Iterator
from typing import Any

import pydantic
from pydantic_core import SchemaValidator, core_schema

from codeact_harness.common.validation import conversions

Node = dict[str, Any]

# The decoder has validated each instance of a host class that a guest made or changed.
_is_decoded = contextvars.ContextVar("is_decoded", default=False)

_BEFORE = {
    "int": conversions.integer,
    "bool": conversions.boolean,
    "decimal": conversions.decimal,
    "fraction": conversions.number,
    "date": conversions.day,
    **dict.fromkeys(["float", "complex"], conversions.floating),
    "datetime": conversions.day_and_time,
    **dict.fromkeys(["time", "timedelta"], conversions.moment),
    **dict.fromkeys(["literal", "enum"], conversions.builtin),
    **dict.fromkeys(
        ["list", "tuple", "set", "frozenset", "deque", "named-tuple"], conversions.collection
    ),
}
_AROUND = {
    "generator": conversions.all_items,
    **dict.fromkeys(["dict", "frozendict", "ordered-dict", "counter"], conversions.all_keys),
}
_HOLD_SEVERAL = ("choices", "steps", "fields", "definitions")
_FUNCTIONS = ("function-before", "function-after", "function-wrap")


def adapter_for(hint: Any) -> Any:
    """It takes the value in a tuple, since pydantic takes no config for a bare dataclass."""
    config = pydantic.ConfigDict(arbitrary_types_allowed=True)
    return pydantic.TypeAdapter(tuple[hint], config=config)


def compile_exact(schema: Node) -> SchemaValidator:
    # pydantic's default is to set a model's schema aside for the validator that its class has.
    return SchemaValidator(_exact(schema), _use_prebuilt=False)


@contextlib.contextmanager
def source(*, decoded: bool) -> Iterator[None]:
    token = _is_decoded.set(decoded)
    try:
        yield
    finally:
        _is_decoded.reset(token)


@functools.lru_cache(256)
def class_validator(
    kind: type, unchanged: frozenset[str] = frozenset(), *, is_new: bool = True
) -> SchemaValidator | None:
    """Makes an instance from all its fields, and takes the `unchanged` ones as they are.

    Unless `is_new`, only the arguments of a dataclass are checked, and __post_init__ does not run.
    There is none for a class whose hints cannot be resolved.
    """
    try:
        whole = dict(adapter_for(kind).core_schema)
    except (pydantic.PydanticUserError, pydantic.PydanticUndefinedAnnotation):
        return None
    definitions = {one["ref"]: one for one in whole.get("definitions", ())}

    def field(name: str, node: Node) -> Node:
        if is_new and node.get("init") is False and name[0] != "_":  # the guest has it too
            node = {**node, "init": True}
        # A validator that is shown the other fields may have to check this one against them.
        if name in unchanged and not _sees_other_fields(node):
            return {**node, "schema": core_schema.any_schema()}
        return node

    def root(node: Node) -> Node:
        if node["type"] == "definition-ref":
            return root(definitions[node["schema_ref"]])
        node = {key: item for key, item in node.items() if key != "ref"}
        fields = node.get("fields")
        if isinstance(fields, dict):
            return {**node, "fields": {name: field(name, one) for name, one in fields.items()}}
        if isinstance(fields, list) and node["type"] == "dataclass-args":
            node["collect_init_only"] = node.get("collect_init_only", False) and is_new
            kept = [one for one in fields if is_new or not one.get("init_only")]
            return {**node, "fields": [field(one["name"], one) for one in kept]}
        if node["type"] == "dataclass" and not is_new:
            node["post_init"] = False
        if node["type"] in ("model", "dataclass", *_FUNCTIONS) and not node.get("root_model"):
            node["schema"] = root(node["schema"])
        return node

    (item,) = (whole["schema"] if definitions else whole)["items_schema"]
    own: Any = root(item)
    shared: Any = list(definitions.values())
    return compile_exact(dict(core_schema.definitions_schema(own, shared)))


def _sees_other_fields(node: Any) -> bool:
    if isinstance(node, list | tuple):
        return any(map(_sees_other_fields, node))
    if not isinstance(node, dict):
        return False
    parts = (part for key, part in node.items() if key != "default")
    return node.get("type") == "with-info" or any(map(_sees_other_fields, parts))


def _exact(node: Any) -> Any:
    if isinstance(node, list):
        return list(map(_exact, node))
    if isinstance(node, tuple):  # a union's choice, with its label
        return _exact(node[0]), node[1]
    if not isinstance(node, dict) or node.get("type") == "json":  # which has rules of its own
        return node
    made = {key: _exact_part(key, part) for key, part in node.items()}
    kind = node.get("type", "")
    if kind == "union":  # or an error would name each choice by our functions
        pairs = zip(made["choices"], node["choices"], strict=True)
        made["choices"] = [new if type(new) is tuple else (new, _label(old)) for new, old in pairs]
    elif kind == "enum" and node.get("sub_type") == "float":
        return _with(core_schema.no_info_before_validator_function, conversions.floating, made)
    elif kind == "is-instance" and getattr(node["cls"], "__module__", "") == "PIL.Image":
        return _with(core_schema.no_info_before_validator_function, conversions.image, made)
    elif kind in _BEFORE:
        return _with(core_schema.no_info_before_validator_function, _BEFORE[kind], made)
    elif kind in _AROUND:
        return _with(core_schema.no_info_wrap_validator_function, _AROUND[kind], made)
    elif "ref" in node and (own := _class_node(node)):
        take = functools.partial(_instance, own)
        return _with(core_schema.no_info_wrap_validator_function, take, made)
    return made


def _exact_part(key: str, part: Any) -> Any:
    if key in _HOLD_SEVERAL and isinstance(part, dict):
        return {name: _exact(one) for name, one in part.items()}
    return _exact(part) if key in _HOLD_SEVERAL or key.endswith("schema") else part


def _with(wrap: Callable[..., Any], function: Callable[..., Any], node: Node) -> Any:
    return wrap(function, node, ref=node.pop("ref", None))


def _class_node(node: Node) -> Node | None:
    """A class's own validators lie around its node, and would run on an instance too."""
    while node["type"] in _FUNCTIONS:
        node = node["schema"]
    return node if node["type"] in ("model", "dataclass") else None


def _label(node: Node) -> str:
    own = _class_node(node) or node
    reference = own.get("schema_ref", "").partition(":")[0].rpartition(".")[2]
    return str(getattr(own.get("cls"), "__name__", None) or reference or own["type"])


def _instance(node: Node, value: Any, validate: Callable[[Any], Any]) -> Any:
    kind = node["cls"]
    if not isinstance(value, kind):
        if node.get("custom_init") and isinstance(value, dict):
            return _initialised(kind, value)
        return validate(value)
    if "generic_origin" in node and node["type"] == "dataclass":  # only the hint has its types
        checked = validate(_arguments(value))
        return value if node.get("post_init") else checked
    if _is_decoded.get():
        return value
    if not hasattr(kind, "__pydantic_validator__"):
        return _with_checked_fields(value)
    again = node.get("config", {}).get("revalidate_instances", "never")
    return value if node.get("revalidate_instances", again) == "never" else validate(value)


def _initialised(kind: Any, fields: dict[str, Any]) -> Any:
    """A model's own __init__ ends in pydantic's, which asks the instance for a validator."""
    made = kind.__new__(kind)
    vars(made)["__pydantic_validator__"] = class_validator(kind) or kind.__pydantic_validator__
    made.__init__(**fields)
    vars(made).pop("__pydantic_validator__", None)
    return made


def _arguments(value: Any) -> dict[str, Any]:
    return {one.name: getattr(value, one.name) for one in dataclasses.fields(value) if one.init}


def _with_checked_fields(value: Any) -> Any:
    """Nothing has checked a plain dataclass's fields, but its __post_init__ has run."""
    fields = _arguments(value)
    if not (validator := class_validator(value.__class__, is_new=False)):
        return value
    checked = validator.validate_python(fields, by_name=True)
    made = copy.copy(value)
    for name in fields:
        object.__setattr__(made, name, getattr(checked, name))
    return made
