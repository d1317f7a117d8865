"""One guest for one client: its admission, its start, its lifetime and its end."""

import asyncio
import dataclasses
import time

from starlette.websockets import WebSocket

from codeact.server.lease import Busy, Lease
from codeact.server.logs import log
from codeact.server.remote import request
from codeact.server.remote.client import Client, as_refusal, offer_for
from codeact.server.remote.relay import Relay
from codeact.server.shared import Shared
from codeact_harness.common import Cancelled, CancelScope, clock, compute, io_loop, off_loop
from codeact_harness.errors import CodeActError, ExecutorError, ProtocolError
from codeact_harness.executors import Guest
from codeact_harness.policy import Policy
from codeact_harness.remote_protocol import messages
from codeact_harness.sandbox import START_TIMEOUT, check_handshake, command_text, start_failure
from codeact_proto import MAX_IDLE
from codeact_proto.v1.executor_pb2 import GuestMessage, HostMessage

# An honest client's own clock gets to act first.
_LIFETIME_MARGIN = 1


async def host_guest(websocket: WebSocket, shared: Shared) -> None:
    await websocket.accept()
    client = Client(websocket, shared.settings.client_timeout)
    try:
        start = await client.receive_soon()
        if not isinstance(start, messages.Start):
            raise ProtocolError("no request for a guest")
        await _Hosting(client, shared, start).run()
    except (CodeActError, ProtocolError) as error:
        if isinstance(error, Busy):
            shared.note_shed(client.tenant, error.obstacle)
        refusal = as_refusal(error)
        log("refused", tenant=client.tenant.name, route="remote", message=refusal.message)
        await client.send_last(refusal)
    await client.close()


class _NoHandshake(Exception):
    """Its argument completes "The guest ..."."""


class _Hosting:
    def __init__(self, client: Client, shared: Shared, start: messages.Start) -> None:
        self._client = client
        self._shared = shared
        self._policy: Policy = request.policy_of(start, client.tenant.ceiling)
        self._grants = request.grants_of(start)
        self._lease = Lease(client.tenant, "remote", CancelScope())
        self._relay = Relay(client, self._lease, self._identify)
        self._is_identified = False
        if start.identity:
            self._identify(start.identity)
        self._is_in_use = False

    async def run(self) -> None:
        settings = self._shared.settings
        # It comes first, so that no slow client holds a turn.
        hello = request.host_message(await self._client.receive_soon())
        if not hello.HasField("hello"):
            raise ProtocolError("no greeting for the guest")
        await self._client.send(offer_for(self._client.tenant, self._shared))
        self._relay.hear_client(settings.heartbeat)
        try:
            async with self._shared.admission.admitting(self._lease, settings.max_wait):
                await self._with_guest(hello)
        except Cancelled:
            raise ExecutorError(f"The guest {self._lease.end_reason}. Try again.") from None
        finally:
            self._relay.stop()

    def _identify(self, message: messages.Identify) -> None:
        """Only once, or a client could dodge `codeact kill`. Nor may that end another's sandbox."""
        if self._is_identified:
            raise ProtocolError("a second id")
        self._is_identified = True
        lease = self._lease
        identity = request.identity_of(message)
        others = (one for one in self._shared.admission.leases if one.tenant is not lease.tenant)
        is_taken = any(other.id == identity.id for other in others)
        lease.identify(dataclasses.replace(identity, id=lease.id) if is_taken else identity)

    async def _with_guest(self, hello: HostMessage) -> None:
        lease = self._lease
        guests = self._shared.guests_for(lease)
        guest = await guests.start_guest(self._policy, self._grants, lease.scope, lease.identity)
        try:
            greeting = await self._greet(guest, hello)
        except _NoHandshake as failure:
            remedy = await off_loop(guest.start_remedy)
            await self._destroy(guest)
            raise start_failure(guest, str(failure), remedy) from None
        except BaseException:
            await self._destroy(guest)
            raise

        try:
            await self._serve(guest, greeting)
        finally:
            lease.end("reached its lifetime")
            self._relay.stop()
            ended = messages.Ended(reason=str(lease.end_reason), out_of_memory=guest.out_of_memory)
            telling = asyncio.create_task(self._client.send_last(ended))
            await self._destroy(guest)
            await self._note_end()
        await telling

    async def _greet(self, guest: Guest, hello: HostMessage) -> GuestMessage:
        """No other message of the client's reaches a guest that we have not checked."""
        guest.send(hello)
        first = io_loop.start(guest.receive())
        if not await CancelScope(self._lease.scope, START_TIMEOUT).wait(first):
            self._lease.scope.check()
            raise _NoHandshake(f"did not answer in {START_TIMEOUT} s")
        try:
            greeting = first.result()
        except ProtocolError as error:
            raise _NoHandshake(f"broke the protocol by sending {error}") from None
        if greeting is None:
            raise _NoHandshake(guest.exit_reason)
        if not greeting.HasField("ready"):
            raise _NoHandshake("broke the protocol by sending something other than a handshake")
        await compute(lambda: check_handshake(guest, greeting.ready))
        return greeting

    async def _serve(self, guest: Guest, greeting: GuestMessage) -> None:
        """Return when the guest must end."""
        lease = self._lease
        self._shared.admission.note_started(lease)
        # A pool's guest waits for its sandbox, whose lifetime has not begun.
        self._live_for(min(MAX_IDLE, lease.tenant.ceiling.lifetime))
        limits = messages.Limits.of(self._policy).model_dump()
        log("started", tenant=lease.tenant.name, route="remote", id=lease.id, guest=guest.name)
        await self._shared.audit_of(lease).record("server", action="start", **limits)
        await self._client.send_last(messages.Started(name=guest.name))
        self._relay.connect(guest, greeting, self._note_request)
        await lease.scope.wait()

    async def _note_request(self, message: HostMessage) -> None:
        kind = message.WhichOneof("body")
        if kind != "preload" and not self._is_in_use:
            self._is_in_use = True
            self._live_for(self._policy.lifetime)
        if self._shared.audit_sink is None:
            return
        if kind == "run":
            code = message.run.code.decode(errors="replace")
            await self._record(action="step", step=message.run.step, code=code)
        elif kind == "start_program":
            await self._record(action="program", command=command_text(message.start_program))

    def _live_for(self, seconds: float) -> None:
        if not self._lease.scope.expired:
            self._lease.scope.deadline = clock.now() + seconds + _LIFETIME_MARGIN

    async def _destroy(self, guest: Guest) -> None:
        guest.disconnect()
        await guest.destroy()

    async def _note_end(self) -> None:
        lease = self._lease
        seconds = round(time.monotonic() - lease.since, 3)
        log("ended", tenant=lease.tenant.name, id=lease.id, reason=lease.end_reason, age=seconds)
        await self._record(action="end", reason=lease.end_reason)

    async def _record(self, step: int | None = None, **details: object) -> None:
        await self._shared.audit_of(self._lease).record("server", step, **details)
