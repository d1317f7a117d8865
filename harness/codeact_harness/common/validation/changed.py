"""Validates a host's model or dataclass that a guest has made or changed."""

import dataclasses
from typing import Any

import pydantic

from codeact_harness.common.validation.schema import class_validator
from codeact_harness.common.validation.validator import validated


def validate_changed(kind: Any, fields: dict[str, Any], unchanged: frozenset[str]) -> Any:
    """The validators of the changed fields run, and those of the class as a whole."""
    made = _make(kind, fields, unchanged)
    moved = [name for name in unchanged if _differ(getattr(made, name, None), fields[name])]
    if moved:
        # A total that follows a changed quantity settles. A price that is always scaled does not.
        settled = {name: getattr(made, name) for name in fields if hasattr(made, name)}
        again = _make(kind, settled, frozenset(settled))
        for name in sorted(moved):
            if _differ(getattr(again, name, None), settled.get(name)):
                raise ValueError(
                    f"checking the change would also alter {name}, which was not changed. "
                    "Give all its fields afresh, as a dict"
                )
    return made


def _make(kind: Any, fields: dict[str, Any], unchanged: frozenset[str]) -> Any:
    is_model = issubclass(kind, pydantic.BaseModel)
    declared = kind.model_fields if is_model else kind.__dataclass_fields__
    validator = class_validator(kind, unchanged.intersection(declared))
    if validator is None:
        try:
            return kind(
                **{one.name: fields[one.name] for one in dataclasses.fields(kind) if one.init}
            )
        except (TypeError, KeyError) as error:
            raise ValueError(f"{type(error).__name__}: {error}") from None

    def validate(given: Any) -> Any:
        given = given["root"] if is_model and kind.__pydantic_root_model__ else given
        return validator.validate_python(given, by_name=True, by_alias=False)

    return validated(validate, fields, kind.__name__, decoded=True)


def _differ(one: Any, other: Any) -> bool:
    try:
        return one is not other and not bool(one == other)
    except (ValueError, TypeError):  # arrays
        return True
