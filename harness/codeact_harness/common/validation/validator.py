"""Checks a value against a type hint."""

import contextlib
import functools
from collections.abc import Callable
from typing import Any, get_origin

import pydantic
from pydantic_core import SchemaValidator

from codeact_harness.common.validation.schema import adapter_for, compile_exact, source
from codeact_proto.codec.objects import plain

# pydantic holds the interpreter while it works, which would stall the caller's event loop.
_SLICE = 10_000


class Validator:
    def __init__(self, hint: Any) -> None:
        self._adapter = adapter_for(hint)
        self._is_list = get_origin(hint) is list

    def __call__(self, value: object, name: str, *, decoded: bool = False) -> Any:
        """Return the value as the hint has it, or raise a ValueError that a model can act on.

        With `decoded`, it came from a guest or a model, and not from the user's own code.
        """
        if self._is_list and type(value) is list and len(value) > _SLICE:
            with contextlib.suppress(ValueError):  # checked whole, it names the right place
                slices = (value[at : at + _SLICE] for at in range(0, len(value), _SLICE))
                return [item for part in slices for item in self(part, name, decoded=decoded)]
        return validated(self._validate, value, name, decoded=decoded, depth=1)

    def json_schema(self) -> dict[str, Any]:
        schema = self._adapter.json_schema()
        definitions = {"$defs": schema["$defs"]} if "$defs" in schema else {}
        return {**schema["prefixItems"][0], **definitions}

    def _validate(self, value: object) -> Any:
        return self._exact.validate_python((value,))[0]

    @functools.cached_property
    def _exact(self) -> SchemaValidator:
        return compile_exact(dict(self._adapter.core_schema))


def validated(
    validate: Callable[[Any], Any], value: object, name: str, *, decoded: bool, depth: int = 0
) -> Any:
    """`depth` is how many levels `validate` puts around the value."""
    try:
        with source(decoded=decoded):
            try:
                return validate(value)
            except pydantic.ValidationError:  # it may hold classes that the guest defined
                return validate(plain(value))
    except pydantic.ValidationError as error:
        problems = error.errors(include_url=False)[:5]
        raise ValueError("; ".join(_explain(one, name, depth) for one in problems)) from None
    except Exception as error:  # an array's own `==`, say
        raise ValueError(
            f"{name}: it has the wrong type or shape (got {type(value).__name__[:200]}, and "
            f"checking it raised {type(error).__name__})"
        ) from error


def _explain(problem: Any, name: str, depth: int) -> str:
    where = ".".join([name, *map(str, problem["loc"][depth:])])
    got = "" if problem["type"] == "missing" else f" (got {type(problem['input']).__name__})"
    return f"{where[:200]}: {problem['msg'][:500]}{got}"
