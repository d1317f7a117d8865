"""What joins a sandbox's container, its audit events and its runs' records."""

import re
import secrets
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Self

from codeact_harness.errors import ConfigError

ID_LABEL = "codeact.id"
# With a prefix, no label of a user's can mean something to the engine or to a tool that watches it.
_USER_LABEL = "codeact.label.{}"
# Kubernetes takes no other names, nor longer ones after that prefix.
_NAME = re.compile(r"[A-Za-z0-9]([A-Za-z0-9_.-]{0,46}[A-Za-z0-9])?")
_MAX_LABELS = 32
_MAX_VALUE = 256


@dataclass(frozen=True)
class Identity:
    id: str
    labels: Mapping[str, str]

    @classmethod
    def new(cls, labels: Mapping[str, str] | None = None) -> Self:
        return cls(secrets.token_hex(8), _checked({} if labels is None else labels))

    @property
    def prefixed_labels(self) -> dict[str, str]:
        return {_USER_LABEL.format(name): value for name, value in self.labels.items()}


def as_labels(pairs: Mapping[str, str]) -> dict[str, str]:
    """Those of them that could be labels."""
    fit = [
        (name, value) for name, value in pairs.items() if _NAME.fullmatch(name) and _is_value(value)
    ]
    return dict(fit[:_MAX_LABELS])


def _is_value(value: object) -> bool:
    return isinstance(value, str) and value.isprintable() and len(value) <= _MAX_VALUE


def _checked(labels: Mapping[str, str]) -> dict[str, str]:
    if not isinstance(labels, Mapping) or len(labels) > _MAX_LABELS:
        raise ConfigError(
            f'labels must be a dict of up to {_MAX_LABELS} names and values: {{"user": "7"}}.'
        )
    for name, value in labels.items():
        if not (isinstance(name, str) and _NAME.fullmatch(name)):
            raise ConfigError(
                f"A label cannot be called {name!r:.60}. Use up to 48 letters and digits, with "
                "dots, dashes or underscores between them."
            )
        if not _is_value(value):
            raise ConfigError(
                f"The label {name} must be a str of one line and up to {_MAX_VALUE} characters, "
                f"not {value!r:.60}."
            )
    return dict(labels)
