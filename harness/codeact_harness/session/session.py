"""The protocol with one guest."""

import dataclasses
from collections.abc import Callable, Sequence
from itertools import chain, count

from codeact_harness.common import (
    CancelScope,
    Latch,
    compute,
    io_loop,
    logger,
    off_loop,
    printable,
    wait_for,
)
from codeact_harness.errors import (
    CodeActError,
    ConfigError,
    ProtocolError,
    TransferError,
    transfer_error,
)
from codeact_harness.executors.base import Executor, Guest
from codeact_harness.policy import Policy
from codeact_harness.results import Stats
from codeact_harness.session.environment import describe, limits_of, variables
from codeact_harness.session.exchanges import Exchange, ProgressDeadline, Query
from codeact_harness.session.handshake import START_TIMEOUT, check_handshake, start_failure
from codeact_harness.session.outbox import Messages, Outbox
from codeact_harness.session.tunnels import Tunnels, capacity
from codeact_proto import PROTOCOL_VERSION
from codeact_proto.v1.executor_pb2 import GetStats, GuestMessage, Hello, HostMessage, Preload, Ready

_RECOVERY_TIMEOUT = 30
_STATS_TIMEOUT = 15
_STALLED = "did not finish a transfer"


class _Handshake(Exchange):
    ready: Ready | None = None

    async def handle(self, kind: str | None, message: GuestMessage) -> bool:
        if kind != "ready":
            raise ProtocolError("something other than a handshake")
        self.ready = message.ready
        return True


class _StatsRequest(Exchange):
    stats: Stats | None = None

    async def handle(self, kind: str | None, message: GuestMessage) -> bool:
        said = message.stats
        self.stats = Stats(said.memory, said.peak_memory, said.cpu_time_us / 1e6, said.processes)
        return True


