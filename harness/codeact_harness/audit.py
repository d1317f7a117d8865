"""One structured event for each step, program, tool call, approval, connection and transfer."""

from __future__ import annotations

import contextlib
import fcntl
import json
import logging
import os
import threading
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import Any, Literal

from codeact_harness.common import off_loop
from codeact_harness.errors import ConfigError
from codeact_harness.identity import Identity
from codeact_harness.policy import Policy
from codeact_harness.policy.credentials import Credentials
from codeact_proto.preview import preview

FORMAT_VERSION = 1

Kind = Literal["step", "program", "tool_call", "approval", "network", "file", "snapshot", "server"]

_SHOWN_ARGUMENTS = 2000
_log = logging.getLogger("codeact.audit")


def audited_arguments(arguments: object) -> str:
    return preview(arguments, _SHOWN_ARGUMENTS)


@dataclass(frozen=True)
class AuditEvent:
    """One thing that a sandbox did.

    Attributes:
        kind: "step", "program", "tool_call", "approval", "network", "file", "snapshot", or "server"
            in the log of `codeact serve`.
        time: When, in UTC.
        sandbox: The sandbox's `id`.
        step: The step that is running, or that ran last.
        details: They depend on `kind`.
        guest: The name of the sandbox's latest container or pod.
        labels: The sandbox's `labels`.
    """

    kind: Kind
    time: datetime
    sandbox: str
    step: int
    details: Mapping[str, Any]
    guest: str = ""
    labels: Mapping[str, str] = field(default_factory=dict)

    def to_json(self) -> str:
        """Return it as one line of ASCII, whatever the guest wrote."""
        head = {"version": FORMAT_VERSION, "kind": self.kind, "time": self.time.isoformat()}
        where = {"sandbox": self.sandbox, "guest": self.guest, "labels": dict(self.labels)}
        return json.dumps({**head, **where, "step": self.step, **self.details})


AuditTarget = Callable[[AuditEvent], object] | str | os.PathLike[str]


class Audit:
    """Masks credentials in each event, and delivers one at a time. A sink that fails is logged."""

    def __init__(
        self,
        target: AuditTarget | None,
        policy: Policy,
        identity: Identity,
        around_sink: Callable[[], contextlib.AbstractContextManager[None]] = contextlib.nullcontext,
    ) -> None:
        self._around_sink = around_sink
        self.sandbox = identity.id
        self.guest = ""
        self._labels = identity.labels
        self.step = 0
        self._sink = as_sink(target)
        self._credentials = Credentials(policy.credentials)
        self._lock = threading.RLock()  # so that a callback need not be thread-safe

    @property
    def wanted(self) -> bool:
        return self._sink is not None or _log.isEnabledFor(logging.INFO)

    async def record(self, kind: Kind, step: int | None = None, **details: Any) -> None:
        """Return once it has been delivered."""
        if self.wanted:
            await off_loop(lambda: self.record_here(kind, step, **details))

    def record_here(self, kind: Kind, step: int | None = None, **details: Any) -> None:
        """For a thread that may run the user's code."""
        if not self.wanted:
            return
        details = {name: self._mask(value) for name, value in details.items()}
        now = datetime.now(UTC)
        step = step or self.step
        event = AuditEvent(kind, now, self.sandbox, step, details, self.guest, dict(self._labels))
        if _log.isEnabledFor(logging.INFO):
            _log.info("%s", event.to_json(), extra={"audit_event": event})
        try:
            with self._lock, self._around_sink():
                if self._sink:
                    self._sink(event)
        except Exception:
            _log.exception("an audit event could not be delivered")

    def _mask(self, value: object) -> object:
        if not isinstance(value, str):
            return value
        return self._credentials.mask(value.encode("utf-8", "backslashreplace")).decode()


def as_sink(target: AuditTarget | None) -> Callable[[AuditEvent], object] | None:
    if target is None or callable(target):
        return target
    if not isinstance(target, str | os.PathLike):
        raise ConfigError(f"audit must be a function or a file's path, not {target!r:.60}.")
    path = os.path.abspath(os.path.expanduser(target))

    try:
        append(path, b"")
    except OSError as error:
        raise ConfigError(
            f"Cannot write the audit log {path}: {error.strerror}. Choose another path."
        ) from None
    return lambda event: append(path, f"{event.to_json()}\n".encode())


def append(path: str | os.PathLike[str], line: bytes) -> None:
    """Threads and processes can share a file. Half a line, left by a crash, is ended first."""
    with open(path, "ab", opener=lambda name, flags: os.open(name, flags, 0o600)) as file:
        with contextlib.suppress(OSError):  # a pipe or a terminal, or no locks here
            fcntl.flock(file, fcntl.LOCK_EX)
            if size := file.seek(0, os.SEEK_END):
                with open(path, "rb") as written:
                    if os.pread(written.fileno(), 1, size - 1) != b"\n":
                        file.write(b"\n")
        file.write(line)
