"""What is known of each changed path, and the journal in which that is stored.

A journal is JSON Lines: a head, and then a line for each change. A later line about a path takes
the place of an earlier one.
"""

import contextlib
import hashlib
import json
import os
import stat
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import pydantic

from codeact_harness.common import atomic
from codeact_harness.common.permissions import Permissions
from codeact_harness.common.places import Place
from codeact_harness.errors import ConfigError

FORMAT_VERSION = 1
JOURNAL = "journal.jsonl"
_CHUNK = 1 << 20


@dataclass(frozen=True)
class Version:
    """What a path holds, well enough to see that somebody else has changed it."""

    mode: int
    """With its type, as in stat."""
    size: int = 0
    modified: int = 0
    sha256: str | None = None
    """Of a file that write-back wrote."""

    @classmethod
    def of(cls, found: os.stat_result, sha256: str | None = None) -> Self:
        if stat.S_ISDIR(found.st_mode):  # its size and time follow what is in it
            return cls(found.st_mode)
        return cls(found.st_mode, found.st_size, found.st_mtime_ns, sha256)

    @classmethod
    def of_open_file(cls, descriptor: int) -> Self:
        found = os.fstat(descriptor)
        hasher = hashlib.sha256()
        for offset in range(0, found.st_size, _CHUNK):
            hasher.update(os.pread(descriptor, min(_CHUNK, found.st_size - offset), offset))
        return cls.of(found, hasher.hexdigest())

    @property
    def kind(self) -> int:
        return stat.S_IFMT(self.mode)


@dataclass
class Original:
    """What a path held before the sandbox changed it."""

    mode: int
    size: int
    modified: int
    owner: int
    group: int
    acl: str | None = None
    """In hexadecimal."""
    link: str | None = None
    """Where it led, if it was a link."""
    kept_as: int | None = None
    """The name of a file's copy, beside the journal. It has none while its content is in place."""

    @property
    def kind(self) -> int:
        return stat.S_IFMT(self.mode)

    @property
    def version(self) -> Version:
        if self.kind == stat.S_IFDIR:
            return Version(self.mode)
        return Version(self.mode, self.size, self.modified)

    @property
    def permissions(self) -> Permissions:
        acl = bytes.fromhex(self.acl) if self.acl else None
        return Permissions(stat.S_IMODE(self.mode), self.group, acl)


@dataclass
class Change:
    """None stands for a path that does not exist."""

    place: Place
    original: Original | None
    current: Version | None
    previous: Version | None
    """A line is written before its change is made, so a host that was killed may have left this."""

    @property
    def is_only_a_folders_time(self) -> bool:
        original = self.original
        return bool(original and original.kind == stat.S_IFDIR and self.current == original.version)


_CHANGE = pydantic.TypeAdapter(Change)


def head_line() -> bytes:
    return json.dumps({"version": FORMAT_VERSION}).encode()


def as_line(change: Change) -> bytes:
    """The line break comes first, so that a line that was cut short spoils no other."""
    return b"\n" + _encode(change).encode()


_encode = json.JSONEncoder(default=vars, check_circular=False).encode


def write_journal(folder: Path, changes: Iterable[Change]) -> None:
    """With one line for each, in the place of any earlier journal."""
    with (
        atomic.folder_below(str(folder), ()) as descriptor,
        atomic.replacing(descriptor, JOURNAL, allowed=0o600) as file,
    ):
        file.write(head_line() + b"".join(map(as_line, changes)))


def read_journal(folder: Path) -> dict[str, Change]:
    """Return the changes, by their paths on the host."""
    changes = {}
    with (folder / JOURNAL).open("rb") as lines:
        if lines.readline().strip() != head_line():
            raise ConfigError(
                f"{folder} is damaged, or is from a newer codeact. Upgrade codeact to undo it."
            )
        for line in lines:
            with contextlib.suppress(ValueError):
                change = _CHANGE.validate_python(json.loads(line))
                changes[change.place.path] = change
    return changes
