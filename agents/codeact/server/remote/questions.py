"""Answers `Remote`'s question about the server, `codeact ps` and `codeact kill`."""

import asyncio
import time
from collections.abc import Sequence

from starlette.websockets import WebSocket

from codeact.server.lease import Lease
from codeact.server.logs import log
from codeact.server.remote.client import Client, as_refusal, offer_for
from codeact.server.settings import Tenant
from codeact.server.shared import Shared
from codeact_harness.common import CancelScope, in_limited_thread
from codeact_harness.errors import ProtocolError
from codeact_harness.remote_protocol import messages
from codeact_harness.results import Stats

_KILL_TIMEOUT = 30


async def answer_question(websocket: WebSocket, shared: Shared) -> None:
    await websocket.accept()
    client = Client(websocket, shared.settings.client_timeout)
    try:
        answer = await _answer(await client.receive_soon(), client.tenant, shared)
    except ProtocolError as error:
        answer = as_refusal(error)
    await client.send_last(answer)
    await client.close()


async def _answer(question: object, tenant: Tenant, shared: Shared) -> messages.Message:
    if isinstance(question, messages.Describe):
        return offer_for(tenant, shared)
    visible = [lease for lease in shared.admission.leases if tenant.may_see(lease.tenant.name)]
    if isinstance(question, messages.ListSandboxes):
        return await _listing(sorted(visible, key=lambda lease: lease.since), tenant)
    if isinstance(question, messages.Kill):
        return await _kill([lease for lease in visible if lease.id == question.id], tenant)
    raise ProtocolError("no question")


async def _listing(leases: Sequence[Lease], reader: Tenant) -> messages.Listing:
    measured = await in_limited_thread(
        f"measure for {reader.name}", 1, lambda: [lease.measure() for lease in leases]
    )

    async def row(lease: Lease, stats: Stats | None) -> messages.LiveSandbox:
        return _row(lease, stats or await lease.ask_guest_for_stats())

    return messages.Listing(sandboxes=await asyncio.gather(*map(row, leases, measured)))


async def _kill(leases: Sequence[Lease], killer: Tenant) -> messages.Listing:
    patience = CancelScope(timeout=_KILL_TIMEOUT)
    for lease in leases:
        log("killed", tenant=lease.tenant.name, id=lease.id, by=killer.name)
        lease.end("was ended with `codeact kill`")
    for lease in leases:
        await patience.wait(lease.released)
    return messages.Listing(sandboxes=[_row(lease, None) for lease in leases])


def _row(lease: Lease, stats: Stats | None) -> messages.LiveSandbox:
    return messages.LiveSandbox(
        id=lease.id,
        tenant=lease.tenant.name,
        route=lease.route,
        labels=dict(lease.labels),
        age=time.monotonic() - lease.since,
        memory=stats.memory if stats else None,
        cpu_time=stats.cpu_time if stats else None,
    )
