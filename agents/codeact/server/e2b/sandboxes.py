"""All of this replica's E2B sandboxes and snapshots. Each is found only by its own tenant."""

import asyncio
import weakref
from pathlib import Path

from starlette.exceptions import HTTPException

from codeact.server.e2b.hosted import Hosted, Surroundings, not_found
from codeact.server.e2b.recipes import NewSandbox
from codeact.server.e2b.records import Record, Shelf
from codeact.server.e2b.templates import Templates
from codeact.server.e2b.wire import unsupported
from codeact.server.settings import Tenant
from codeact.server.shared import Shared
from codeact.server.tokens import digest_of
from codeact_harness.common import spawn

_SAVES_AT_ONCE = 8


class Sandboxes:
    def __init__(self, shared: Shared, state: Path) -> None:
        self._shared = shared
        self._templates = Templates(shared.settings.templates, shared.executor)
        self._shelf = Shelf(state)
        self._around = Surroundings(shared, self._templates, self._shelf, self._forget)
        self._by_id: dict[str, Hosted] = {}
        self._by_token: dict[bytes, Hosted] = {}
        self._by_key: weakref.WeakValueDictionary[tuple[Tenant, str], Hosted]
        self._by_key = weakref.WeakValueDictionary()
        self._creating: weakref.WeakValueDictionary[tuple[Tenant, str], asyncio.Lock]
        self._creating = weakref.WeakValueDictionary()
        self._snapshots: dict[str, Record] = {}

        tenants = {tenant.name: tenant for tenant in shared.admission.tenants}
        for record in self._shelf.load():
            if record.kind == "snapshot":
                self._snapshots[record.id] = record
            elif record.tenant in tenants:
                self._add(Hosted(record, tenants[record.tenant], self._around))

    # Sandboxes.

    def find(self, sandbox_id: str, tenant: Tenant) -> Hosted:
        hosted = self._by_id.get(sandbox_id)
        if hosted is None or hosted.tenant is not tenant or self._clear_if_gone(hosted):
            raise not_found()
        return hosted

    def find_by_access_token(self, token: str, sandbox_id: str | None) -> Hosted | None:
        hosted = self._by_token.get(digest_of(token))
        return hosted if hosted and sandbox_id in (None, hosted.record.id) else None

    def all_of(self, tenant: Tenant) -> list[Hosted]:
        own = [hosted for hosted in self._by_id.values() if hosted.tenant is tenant]
        return [hosted for hosted in own if not self._clear_if_gone(hosted)]

    async def create(self, asked: NewSandbox, tenant: Tenant, key: str | None) -> Hosted:
        """A request with the `key` of an earlier one gets the same sandbox, while that lives."""
        if key is None:
            return await self._create(asked, tenant)
        async with self._creating.setdefault((tenant, key), asyncio.Lock()):
            hosted = self._by_key.get((tenant, key))
            if hosted is None or hosted.is_gone:
                hosted = await self._create(asked, tenant)
                self._by_key[tenant, key] = hosted
            return hosted

    async def fork(self, parent: Hosted, timeout: float) -> Hosted:
        return self._add(await parent.fork(timeout))

    async def save_for_restart(self) -> None:
        waiting = list(self._by_id.values())

        async def save_some() -> None:
            while waiting:
                await waiting.pop().save_for_restart()

        await asyncio.gather(*(save_some() for _ in range(_SAVES_AT_ONCE)))

    def close(self) -> None:
        self._shelf.close()

    async def _create(self, asked: NewSandbox, tenant: Tenant) -> Hosted:
        if not self._shared.executor.capabilities.linux:
            raise unsupported("E2B's sandboxes on Pyodide", "Give it another --executor.")
        saved = None
        if asked.template not in self._templates:
            saved = self._find_snapshot(asked.template, tenant)
        record = Record(
            tenant=tenant.name,
            recipe=asked.recipe(saved.recipe if saved else None),
            metadata=asked.metadata or {},
            auto_pause=bool(asked.auto_pause),
            auto_resume=bool(asked.auto_resume and asked.auto_resume.enabled),
        )
        hosted = Hosted(record, tenant, self._around)
        await hosted.start(asked.timeout, await self._shelf.snapshot_of(saved) if saved else None)
        return self._add(hosted)

    def _add(self, hosted: Hosted) -> Hosted:
        self._by_id[hosted.record.id] = hosted
        self._by_token[digest_of(hosted.record.access_token)] = hosted
        return hosted

    def _forget(self, hosted: Hosted) -> None:
        self._by_id.pop(hosted.record.id, None)
        self._by_token.pop(digest_of(hosted.record.access_token), None)

    def _clear_if_gone(self, hosted: Hosted) -> bool:
        if hosted.is_gone:
            self._forget(hosted)
            spawn(hosted.kill("reached its timeout"))
        return hosted.is_gone

    # Snapshots.

    def snapshots_of(self, tenant: Tenant) -> list[Record]:
        return [record for record in self._snapshots.values() if record.tenant == tenant.name]

    async def take_snapshot(self, hosted: Hosted, name: str | None) -> Record:
        if name and name in self._templates:
            raise HTTPException(409, f"{name!a:.60} is a template. Choose another name.")
        record = Record(
            kind="snapshot",
            tenant=hosted.tenant.name,
            recipe=hosted.record.recipe,
            name=name,
            sandbox_id=hosted.record.id,
        )
        await self._shelf.save(record, await hosted.snapshot(), hosted.tenant)
        self._snapshots[record.id] = record
        return record

    async def delete_snapshot(self, name: str, tenant: Tenant) -> None:
        if name in self._templates:
            raise unsupported("deleting a template", "Its operator can edit the settings.")
        records = self._snapshots_called(name, tenant)
        if not records:
            raise HTTPException(404, "The snapshot was not found.")
        for record in records:
            del self._snapshots[record.id]
        for record in records:
            await self._shelf.delete(record)

    def _snapshots_called(self, name: str, tenant: Tenant) -> list[Record]:
        return [one for one in self.snapshots_of(tenant) if name in (one.id, one.name)]

    def _find_snapshot(self, name: str, tenant: Tenant) -> Record | None:
        """A name stands for the latest that was given it."""
        named = self._snapshots_called(name, tenant)
        return max(named, key=lambda record: record.started_at) if named else None
