"""Signatures, as classes or as text."""

import inspect
import sys
import typing
from typing import Any

import pydantic
from pydantic.fields import FieldInfo

from codeact.errors import SignatureError
from codeact.signatures.text import parse_fields
from codeact.signatures.validation import Field, Fields
from codeact_harness.errors import suggest
from codeact_harness.tools import comes_from

_AS_TEXT = 'Write it like "question, rows: list[int] -> answer: float".'
_AS_CLASS = "Write each field like `answer: float = OutputField(desc=...)`."


class _Declared:
    def __init__(self, desc: str = "", **options: Any) -> None:
        known = inspect.signature(pydantic.Field).parameters
        for name in options.keys() - known.keys():
            raise SignatureError(f"A field has no option {name!r}. {suggest(name, known)}")
        self.info: FieldInfo = pydantic.Field(**{"description": desc, **options})


def InputField(desc: str = "", **options: Any) -> Any:
    """Declare an input of a `Signature`.

    Args:
        desc: What the model is told about it.
        options: Those of `pydantic.Field`, such as `default` and `ge`.
    """
    return _Input(desc, **options)


def OutputField(desc: str = "", **options: Any) -> Any:
    """Declare an output of a `Signature`.

    Args:
        desc: What the model is told about it.
        options: Those of `pydantic.Field`, such as `default` and `ge`.
    """
    return _Output(desc, **options)


class _Input(_Declared): ...


class _Output(_Declared): ...


class Signature:
    """What an agent is given, and what it must return.

        class Summary(Signature):
            '''Summarise the sales for a manager.'''

            sales: list[float] = InputField(desc="one figure a day")
            total: float = OutputField(desc="in euros", ge=0)

    In a subclass, the docstring is the instructions, and the attributes are the fields. Call the
    class itself to add instructions to the text form.

    Args:
        signature: Such as "question, rows: list[int] -> answer: float".
        instructions: What the model is to do.

    Raises:
        SignatureError: The text is malformed, or names an unknown type.
    """

    _fields: Fields

    def __init__(self, signature: str, instructions: str = "") -> None:
        fields = as_fields(signature)
        self._fields = Fields(fields.inputs, fields.outputs, instructions)

    def __init_subclass__(cls) -> None:
        # For hints, written as text, that name a class of the same function.
        cls._scope = {k: v for k, v in sys._getframe(1).f_locals.items() if isinstance(v, type)}

    _scope: typing.ClassVar[dict[str, type]] = {}


SignatureLike = str | Signature | type[Any]


def as_fields(signature: SignatureLike) -> Fields:
    if isinstance(signature, Signature):
        return signature._fields
    try:
        if isinstance(signature, str):
            inputs, outputs = parse_fields(signature)
            return Fields(inputs, outputs)
        if isinstance(signature, type) and issubclass(signature, Signature):
            return _from_class(signature)
        if comes_from(signature, "dspy") and hasattr(signature, "input_fields"):
            return _from_dspy(signature)
    except (ValueError, NameError, pydantic.PydanticUserError) as error:
        cause = str(error).rstrip(".")
        end = "" if cause.endswith("?") else "."
        name, example = (
            (repr(signature), _AS_TEXT)
            if isinstance(signature, str)
            else (signature.__name__, _AS_CLASS)
        )
        raise SignatureError(f"Invalid signature {name:.200}: {cause}{end} {example}") from None
    raise SignatureError(
        f"A signature must be a str or a subclass of Signature, not {signature!r:.60}. {_AS_TEXT}"
    )


def _from_class(kind: type[Signature]) -> Fields:
    own = [base for base in reversed(kind.__mro__) if base not in Signature.__mro__]
    scope = {name: one for base in own for name, one in getattr(base, "_scope", {}).items()}
    hints = typing.get_type_hints(kind, localns={**scope, **vars(kind)}, include_extras=True)
    members = {name: value for base in own for name, value in vars(base).items()}
    for name in hints:
        if not name.startswith("_") and not isinstance(members.get(name), _Declared):
            raise ValueError(f"{name} is neither an InputField nor an OutputField")
    inputs, outputs = (
        tuple(
            Field(name, hints.get(name, Any), value.info)
            for name, value in members.items()
            if isinstance(value, side)
        )
        for side in (_Input, _Output)
    )
    doc = next((base.__doc__ for base in reversed(own) if base.__doc__), "")
    return Fields(inputs, outputs, inspect.cleandoc(doc))


def _from_dspy(kind: Any) -> Fields:
    def field(name: str, theirs: Any) -> Field:
        desc = theirs.json_schema_extra.get("desc", "")
        options = (
            {}
            if theirs.is_required()
            else {"default": theirs.get_default(call_default_factory=True)}
        )
        info = pydantic.Field(description="" if desc == f"${{{name}}}" else desc, **options)
        info.metadata = list(theirs.metadata)
        return Field(name, theirs.annotation, info)

    inputs, outputs = (
        tuple(field(*item) for item in side.items())
        for side in (kind.input_fields, kind.output_fields)
    )
    return Fields(inputs, outputs, kind.instructions)
