"""A snapshot as the host holds it."""

import itertools
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Annotated, NamedTuple

import pydantic

from codeact_harness.common import printable
from codeact_harness.policy import Policy
from codeact_harness.sandbox.snapshots.spool import Spool
from codeact_proto import MAX_NAMED
from codeact_proto.v1.executor_pb2 import Named

MAX_STEP = 2**32


def _one_line(text: str) -> str:
    return " ".join(printable(text[:300]).split("\n"))[:300]


def _few(named: object) -> object:
    """Checked first, since pydantic would make an error for each of millions of wrong values."""
    if isinstance(named, dict) and len(named) > MAX_NAMED:
        raise ValueError("there are too many names")
    return named


_Text = Annotated[str, pydantic.AfterValidator(_one_line)]
_Texts = Annotated[dict[_Text, _Text], pydantic.BeforeValidator(_few)]


class About(pydantic.BaseModel, frozen=True, strict=True):
    """All that the host knows of a snapshot. None of it is believed beyond being shown."""

    step: int = pydantic.Field(ge=0, le=MAX_STEP)
    """The sandbox's last one."""
    python: _Text
    packages: list[_Text] = pydantic.Field(max_length=10_000, fail_fast=True)
    skipped: _Texts
    variables: _Texts


@dataclass(frozen=True)
class SnapshotData:
    about: About
    spool: Spool
    """The guest's bytes, which the host never opens."""
    kept: object = None
    """The private state of the host's objects that it has stand-ins for."""


class SizeLimit(NamedTuple):
    size: int
    name: str
    """What in the policy sets it."""


def size_limit(policy: Policy) -> SizeLimit:
    """Room for all that a guest can hold. A value may take more bytes here than in memory.

    A user who has lowered `max_transfer` wants less than that on the host.
    """
    room = 2 * policy.memory + policy.disk
    is_lowered = policy.max_transfer < Policy.model_fields["max_transfer"].default
    if is_lowered or policy.max_transfer > room:
        return SizeLimit(policy.max_transfer, "max_transfer")
    return SizeLimit(room, "twice the policy's memory plus its disk")


def texts(named: Iterable[Named]) -> dict[str, str]:
    some = itertools.islice(named, MAX_NAMED)
    return {_one_line(entry.name): _one_line(entry.text) for entry in some}
