"""Gives a tool a key with which it can make its own effect safe to repeat."""

import contextvars
import secrets
import threading
import time
from collections.abc import Iterable
from typing import NamedTuple

from codeact_harness.errors import ConfigError
from codeact_harness.tools.call import Call

_RETRY_TIME = 24 * 3600
_MAX_RETRIES = 2000


class Retry(NamedTuple):
    """The id that the next call with this fingerprint gets."""

    fingerprint: str
    id: str
    until: float
    """In seconds since 1970."""
    has_returned: bool = False
    """The tool returned, but the agent's call that used it was lost."""


class CallIds:
    """Gives each call a new id, unless it repeats one that did not return. Threads may share it."""

    def __init__(self, retries: Iterable[Retry] = ()) -> None:
        self._retries = list(retries)
        self._lock = threading.Lock()

    @property
    def retries(self) -> list[Retry]:
        now = time.time()
        with self._lock:
            return [retry for retry in self._retries if now < retry.until]

    def id_of(self, call: Call) -> str:
        fingerprint = call.fingerprint
        with self._lock:
            if not call.id:
                call.id = self._take(fingerprint) or secrets.token_hex(16)
            return call.id

    def offer_again(self, fingerprint: str, id: str, *, has_returned: bool = False) -> None:
        retry = Retry(fingerprint, id, time.time() + _RETRY_TIME, has_returned)
        with self._lock:
            others = [other for other in self._retries if other.id != id]
            self._retries = [*others, retry][-_MAX_RETRIES:]

    def forget_returned(self) -> None:
        with self._lock:
            self._retries = [retry for retry in self._retries if not retry.has_returned]

    def _take(self, fingerprint: str) -> str | None:
        for retry in self._retries:
            if retry.fingerprint == fingerprint and time.time() < retry.until:
                self._retries.remove(retry)
                return retry.id
        return None


class CurrentCall:
    """The tool call that is running, as `current_call` gives it."""

    def __init__(self, _call: Call, _ids: CallIds) -> None:
        self._call = _call
        self._ids = _ids

    @property
    def id(self) -> str:
        """32 hex digits, to use as an idempotency key.

        If a call raises or times out, the next call of that tool with the same arguments gets the
        same id. So does one that repeats a call whose result a stored conversation has lost. That
        holds for a day, within one run, sandbox or conversation.
        """
        return self._ids.id_of(self._call)


_running: contextvars.ContextVar[CurrentCall] = contextvars.ContextVar("current_call")


def current_call() -> CurrentCall:
    """Inside a tool, return the call that is running.

        def refund(order: int) -> str:
            return payments.refund(order, idempotency_key=current_call().id)

    Raises:
        ConfigError: No tool call is running.
    """
    current = _running.get(None)
    if current is None:
        raise ConfigError(
            "current_call() works only inside a tool. To test the function by itself, call it as "
            "Tool(func)(...)."
        )
    return current


class running:
    """Meanwhile, `current_call` gives this call. Each call enters it, so it is no generator."""

    def __init__(self, call: Call, ids: CallIds) -> None:
        self._call = call
        self._ids = ids

    def __enter__(self) -> None:
        self._token = _running.set(CurrentCall(self._call, self._ids))

    def __exit__(self, *_: object) -> None:
        _running.reset(self._token)
        call = self._call
        if call.id and not call.returned:
            self._ids.offer_again(call.fingerprint, call.id)
