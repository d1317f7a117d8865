"""A task's inputs and outputs, however they were declared."""

import functools
import inspect
import re
from collections.abc import Container, Mapping, Sequence
from dataclasses import dataclass
from types import NoneType, UnionType
from typing import Annotated, Any, Union, get_args, get_origin

from pydantic.fields import FieldInfo

from codeact.errors import SignatureError
from codeact_harness.common import Validator, is_variable_name
from codeact_harness.file import SCHEMA_FORMAT
from codeact_harness.tools import from_hint
from codeact_proto.preview import preview

_RESERVED_OUTPUTS = ("history", "trajectory", "usage", "stop_reason", "to_dict")
_PLAIN = FieldInfo()


@dataclass(frozen=True)
class Field:
    name: str
    type: Any = Any
    info: FieldInfo = _PLAIN
    """Its description, its default and its constraints."""

    @functools.cached_property
    def hint(self) -> Any:
        return Annotated[self.type, *self.info.metadata] if self.info.metadata else self.type

    @functools.cached_property
    def validate(self) -> Validator:
        return Validator(self.hint)

    @functools.cached_property
    def schema(self) -> Mapping[str, Any]:
        return from_hint(self.hint)

    @functools.cached_property
    def has_files(self) -> bool:
        return SCHEMA_FORMAT in str(self.schema)

    @property
    def is_optional(self) -> bool:
        """Whether it has a default, or its type names None."""
        is_union = get_origin(self.type) in (Union, UnionType)
        return not self.info.is_required() or (is_union and NoneType in get_args(self.type))

    def __str__(self) -> str:
        if self.type is Any:
            return self.name
        # Without the modules of classes, which mean nothing to a model.
        hint = re.sub(
            r"""('[^']*'|"[^"]*")|(?:[\w<>]+\.)+""", r"\1", inspect.formatannotation(self.type)
        )
        return f"{self.name}: {hint}"


@dataclass(frozen=True)
class Fields:
    """A checked signature: at least one output, and names that are unique Python names."""

    inputs: tuple[Field, ...]
    outputs: tuple[Field, ...]
    instructions: str = ""

    def __post_init__(self) -> None:
        names = [field.name for field in self.inputs + self.outputs]
        if not self.outputs:
            raise ValueError("it has no output")
        for name in names:
            if not is_variable_name(name):
                raise ValueError(f"a field cannot be called {name}")
            if names.count(name) > 1:
                raise ValueError(f"{name} appears twice")
        for field in self.outputs:
            if field.name in _RESERVED_OUTPUTS:
                raise ValueError(
                    f"a prediction has a {field.name} of its own, so pick another name"
                )

    def __str__(self) -> str:
        return " -> ".join(", ".join(map(str, side)) for side in (self.inputs, self.outputs))

    @property
    def prose_output(self) -> Field | None:
        """The output that a reply in prose gives: one of text, if all the others are optional."""
        needed = [field for field in self.outputs if not field.is_optional] or self.outputs[:1]
        return needed[0] if len(needed) == 1 and needed[0].type in (str, Any) else None

    def check_inputs(
        self, given: Mapping[str, Any], earlier: Container[str] = ()
    ) -> dict[str, Any]:
        """Those that were given `earlier` may be left out, and then take no default."""
        due = [field for field in self.inputs if field.name in given or field.name not in earlier]
        try:
            return _validate(due, given, "input", decoded=False)
        except ValueError as error:
            call = ", ".join(f"{field.name}=..." for field in self.inputs)
            raise SignatureError(f"Wrong inputs: {error}. Call it as agent({call}).") from None

    def check_outputs(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> dict[str, Any]:
        """Read final_answer's arguments. A ValueError says, for the model, what is wrong."""
        names = [field.name for field in self.outputs]
        if len(names) > 1 and len(args) == 1 and not kwargs and isinstance(args[0], dict):
            kwargs = args[0]
            args = ()
        if len(args) > len(names):
            raise ValueError(f"it got {len(args)} values and takes {len(names)}")
        positional = dict(zip(names, args, strict=False))
        if twice := positional.keys() & kwargs.keys():
            raise ValueError(f"{min(twice)} was given twice")
        return _validate(self.outputs, {**positional, **kwargs}, "field", decoded=True)


def _validate(
    fields: Sequence[Field], given: Mapping[Any, Any], noun: str, *, decoded: bool
) -> dict[str, Any]:
    names = [field.name for field in fields]
    unknown = [name for name in given if name not in names]
    problems = [f"there is no {noun} {preview(name, 60)}" for name in unknown[:5]]
    values = {}
    for field in fields:
        if field.name not in given:
            if field.info.is_required():
                problems.append(f"{field.name} is missing")
            else:
                values[field.name] = field.info.get_default(call_default_factory=True)
            continue
        try:
            values[field.name] = field.validate(given[field.name], field.name, decoded=decoded)
        except ValueError as error:
            problems.append(str(error))
    if problems:
        raise ValueError("; ".join(problems))
    return values
