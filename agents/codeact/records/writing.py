"""Appends a run's events to a file, each as it happens."""

import os
import secrets
from datetime import UTC, datetime
from pathlib import Path

from codeact.events import Event
from codeact.records.format import to_line
from codeact_harness.audit import append
from codeact_harness.errors import ConfigError

_OPENING = b'{"version": '


class Recorder:
    def __init__(self, target: str | os.PathLike[str]) -> None:
        if not isinstance(target, str | os.PathLike) or not os.fspath(target).strip():
            raise ConfigError(f'record must be a path such as "run.jsonl", not {target!r:.60}.')
        self.path = Path(target).expanduser().absolute()
        if os.fspath(target).endswith("/") or self.path.is_dir():
            self.path /= f"{datetime.now(UTC):%Y%m%d-%H%M%S}-{secrets.token_hex(4)}.jsonl"
        try:
            self.path.parent.mkdir(parents=True, exist_ok=True)
            if self.path.is_file():
                self._check_is_record()
            append(self.path, b"")
        except OSError as error:
            raise ConfigError(
                f"Cannot write the record {self.path}: {error.strerror}. Choose another path."
            ) from None

    def __call__(self, event: Event) -> None:
        append(self.path, to_line(event))

    def _check_is_record(self) -> None:
        with self.path.open("rb") as file:
            if not _OPENING.startswith(file.read(len(_OPENING))):
                raise ConfigError(f"{self.path} holds something else. Record to a new file.")
