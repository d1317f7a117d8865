"""Reads a client's JSON at a cost that its size bounds."""

import json
from typing import TypeVar

import pydantic

from codeact_harness.errors import ConfigError

Model = TypeVar("Model", bound=pydantic.BaseModel)

# JSON of many small values takes thirty times its size to parse, and stalls every other request.
_MOST_QUOTES = 8000
_MOST_OUTSIDE_STRINGS = 64 << 10


def read_fields(body: bytes | bytearray, model: type[Model]) -> Model:
    """Raise ConfigError, with the name of the field that is wrong."""
    try:
        text = body.decode("utf-8-sig")
        _check_shape(text)
        fields = json.loads(text)
        if not isinstance(fields, dict):
            raise ValueError("it must be an object")
        return model.model_validate(fields)
    except pydantic.ValidationError as error:
        problem = error.errors(include_input=False)[0]
        field = ".".join(map(str, problem["loc"]))
        raise ConfigError(f"{field!a:.80}: {problem['msg']}.") from None
    except (ValueError, RecursionError) as error:
        raise ConfigError(f"The request's JSON cannot be read: {error}.") from None


def _check_shape(text: str) -> None:
    parts = text.replace("\\\\", "").replace('\\"', "").split('"', _MOST_QUOTES)
    if len(parts) > _MOST_QUOTES or sum(map(len, parts[::2])) > _MOST_OUTSIDE_STRINGS:
        raise ValueError("it has too many values")
