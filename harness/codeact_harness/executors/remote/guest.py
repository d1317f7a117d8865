"""One guest on a server, behind a WebSocket of its own."""

import asyncio
import contextlib
from collections.abc import Callable, Sequence

from codeact_harness.common import Latch, io_loop
from codeact_harness.common.stream import Stream
from codeact_harness.errors import ExecutorError, PolicyError, ProtocolError
from codeact_harness.executors.base import Guest, parse_message
from codeact_harness.executors.linux import rules
from codeact_harness.executors.remote.address import Address
from codeact_harness.executors.remote.connection import connect, error_of
from codeact_harness.identity import Identity
from codeact_harness.policy import PathGrant, Policy
from codeact_harness.remote_protocol import GUEST_PATH, Inbox, Window, keep_heartbeat, messages
from codeact_proto.v1.executor_pb2 import GuestMessage, HostMessage, Ready

# For the server to say that it has destroyed the guest. It does so without us too.
_CLOSE_TIMEOUT = 15
# Only answers to pings can pass this, from a server that sends them and does not read.
_MOST_UNSENT = 16 << 20
_LOST = "lost its connection to the server"


class RemoteGuest(Guest):
    """It exists before the server has found room for it, and its first message then comes late."""

    def __init__(
        self,
        address: Address,
        offer: messages.Offer,
        on_offer: Callable[[messages.Offer], None],
        policy: Policy,
        grants: Sequence[PathGrant],
        identity: Identity | None,
    ) -> None:
        self.name = "unnamed"
        self.grants = grants
        self.exit_reason = _LOST
        self._address = address
        self._offer = offer
        self._on_offer = on_offer
        self._policy = policy
        self._is_identified = identity is not None
        self._has_started = False
        self._inbox = Inbox()
        self._window = Window()
        self._heard = asyncio.Event()
        self._is_disconnected = False
        self._is_hung_up = Latch()
        start = messages.Start(
            limits=messages.Limits.set_in(policy),
            checkpoints=policy.checkpoints,
            home=policy.home,
            copies=[_as_copy(grant) for grant in grants],
            identity=_as_message(identity) if identity else None,
        )
        self._socket, self._framing = connect(address, GUEST_PATH, start)
        self._stream = Stream(self._socket)
        io_loop.spawn(self._serve_connection())

    async def receive(self) -> GuestMessage | None:
        data = await self._inbox.take()
        if data is None:
            return None
        credit = self._inbox.take_credit()
        if credit:
            self._write(messages.Credit(size=credit))
        return parse_message(data)

    def send(self, message: HostMessage) -> None:
        data = message.SerializeToString()
        self._window.spend(data)
        self._write(data)

    @property
    def is_behind(self) -> bool:
        return self._window.is_full or self._stream.unsent > 0

    async def drain(self) -> None:
        await self._window.await_room()
        await self._stream.drain()

    def identify(self, identity: Identity) -> None:
        if not self._is_identified:
            self._is_identified = True
            self._write(_as_message(identity))

    def check(self, ready: Ready) -> None:
        """The server has checked the same, and what only it can see."""
        found = ready.confinement
        problems = [f"Deno may {permission[:40]!a}" for permission in found.permissions]
        if self._offer.linux:
            problems += rules.unmet(self._policy, self.grants, found)
        if problems:
            raise PolicyError(
                f"The server did not enforce the policy, so nothing ran: {'; '.join(problems)}. "
                "Have its operator run `codeact verify` there."
            )
        if found.no_loopback and self._policy.allow_hosts:
            raise PolicyError(
                "This server's guests cannot use allow_hosts. Do the fetching in a tool."
            )

    def stop_step(self, step: int, *, kill: bool) -> None:
        self._write(messages.Stop(step=step, kill=kill))

    def stop_program(self, program: int) -> None:
        self._write(messages.Stop(program=program))

    def disconnect(self) -> None:
        self._write(messages.End())
        self._is_disconnected = True
        self._inbox.close()
        self._window.close()

    def close(self) -> None:
        if not self._is_hung_up.block(_CLOSE_TIMEOUT):
            io_loop.call(self._stream.detach)
            self._is_hung_up.block(_CLOSE_TIMEOUT)

    def stderr_tail(self) -> str:
        return ""

    def start_remedy(self) -> str:
        return f"Try again, or look at the log of the server at {self._address.url}."

    def _write(self, message: bytes | messages.Message) -> None:
        if not self._is_disconnected:
            self._framing.add(message)
            self._stream.write(self._framing.take_unsent())

    async def _serve_connection(self) -> None:
        self._heartbeat = asyncio.create_task(self._keep_heartbeat())
        try:
            with contextlib.suppress(OSError):
                await self._read()
        except ProtocolError as error:
            self.exit_reason = f"was given up, since the server sent {error}"
        finally:
            self._heartbeat.cancel()
            self._inbox.close()
            self._window.close()
            self._stream.detach()
            self._socket.close()
            self._is_hung_up.set()

    async def _read(self) -> None:
        while self._framing.is_open and self._stream.unsent < _MOST_UNSENT:
            data = await self._stream.read()
            if not data:
                return
            self._heard.set()
            for message in self._framing.feed(data):
                self._handle(message)
            self._stream.write(self._framing.take_unsent())

    def _handle(self, message: bytes | messages.FromServer) -> None:
        match message:
            case bytes() if self._has_started:
                if not self._is_disconnected:
                    self._inbox.put(message)
            case messages.Credit():
                self._window.refund(message.size)
            case messages.Offer() if not self._has_started:
                self._check_offer(message)
            case messages.Started() if not self._has_started:
                self._has_started = True
                self.name = message.name
            case messages.Refused() | messages.Ended() if self._is_disconnected:
                pass
            case messages.Refused():
                self.refusal = error_of(message)
                self._inbox.close()
            case messages.Ended():
                self.exit_reason = message.reason
                self.out_of_memory = message.out_of_memory
                self._inbox.close()
            case _:
                raise ProtocolError("an unexpected message")

    def _check_offer(self, offer: messages.Offer) -> None:
        """The server may have been restarted with other settings since it was asked."""
        self._on_offer(offer)
        if offer.linux != self._offer.linux:
            self.refusal = ExecutorError(
                f"The server at {self._address.url} has changed to the {offer.executor} executor. "
                "Try again."
            )
            raise ProtocolError("another kind of guest")
        self._offer = offer
        self._heartbeat.cancel()
        self._heartbeat = asyncio.create_task(self._keep_heartbeat())

    async def _keep_heartbeat(self) -> None:
        async def beat() -> None:
            self._write(messages.Credit())

        await keep_heartbeat(self._offer.heartbeat, beat, self._heard)
        self._stream.detach()


def _as_copy(grant: PathGrant) -> messages.Copy:
    return messages.Copy(
        path=grant.guest, writable=grant.writable, is_folder=grant.is_folder, size=grant.size
    )


def _as_message(identity: Identity) -> messages.Identify:
    return messages.Identify(id=identity.id, labels=dict(identity.labels))
