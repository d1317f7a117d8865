"""Checks a value against a type hint."""

import contextlib
from typing import Any, get_origin

import pydantic

from codeact_proto.codec.classes import plain

# pydantic holds the interpreter while it works, which would stall the caller's event loop.
_SLICE = 10_000


class Validator:
    """Trusts no instance: the fields of a model or a dataclass are checked again."""

    def __init__(self, hint: Any) -> None:
        # In a tuple, since pydantic takes no config for a bare dataclass. A guest can put anything
        # in the fields of one that it was sent, so instances are checked too.
        config = pydantic.ConfigDict(arbitrary_types_allowed=True, revalidate_instances="always")
        self._adapter: Any = pydantic.TypeAdapter(tuple[hint], config=config)
        self._is_list = get_origin(hint) is list

    def __call__(self, value: object, name: str) -> Any:
        """Return the value as the hint has it, or raise a ValueError that a model can act on."""
        if self._is_list and type(value) is list and len(value) > _SLICE:
            with contextlib.suppress(ValueError):  # checked whole, it names the right place
                starts = range(0, len(value), _SLICE)
                return [item for at in starts for item in self(value[at : at + _SLICE], name)]
        try:
            try:
                return self._adapter.validate_python((value,))[0]
            except pydantic.ValidationError:  # it may hold classes that the guest defined
                return self._adapter.validate_python((plain(value),))[0]
        except pydantic.ValidationError as error:
            problems = error.errors(include_url=False)[:5]
            raise ValueError("; ".join(_explain(problem, name) for problem in problems)) from None
        except Exception as error:  # an array's own `==`, say, or a field that a step deleted
            raise ValueError(
                f"{name}: it has the wrong type or shape (got {type(value).__name__[:200]}, and "
                f"checking it raised {type(error).__name__})"
            ) from error

    def json_schema(self) -> dict[str, Any]:
        schema = self._adapter.json_schema()
        definitions = {"$defs": schema["$defs"]} if "$defs" in schema else {}
        return {**schema["prefixItems"][0], **definitions}


def _explain(problem: Any, name: str) -> str:
    where = ".".join([name, *map(str, problem["loc"][1:])])
    got = "" if problem["type"] == "missing" else f" (got {type(problem['input']).__name__})"
    return f"{where[:200]}: {problem['msg'][:500]}{got}"
