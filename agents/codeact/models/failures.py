"""What a provider's error means, and whether to try again. litellm passes on only its words."""

import contextlib
import random
import re
from collections.abc import Iterable
from typing import NamedTuple

from codeact.errors import ContextWindowError, ModelError
from codeact.models.base import EXAMPLE
from codeact_harness.common import DeadlineExceeded, printable

_MAX_BACKOFF = 60
# Gemini's RetryInfo, and OpenAI's and Groq's prose.
_ASKED_WAIT = re.compile(
    r"(?:retryDelay\W{1,8}|try again in |retry in )(?:(\d{1,4})m(?!s))?(\d{1,6}(?:\.\d+)?)(m?)s",
    re.IGNORECASE,
)


class Failure(NamedTuple):
    remedy: str
    is_transient: bool = False
    kind: type[ModelError] = ModelError


class BrokenReply(Exception):
    """The server began a reply, and did not finish it."""


OVERFLOW = Failure(
    "The task is too long for it: give it fewer tools or smaller inputs.", kind=ContextWindowError
)
REFUSED = Failure("It refused the request, by its provider's content rules. Reword the task.")
BROKEN = Failure("Its reply broke off. Check the server and api_base.", True)
SERVER_ERROR = Failure("Check that the server is up and that api_base is right.", True)
UNKNOWN = Failure("Check the options given to LM(...).")
_BAD_KEY = Failure(
    "The API key is missing or was refused: set the provider's variable, such as OPENAI_API_KEY, "
    "or pass LM(name, api_key=...)."
)
_BAD_NAME = Failure(f'Check the model\'s name, which begins with its provider, as in "{EXAMPLE}".')
_BAD_CALL = Failure(
    "The model keeps writing malformed tool calls: use another, or LM(native_tools=False).", True
)
_NO_CREDIT = Failure("The account has no credit or quota left: check its plan and its billing.")
_OVERLOADED = Failure("The provider is overloaded: try later, or raise LM(max_retries=...).", True)
_RATE_LIMITED = Failure("It is rate-limited: wait, or raise LM(max_retries=...).", True)
_TOO_SLOW = Failure("It did not answer in time: raise LM(timeout=...).", True)

# The first that matches decides: its statuses, or else its words under any status.
_RULES: list[tuple[Failure, tuple[int, ...], str]] = [
    (_NO_CREDIT, (402,), r"insufficient_quota|credit balance is too low|quotaId\W+\w*PerDay"),
    (
        _BAD_KEY,
        (401, 403),
        "missing credentials|api_key client option must be set|API key not valid",
    ),
    (OVERFLOW, (413,), r"request[ _]too[ _]large|ContextWindowExceeded|exceeds? the context"),
    (REFUSED, (), "ContentPolicyViolation"),
    (_BAD_CALL, (), "tool_use_failed"),
    (_BAD_NAME, (404,), "provider not provided"),
    (_RATE_LIMITED, (429,), ""),
    (_OVERLOADED, (529,), "overloaded"),
    (_TOO_SLOW, (408,), ""),
]
# Only in a bad request. Shortening drops the images too.
_TOO_MUCH = re.compile(
    r"context[ _](length|size|window)|prompt is too long|input token count.{0,40} exceeds"
    r"|maximum (prompt|model) length|max_model_len"
    r"|image.{0,80}(exceed|too large|not valid|invalid|unsupported)"
    r"|(invalid|process|unsupported)\w* image",
    re.IGNORECASE,
)
_UNKNOWN_FIELD = re.compile("unsupported|unknown|unrecognized|not permitted", re.IGNORECASE)


def diagnose(error: Exception) -> Failure:
    words = f"{type(error).__name__} {error} {getattr(error, 'body', '')}"
    status = getattr(error, "status_code", None)
    if isinstance(error, DeadlineExceeded):
        return _TOO_SLOW
    if isinstance(error, BrokenReply):
        return BROKEN
    for failure, statuses, pattern in _RULES:
        if status in statuses or (pattern and re.search(pattern, words, re.IGNORECASE)):
            return failure
    if status == 400 and _TOO_MUCH.search(words):
        return OVERFLOW
    if isinstance(status, int) and status >= 500:
        return SERVER_ERROR
    return UNKNOWN


def refuses_streams(error: Exception) -> bool:
    return getattr(error, "status_code", None) == 400 and "stream" in str(error).lower()


def refuses_reasoning(error: Exception) -> bool:
    """Some providers demand a model's earlier reasoning back, and others have no field for it."""
    is_bad_request = getattr(error, "status_code", None) in (400, 422)
    words = str(error)
    return is_bad_request and "reasoning_content" in words and bool(_UNKNOWN_FIELD.search(words))


def wait_after(error: Exception, attempt: int) -> float:
    headers = getattr(error, "litellm_response_headers", None) or {}
    with contextlib.suppress(TypeError, ValueError):
        return max(0.0, float(headers.get("retry-after", "")))
    if asked := _ASKED_WAIT.search(str(error)):
        minutes, amount, is_milli = asked.groups()
        return 60 * int(minutes or 0) + float(amount) / (1000 if is_milli else 1)
    return float(min(_MAX_BACKOFF, 2**attempt) * random.uniform(0.5, 1))


def detail(error: Exception, settings: Iterable[tuple[str, object]]) -> str:
    text = str(error).partition("\nTraceback")[0].strip()
    for name, secret in settings:
        if name.lower().endswith("api_key") and isinstance(secret, str) and len(secret) > 3:
            text = text.replace(secret, "***")
    return printable(text[:600])
