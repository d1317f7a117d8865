"""Carries the messages between one client and its guest."""

import asyncio
import contextlib
from collections.abc import Awaitable, Callable, Coroutine
from typing import Any

from codeact.server.lease import Lease
from codeact.server.remote.client import Client
from codeact.server.remote.request import host_message
from codeact_harness.common import CancelScope, Promise, io_loop, logger
from codeact_harness.errors import ConfigError, ProtocolError
from codeact_harness.executors import Guest
from codeact_harness.remote_protocol import Inbox, Window, keep_heartbeat, messages
from codeact_harness.results import Stats
from codeact_proto.v1 import executor_pb2 as wire

_STATS_TIMEOUT = 3
# How the reason for an end begins, by who broke the protocol.
_GUEST = ""
_CLIENT = "was ended, since its client"


class Relay:
    """It hears the client from the start, and the guest once that has passed its handshake.

    When any of its tasks ends, so does the lease.
    """

    def __init__(
        self, client: Client, lease: Lease, on_identify: Callable[[messages.Identify], None]
    ) -> None:
        self._on_identify = on_identify
        self._client = client
        self._lease = lease
        self._guest: Guest | None = None
        self._inbox = Inbox()
        self._window = Window()
        self._tasks: list[asyncio.Task[None]] = []
        self._stats: Promise[Stats] | None = None
        """While the guest is being asked, for us or for the client."""
        self._client_wants_stats = False

    def hear_client(self, heartbeat: float) -> None:
        self._start(self._read_client(), _CLIENT)
        self._start(self._keep_heartbeat(heartbeat), _CLIENT)

    def connect(
        self,
        guest: Guest,
        greeting: wire.GuestMessage,
        on_request: Callable[[wire.HostMessage], Awaitable[None]],
    ) -> None:
        self._guest = guest
        self._lease.ask_guest_for_stats = self._own_stats
        self._start(self._pass_to_client(guest, greeting), _GUEST)
        self._start(self._pass_to_guest(guest, on_request), _CLIENT)

    def stop(self) -> None:
        self._guest = None
        for task in self._tasks:
            task.cancel()

    def _start(self, work: Coroutine[Any, Any, str], offender: str) -> None:
        async def run() -> None:
            try:
                self._lease.end(await work)
            except (ProtocolError, ConfigError) as error:
                self._lease.end(f"{offender} broke the protocol by sending {error}".lstrip())
            except Exception:
                logger.exception("could not carry a message")
                self._lease.end("was ended by a fault of the server's")

        task = asyncio.create_task(run())
        task.add_done_callback(lambda _: work.close())  # It may be cancelled before it begins.
        self._tasks.append(task)

    # Each of the tasks returns why the guest must end.

    async def _read_client(self) -> str:
        turns = io_loop.Turns()
        while True:
            message = await self._client.receive()
            match message:
                case None:
                    return "lost its client"
                case messages.End():
                    return "was closed"
                case bytes():
                    self._inbox.put(message)
                case messages.Credit():
                    self._window.refund(message.size)
                case messages.Stop():
                    self._stop_in_guest(message)
                case messages.Identify():
                    self._on_identify(message)
                case _:
                    raise ProtocolError(f"an unexpected message ({message.kind})")
            del message  # It may be large, and the next long in coming.
            await turns.count_item()

    async def _keep_heartbeat(self, interval: float) -> str:
        client = self._client
        await keep_heartbeat(interval, lambda: client.send(messages.Credit()), client.heard)
        return "was ended, since its client had gone silent"

    async def _pass_to_guest(
        self, guest: Guest, on_request: Callable[[wire.HostMessage], Awaitable[None]]
    ) -> str:
        turns = io_loop.Turns()
        while True:
            message = host_message(await self._inbox.take())
            await on_request(message)
            if message.HasField("get_stats"):
                await self._get_stats_for_client(guest)
            else:
                guest.send(message)
            del message
            try:
                await guest.drain()
            except OSError:  # The other task is finding out why.
                await asyncio.Future()
            credit = self._inbox.take_credit()
            if credit:
                await self._client.send(messages.Credit(size=credit))
            await turns.count_item()

    async def _pass_to_client(self, guest: Guest, greeting: wire.GuestMessage) -> str:
        await self._send(greeting)
        turns = io_loop.Turns()
        while True:
            message = await guest.receive()
            if message is None:
                return guest.exit_reason
            if not self._take_own_stats(message):
                await self._send(message)
            del message
            await turns.count_item()

    async def _send(self, message: wire.GuestMessage) -> None:
        data = message.SerializeToString()
        await self._window.await_room()
        self._window.spend(data)
        await self._client.send(data)

    def _stop_in_guest(self, stop: messages.Stop) -> None:
        if self._guest is None:
            raise ProtocolError("a stop before there was a guest")
        if not stop.program:
            self._guest.stop_step(stop.step, kill=stop.kill)
            return
        with contextlib.suppress(NotImplementedError):
            self._guest.stop_program(stop.program)

    # A guest takes one request for its stats at a time, so the client's and ours share it.

    async def _get_stats_for_client(self, guest: Guest) -> None:
        stats = guest.stats()
        if stats is None:
            self._client_wants_stats = True
            self._ask_for_stats(guest)
            return
        said = wire.Stats(
            memory=stats.memory,
            peak_memory=stats.peak_memory,
            cpu_time_us=round(stats.cpu_time * 1e6),
            processes=stats.processes,
        )
        await self._send(wire.GuestMessage(stats=said))

    async def _own_stats(self) -> Stats | None:
        if self._guest is None:
            return None
        answer = self._ask_for_stats(self._guest)
        return answer.result() if await CancelScope(timeout=_STATS_TIMEOUT).wait(answer) else None

    def _ask_for_stats(self, guest: Guest) -> Promise[Stats]:
        if self._stats is None:
            self._stats = Promise()
            guest.send(wire.HostMessage(get_stats=wire.GetStats()))
        return self._stats

    def _take_own_stats(self, message: wire.GuestMessage) -> bool:
        """Return whether the message was for us alone."""
        if self._stats is None or not message.HasField("stats"):
            return False
        said = message.stats
        self._stats.set_result(Stats(memory=said.memory, cpu_time=said.cpu_time_us / 1e6))
        self._stats = None
        is_ours = not self._client_wants_stats
        self._client_wants_stats = False
        return is_ours
