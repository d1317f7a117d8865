"""From a step's result to the messages that end a cell. No I/O."""

import ast
import base64
import json
from collections.abc import Iterator
from typing import Any

from codeact_harness.results import Artifact, StepResult

_FORMS = {
    "image/png": "png",
    "image/jpeg": "jpeg",
    "text/html": "html",
    "image/svg+xml": "svg",
    "text/markdown": "markdown",
    "text/latex": "latex",
}
# Parsing takes a hundred times the text's size.
_MOST_PARSED = 64 << 10


def results_of(step: StepResult) -> Iterator[dict[str, Any]]:
    """Their bytes are for `json_pieces`."""
    for artifact in step.artifacts:
        text = {"text": _unquoted(step.text)} if artifact.is_value else {}
        yield _result(_form_of(artifact) | text, is_main=artifact.is_value)
    screen = step.screen
    if screen and not step.artifacts:
        for shown in screen.output:
            if not isinstance(shown, str):
                yield _result({"text": shown.text}, is_main=False)
    is_shown = any(artifact.is_value for artifact in step.artifacts)
    if step.text and not (is_shown or (screen and screen.hides_value)):
        yield _result({"text": _unquoted(step.text), **_as_json(step.text)}, is_main=True)


def error_of(step: StepResult) -> dict[str, Any] | None:
    if step.error is None:
        return None
    error = step.error
    traceback = "\n".join([error.traceback or f"{error.type}: {error.message}", *step.notes])
    return {"type": "error", "name": error.type, "value": error.message, "traceback": traceback}


def _result(forms: dict[str, Any], *, is_main: bool) -> dict[str, Any]:
    return {"type": "result", "is_main_result": is_main, **forms}


def _form_of(artifact: Artifact) -> dict[str, Any]:
    if artifact.mime in ("image/png", "image/jpeg"):
        return {_FORMS[artifact.mime]: base64.b64encode(artifact.data)}
    if artifact.mime in _FORMS:
        return {_FORMS[artifact.mime]: artifact.data}
    try:
        return _checked(json.loads(artifact.data[:_MOST_PARSED]))
    except (ValueError, RecursionError):
        return {"text": artifact.data}


def _unquoted(text: str) -> str:
    """As E2B shows a string."""
    is_string = len(text) > 1 and text[0] == text[-1] and text[0] in "'\""
    return text[1:-1] if is_string else text


def _as_json(text: str) -> dict[str, Any]:
    """E2B gives a plain list or dict as JSON too. Its repr is all that we need for that."""
    if len(text) > _MOST_PARSED or not text.startswith(("[", "{")):
        return {}
    try:
        return _checked(ast.literal_eval(text))
    except (ValueError, TypeError, SyntaxError, RecursionError, MemoryError):
        return {}


def _checked(value: object) -> dict[str, Any]:
    return {"json": json.loads(json.dumps(value, allow_nan=False))}