class Session:
    """Carries one exchange at a time, and any number of programs and tunnels.

    One task reads the guest's messages and hands each to its tunnel, its program or the exchange
    in flight. Whatever those do not expect ends the guest. `ended` is set once, and for good.

    Use it on the I/O loop. Only `end` and the outbox work from any thread.
    """

    def __init__(self, guest: Guest, policy: Policy) -> None:
        self.guest = guest
        self.tunnels: Tunnels | None = None
        self.policy = policy
        self.ended: str | None = None
        """Why the guest is gone, once it is."""
        self.is_loss_told = False
        """A program's result has said so."""
        self._programs: dict[int, Exchange] = {}
        self._numbers = count(1)
        self._stats_request: _StatsRequest | None = None
        self.peak_memory = 0
        self.outbox = Outbox(guest)
        self._exchange: Exchange | None = None
        self.gone = Latch()

    async def handshake(
        self, executor: Executor, scope: CancelScope, *, for_trials: bool = False
    ) -> None:
        """Check the guest before it runs anything."""
        policy = self.policy
        guest = self.guest
        scope.check()
        hello = Hello(
            protocol=PROTOCOL_VERSION,
            max_output=policy.max_output,
            max_transfer=policy.max_transfer,
            env=[f"{name}={value}" for name, value in variables(policy).items()],
            max_tunnels=capacity(policy.max_connections) if policy.allow_hosts else 0,
            mounts=[grant.guest for grant in guest.grants if not grant.why_copied],
            checkpoints=executor.capabilities.checkpoints and policy.checkpoints is not False,
            writes_back=bool(policy.write_paths),
            max_tool_concurrency=policy.max_tool_concurrency,
            max_processes=policy.processes,
            for_trials=for_trials,
            workdir=policy.home,
        )
        handshake = _Handshake(0)
        self.begin(handshake, [HostMessage(hello=hello)])
        io_loop.spawn(self._read())
        if not await CancelScope(scope, START_TIMEOUT).wait(handshake.over):
            scope.check()
            self.end(f"did not answer in {START_TIMEOUT} s")
        ready = handshake.ready
        if ready is None:
            raise await self._failure_to_start()
        await compute(lambda: self._accept(ready, executor))

    async def _failure_to_start(self) -> CodeActError:
        remedy = await off_loop(self.guest.start_remedy)
        await self.close()
        return self.guest.refusal or start_failure(self.guest, str(self.ended), remedy)

    def _accept(self, ready: Ready, executor: Executor) -> None:
        guest = self.guest
        check_handshake(guest, ready)
        python = ready.python_version
        limits = limits_of(executor, self.policy, guest.grants)
        self.environment = describe(
            self.policy, limits, python, ready.packages, ready.confinement.gvisor, ready.programs
        )
        logger.debug("guest %s: handshake passed, Python %s", guest.name, printable(python[:40]))

    async def preload(self, modules: Sequence[str]) -> None:
        query = Query(0, ProgressDeadline(START_TIMEOUT))
        try:
            await self.ask(query, [HostMessage(preload=Preload(modules=modules))])
        except TransferError:
            why = query.done.error.message[:300] if query.done else f"the guest {self.ended}"
            raise ConfigError(
                f"Cannot preload {', '.join(modules) or 'the interpreter'}: {printable(why)}. "
                "Check the names, that the executor has those packages, and the policy's memory."
            ) from None

    async def await_recovery(self, scope: CancelScope) -> None:
        """Keep the last step's clean-up, or a new interpreter's start, off the next one's clock."""
        deadline = ProgressDeadline(_RECOVERY_TIMEOUT, scope)
        stalled = "did not recover from the last step"
        for _ in range(2):  # The last step may have caused the first failure.
            if await self.ping(deadline, (), stalled):
                return
        self.end(stalled)

    async def ping(
        self, deadline: ProgressDeadline, after: Messages, stalled: str = _STALLED
    ) -> bool:
        """Send `after`, and return whether the interpreter then answers in time.

        The question is a request to preload nothing, which the interpreter answers at once.
        """
        try:
            await self.ask(
                Query(0, deadline), chain(after, [HostMessage(preload=Preload())]), stalled
            )
        except TransferError:
            return False
        return True

    @property
    def transfer(self) -> Query | None:
        exchange = self._exchange
        return exchange if isinstance(exchange, Query) else None

    def begin(self, exchange: Exchange, messages: Messages) -> None:
        if self.ended:
            exchange.end()
            return
        self._exchange = exchange
        if isinstance(messages, list):
            self.outbox.send_now(messages)
        else:
            self.outbox.send(messages)

    def begin_program(self, program: Exchange, messages: Callable[[int], Messages]) -> None:
        """`messages` is given the program's number."""
        if self.ended:
            program.end()
            return
        number = next(self._numbers)
        self._programs[number] = program
        self.outbox.send_now(messages(number))

    def forget_program(self, program: Exchange) -> None:
        self._programs = {n: other for n, other in self._programs.items() if other is not program}

    async def stats(self) -> Stats:
        """It needs no exchange of its own, so it works beside any."""
        stats = self.guest.stats() or await self._ask_for_stats()
        if self.ended or stats is None:
            return Stats()
        self.peak_memory = max(self.peak_memory, stats.peak_memory, stats.memory)
        return dataclasses.replace(stats, peak_memory=self.peak_memory)

    async def _ask_for_stats(self) -> Stats | None:
        """Callers that come together share one request."""
        if self.ended:
            return None
        request = self._stats_request
        if request is None:
            request = _StatsRequest(0)
            self._stats_request = request
            self.outbox.send_now([HostMessage(get_stats=GetStats())])
        if not await CancelScope(timeout=_STATS_TIMEOUT).wait(request.over):
            raise TransferError(
                f"The guest did not send its stats in {_STATS_TIMEOUT} s. They may be waiting "
                "behind a large file, so try again."
            )
        return request.stats

    async def ask(self, query: Query, messages: Messages, stalled: str = _STALLED) -> None:
        """Wait for `query` to succeed, or raise TransferError."""
        try:
            self.begin(query, messages)
            await query.deadline.wait(query.over)
        finally:
            if not query.over.done():
                self.end(stalled)
        if query.done is None:
            raise TransferError(f"The transfer failed: the guest {self.ended}.")
        if query.done.HasField("error"):
            why = printable(query.done.error.message[:1000])
            raise transfer_error(f"The transfer failed: {why}.", query.done.error.errno)

    def end(self, reason: str) -> None:
        """Give up on the guest, and destroy it without waiting."""
        if not io_loop.is_current():
            io_loop.call(self.end, reason)
            return
        if self.ended:
            return
        self.ended = reason
        logger.debug("guest %s %s", self.guest.name, printable(reason))
        waiting = [self._exchange, self._stats_request, *self._programs.values()]
        self._exchange = None
        self._stats_request = None
        self._programs = {}
        for exchange in filter(None, waiting):
            exchange.end()
        self.outbox.close()
        self.guest.disconnect()
        if self.tunnels:
            self.tunnels.close()
        io_loop.spawn(self._destroy())

    async def close(self) -> None:
        """Return when the guest is gone."""
        self.end("was closed")
        await wait_for(self.gone)

    async def _destroy(self) -> None:
        try:
            await self.guest.destroy()
        finally:
            self.gone.set()

    async def _read(self) -> None:
        turns = io_loop.Turns()
        try:
            while True:
                message = await self.guest.receive()
                if message is None or self.ended:
                    break
                await self._dispatch(message)
                del message  # It may be large, and the next long in coming.
                await turns.count_item()
            self.end(self.guest.exit_reason)
        except ProtocolError as error:
            self.end(f"broke the protocol by sending {error}")
        except Exception:
            logger.exception("could not handle a guest's message")
            self.end("sent a message that could not be handled")

    async def _dispatch(self, message: GuestMessage) -> None:
        kind = message.WhichOneof("body")
        if kind == "tunnel":
            if self.tunnels is None:
                raise ProtocolError("network traffic, when none is allowed")
            self.tunnels.deliver(message.tunnel, self.outbox.send)
        elif kind == "stats":
            await self._take_stats(message)
        elif kind == "program" and message.program.program:
            await self._pass_to_program(message)
        else:
            await self._pass_to_exchange(kind, message)

    async def _take_stats(self, message: GuestMessage) -> None:
        request = self._stats_request
        if request is None:
            raise ProtocolError("stats that were not asked for")
        self._stats_request = None
        await request.handle("stats", message)
        request.end()

    async def _pass_to_program(self, message: GuestMessage) -> None:
        number = message.program.program
        program = self._programs.get(number)
        if program is None:
            raise ProtocolError("a message about a program that is not running")
        if await program.handle("program", message):
            del self._programs[number]
            program.end()

    async def _pass_to_exchange(self, kind: str | None, message: GuestMessage) -> None:
        exchange = self._exchange
        if exchange is None:
            raise ProtocolError(f"a message outside a step ({kind or 'output'})")
        if await exchange.handle(kind, message):
            self._exchange = None
            exchange.end()
