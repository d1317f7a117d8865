"""Checks an argument against its JSON Schema, in the dialect that the schema declares."""

import contextlib
import functools
import re
from collections.abc import Callable, Iterator
from typing import Any

from codeact_harness.common import as_json, logger, without_numpy
from codeact_harness.errors import ConfigError

Schema = dict[str, Any]

_PATTERN_TIMEOUT = 2
_HARMLESS = ("description", "default", "type", "enum")


def checker(schema: Schema, name: str) -> Callable[[Any], Any]:
    """The function gives the checked value, or raises a ValueError that a model can act on."""
    import jsonschema

    try:
        validator = _validator(schema)
    except jsonschema.SchemaError as error:
        raise ConfigError(
            f"The schema of {name} is not valid JSON Schema: {error.message[:200]}. "
            'Write one like {"type": "string"}.'
        ) from None

    def check(value: Any) -> Any:
        try:
            value = without_numpy(value)
            data = as_json(value)
        except (ValueError, RecursionError) as error:
            raise ValueError(f"{name}: it must be JSON data: {str(error)[:200]}") from None
        # jsonschema matches the names of properties with `re`, which lacks some of their syntax.
        with contextlib.suppress(re.error):
            if problem := jsonschema.exceptions.best_match(validator.iter_errors(data)):
                where = ".".join([name, *map(str, problem.absolute_path)])
                raise ValueError(f"{where[:200]}: {problem.message[-500:]}")
        return value

    return check


def checkable(schema: Schema, name: str) -> Schema:
    """As much of another's schema as is valid. Its owner checks the rest."""
    import jsonschema

    kept = [{key: schema[key] for key in _HARMLESS[:count] if key in schema} for count in (4, 3, 2)]
    for candidate in (schema, *kept):
        try:
            _validator(candidate)
        except jsonschema.SchemaError as error:
            logger.info("the schema of %.100a is not valid: %.200a", name, error.message)
        else:
            return candidate
    return {}


def _validator(schema: Schema) -> Any:
    """With no dialect it is 2020-12, unless it makes sense only as the commonest older one."""
    from jsonschema import Draft7Validator, Draft202012Validator, SchemaError, validators

    unknown: Any = None
    declared: Any = isinstance(schema.get("$schema"), str) and validators.validator_for(
        schema, unknown
    )
    # Left in, it would lead back to the dialect's own class.
    schema = {key: item for key, item in schema.items() if key != "$schema"}
    errors = []
    kinds: list[Any] = [declared] if declared else [Draft202012Validator, Draft7Validator]
    for kind in kinds:
        try:
            kind.check_schema(schema, format_checker=_formats())
        except SchemaError as error:
            errors.append(error)
        else:
            return _extended(kind)(schema)
    raise errors[0]


@functools.cache
def _formats() -> Any:
    import jsonschema
    import regex

    formats = jsonschema.FormatChecker(())
    formats.checks("regex", regex.error)(
        lambda one: not isinstance(one, str) or bool(regex.compile(one))
    )
    return formats


@functools.cache
def _extended(kind: Any) -> Any:
    import jsonschema
    import regex

    def pattern(validator: Any, wanted: str, text: object, schema: object) -> Iterator[Exception]:
        if isinstance(text, str) and not regex.search(wanted, text, timeout=_PATTERN_TIMEOUT):
            yield jsonschema.ValidationError(f"{text!r} does not match {wanted!r}")

    def typed(validator: Any, wanted: object, value: object, schema: Schema) -> Iterator[Exception]:
        if not (value is None and schema.get("nullable") is True):  # as OpenAPI writes it
            yield from kind.VALIDATORS["type"](validator, wanted, value, schema)

    return jsonschema.validators.extend(kind, {"pattern": pattern, "type": typed})  # type: ignore[no-untyped-call]
