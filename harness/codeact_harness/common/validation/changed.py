"""Validates a host's model or dataclass that a guest has made or changed."""

import dataclasses
from collections.abc import Iterable, Mapping
from typing import Any

import pydantic

from codeact_harness.common.validation.schema import class_validator
from codeact_harness.common.validation.validator import validated
from codeact_proto import codec

_AFRESH = "Give all its fields afresh, as a dict"


def validate_changed(kind: Any, fields: dict[str, Any], unchanged: frozenset[str] | None) -> Any:
    """The validators of the changed fields run, and those of the class as a whole.

    What was valid already must not be altered again: an unchanged field, or the old items of a
    collection. A total that follows a changed quantity settles. A price that is scaled does not.
    """
    if unchanged is None:
        return _make(kind, fields, frozenset())
    collections = (name for name in fields if isinstance(fields[name], list | tuple | set | dict))
    given = _fingerprints(fields, unchanged.union(collections))
    made = _make(kind, fields, unchanged)
    settled = {name: getattr(made, name) for name in fields if hasattr(made, name)}
    now = _fingerprints(settled, given)
    if moved := [name for name in given if now[name] != given[name]]:
        same = frozenset(settled).difference(set(moved) - unchanged)
        try:
            again = _fingerprints(dict(_values(_make(kind, settled, same), moved)), moved)
        except ValueError:  # a collection's validator may take one form and give another
            again = {name: None if name in unchanged else now[name] for name in moved}
        for name in sorted(name for name in moved if again[name] != now[name]):
            if name not in unchanged or _is_argument(kind, name):
                raise ValueError(f"checking the change would also alter {name} again. {_AFRESH}")
            object.__setattr__(made, name, fields[name])  # an id that __post_init__ makes up, say
    return made


def _make(kind: Any, fields: dict[str, Any], unchanged: frozenset[str]) -> Any:
    is_model = issubclass(kind, pydantic.BaseModel)
    declared = kind.model_fields if is_model else kind.__dataclass_fields__
    if not is_model and any(isinstance(one.type, dataclasses.InitVar) for one in declared.values()):
        raise ValueError(f"it was made with an InitVar, which was not kept. {_AFRESH}")
    # pydantic does not hold a default to its hint either, as in `name: str = None`.
    unset = (name for name, one in declared.items() if one.default is fields.get(name, 0) is None)
    validator = class_validator(kind, unchanged.intersection(declared).union(unset))
    if validator is None:
        try:
            return kind(**{name: fields[name] for name in fields if _is_argument(kind, name)})
        except TypeError as error:
            raise ValueError(str(error)) from None

    def validate(given: Any) -> Any:
        given = given["root"] if is_model and kind.__pydantic_root_model__ else given
        return validator.validate_python(given, by_name=True, by_alias=False)

    return validated(validate, fields, kind.__name__, decoded=True)


def _is_argument(kind: Any, name: str) -> bool:
    return not dataclasses.is_dataclass(kind) or kind.__dataclass_fields__[name].init


def _values(made: object, names: Iterable[str]) -> Iterable[tuple[str, Any]]:
    return ((name, getattr(made, name, None)) for name in names)


def _fingerprints(fields: Mapping[str, Any], names: Iterable[str]) -> dict[str, object]:
    """A validator may change a list in place, and an array has no `==` that decides."""
    found: dict[str, object] = {}
    for name in names:
        value = fields.get(name)
        try:
            found[name] = value.copy() if type(value) is set else codec.encode(value, 2**62)
        except codec.CodecError:
            found[name] = type(value)
    return found
