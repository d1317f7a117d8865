"""What `Sandbox.snapshot` gives."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, Self, final

import pydantic

from codeact_harness.common import format_size, parse_size, positive
from codeact_harness.errors import ConfigError, TransferError
from codeact_harness.policy import Policy
from codeact_harness.sandbox.snapshots import stored
from codeact_harness.sandbox.snapshots.data import About, SizeLimit, SnapshotData, size_limit


class _Header(pydantic.BaseModel):
    snapshot: About


@final
class Snapshot:
    """A sandbox's variables, functions, classes, imports, settings and scratch files.

    Get one from `Sandbox.snapshot` or `Snapshot.load`. It never changes, so any number of sandboxes
    and threads may restore it.
    """

    def __init__(self, _data: SnapshotData | None = None) -> None:
        if not isinstance(_data, SnapshotData):
            raise ConfigError("Get a snapshot from box.snapshot() or Snapshot.load(path).")
        self._data = _data

    @property
    def skipped(self) -> Mapping[str, str]:
        """Each thing that could not be saved, and why."""
        return dict(self._data.about.skipped)

    @property
    def size(self) -> int:
        """Its size in bytes."""
        return self._data.spool.size

    def save(self, path: stored.FilePath) -> None:
        """Write it to one file, whole or not at all, that only its owner can read.

        Args:
            path: The file.

        Raises:
            ConfigError: The file cannot be written, or holds something else.
        """
        header = {"snapshot": self._data.about.model_dump()}
        stored.write(path, "snapshot", header, self._data.spool)

    @classmethod
    def load(cls, path: stored.FilePath, *, max_size: int | str = "4g") -> Self:
        """Read a saved one. Nothing in it runs on the host.

        Args:
            path: The file.
            max_size: A larger file is refused.

        Raises:
            ConfigError: The file is damaged, too large, or not a snapshot.
        """
        limit = SizeLimit(positive("max_size", max_size, parse_size) or 0, "max_size")
        with stored.reading(path, "snapshot", limit) as (header, spool, _, _):
            return cls(SnapshotData(_Header.model_validate(header).snapshot, spool))

    def __deepcopy__(self, _: Any) -> Self:
        return self

    def __repr__(self) -> str:
        variables = len(self._data.about.variables)
        skipped = list(self.skipped)[:10]
        return f"Snapshot({variables} variables, {format_size(self.size)}, skipped={skipped})"


def restorable(snapshot: object, policy: Policy) -> SnapshotData:
    """Check what a user has passed as a snapshot."""
    if not isinstance(snapshot, Snapshot):
        raise ConfigError(
            f"A {type(snapshot).__name__} is not a snapshot. Use box.snapshot(), or for a file "
            "Snapshot.load(path)."
        )
    limit = size_limit(policy)
    if snapshot.size > limit.size:
        raise TransferError(
            f"The snapshot has {format_size(snapshot.size)}, and {limit.name} is "
            f"{format_size(limit.size)}. Raise that limit."
        )
    return snapshot._data  # noqa: SLF001
