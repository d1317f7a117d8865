"""What is known of a sandbox or a snapshot, and the folder where the saved ones are."""

import contextlib
import json
import os
import secrets
import time
from collections import Counter
from pathlib import Path
from typing import Annotated, Literal

import filelock
import pydantic
from starlette.exceptions import HTTPException

from codeact.server.settings import Tenant
from codeact_harness.common import folder_below, format_size, off_loop, replacing
from codeact_harness.errors import ConfigError
from codeact_harness.sandbox import Snapshot

# So that the size alone bounds their number too.
_LEAST_SIZE = 1 << 20


class Recipe(pydantic.BaseModel):
    """What a client has asked for. It is held against the ceiling again at each start."""

    template: str
    env: dict[str, str] = {}
    memory: int | None = None
    cpus: float | None = None
    allow_hosts: list[str] | None = None
    """None for all that the operator allows."""


class Record(pydantic.BaseModel):
    """As JSON, this is a stored format."""

    version: Literal[1] = 1
    kind: Literal["sandbox", "snapshot"] = "sandbox"
    id: Annotated[str, pydantic.Field(pattern=r"^[0-9a-f]{16}$")] = pydantic.Field(
        default_factory=lambda: secrets.token_hex(8)
    )
    tenant: str
    recipe: Recipe
    started_at: float = pydantic.Field(default_factory=time.time)
    size: int = 0
    """What it counts against `max_saved`, or 0 while it is not saved."""

    # Of a sandbox.
    access_token: str = pydantic.Field(default_factory=lambda: secrets.token_hex(24), repr=False)
    metadata: dict[str, str] = {}
    end_at: float = 0
    auto_pause: bool = False
    auto_resume: bool = False
    was_running: bool = False
    """The server saved it as it shut down. Its next use resumes it, until `end_at`."""
    executions: int = 0

    # Of a snapshot.
    name: str | None = None
    sandbox_id: str | None = None


class Shelf:
    """Each has a `.json` file, which is written last, and a `.snapshot` file."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._lock = filelock.FileLock(folder / "lock", thread_local=False)
        self._sizes: Counter[str] = Counter()

    def load(self) -> list[Record]:
        """Call it once, before the server starts."""
        if not self._folder.exists():
            return []
        self._claim()
        records = []
        for path in sorted(self._folder.glob("*.json")):
            try:
                records.append(Record.model_validate(json.loads(path.read_bytes())))
            except (OSError, ValueError):
                raise ConfigError(
                    f"{path} is damaged, or from a later version. Move it away, or upgrade codeact."
                ) from None
            self._sizes[records[-1].tenant] += records[-1].size
        for path in self._folder.glob("*.snapshot"):
            if not path.with_suffix(".json").exists():
                path.unlink()
        return records

    def check_room(self, tenant: Tenant, size: int = _LEAST_SIZE) -> None:
        if self._sizes[tenant.name] + size > tenant.max_saved:
            raise HTTPException(
                403,
                f"Saving {format_size(size)} would pass this tenant's max_saved "
                f"({format_size(tenant.max_saved)}). Kill paused sandboxes, or delete snapshots.",
            )

    async def save(self, record: Record, snapshot: Snapshot, tenant: Tenant) -> None:
        size = max(snapshot.size, _LEAST_SIZE)
        self.check_room(tenant, size)
        record.size = size
        self._sizes[tenant.name] += size
        try:
            await off_loop(lambda: self._write(record, snapshot))
        except (OSError, ConfigError) as error:
            await self.delete(record)
            raise HTTPException(500, f"The server could not save it: {error}") from None

    async def snapshot_of(self, record: Record) -> Snapshot:
        path = self._path(record, "snapshot")
        try:
            return await off_loop(lambda: Snapshot.load(path, max_size=2 * record.size))
        except ConfigError as error:
            raise HTTPException(500, f"The server could not read it: {error}") from None

    async def delete(self, record: Record) -> None:
        def unlink() -> None:
            for suffix in ("json", "snapshot"):
                with contextlib.suppress(FileNotFoundError, NotADirectoryError):
                    self._path(record, suffix).unlink()

        size = record.size
        if size:
            record.size = 0
            self._sizes[record.tenant] -= size
            await off_loop(unlink)

    def close(self) -> None:
        self._lock.release(force=True)

    def _write(self, record: Record, snapshot: Snapshot) -> None:
        self._folder.mkdir(0o700, parents=True, exist_ok=True)
        self._claim()
        snapshot.save(self._path(record, "snapshot"))
        with (
            folder_below(os.path.realpath(self._folder), ()) as folder,
            replacing(folder, self._path(record, "json").name) as file,
        ):
            os.fchmod(file.fileno(), 0o600)
            file.write(json.dumps(record.model_dump()).encode())

    def _claim(self) -> None:
        try:
            self._lock.acquire(blocking=False)
        except filelock.Timeout:
            raise ConfigError(
                f"Another server keeps its state in {self._folder}. Choose another with --state."
            ) from None
        except OSError as error:
            raise ConfigError(
                f"Cannot use {self._folder}: {error}. Choose another --state."
            ) from None

    def _path(self, record: Record, suffix: str) -> Path:
        return self._folder / f"{record.id}.{suffix}"
