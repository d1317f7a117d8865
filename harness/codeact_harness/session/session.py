"""The protocol with one guest."""

import dataclasses
import queue
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future
from itertools import chain, count

from codeact_harness.common import CancelScope, logger, printable, spawn
from codeact_harness.errors import (
    ConfigError,
    ExecutorError,
    ProtocolError,
    TransferError,
    transfer_error,
)
from codeact_harness.executors.base import Executor, Guest
from codeact_harness.executors.build.source import source_digest
from codeact_harness.policy import Policy
from codeact_harness.results import Stats
from codeact_harness.session.environment import describe, limits_of, variables
from codeact_harness.session.exchanges import Exchange, ProgressDeadline, Query
from codeact_harness.session.tunnels import Tunnels, capacity
from codeact_proto import PROTOCOL_VERSION
from codeact_proto.v1.executor_pb2 import GetStats, GuestMessage, Hello, HostMessage, Preload, Ready

# Dozens of guests may be starting at once on a small machine.
_START_TIMEOUT = 120
_RECOVERY_TIMEOUT = 30
_STATS_TIMEOUT = 15
_STALLED = "did not finish a transfer"


class _Handshake(Exchange):
    ready: Ready | None = None

    def handle(self, kind: str | None, message: GuestMessage) -> bool:
        if kind != "ready":
            raise ProtocolError("something other than a handshake")
        self.ready = message.ready
        return True


class _StatsRequest(Exchange):
    stats: Stats | None = None

    def handle(self, kind: str | None, message: GuestMessage) -> bool:
        said = message.stats
        self.stats = Stats(said.memory, said.peak_memory, said.cpu_time_us / 1e6, said.processes)
        return True


class Session:
    """Carries one exchange at a time, and any number of programs and tunnels.

    One thread reads the guest's messages and hands each to its tunnel, its program or the exchange
    in flight. Whatever those do not expect ends the guest. `ended` is set once, and for good.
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
        self._outbox: queue.SimpleQueue[Iterable[HostMessage] | None] = queue.SimpleQueue()
        self._queued = self._written = 0
        self._sending = threading.RLock()
        self._exchange: Exchange | None = None
        self._lock = threading.Lock()
        self.gone: Future[None] = Future()

    def handshake(self, executor: Executor, scope: CancelScope) -> None:
        """Check the guest before it runs anything."""
        policy, guest = self.policy, self.guest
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
        )
        self.begin(handshake := _Handshake(0), [HostMessage(hello=hello)])
        spawn("session", self._read)
        if not CancelScope(scope, _START_TIMEOUT).wait(handshake.over):
            scope.check()
            self.end(f"did not answer in {_START_TIMEOUT} s")
        if (ready := handshake.ready) is None:
            remedy = guest.start_remedy() or (
                "Check that the image can run Python under the policy's memory and processes, or "
                "rebuild it with `codeact build`."
            )
            self.close()
            said = printable(guest.stderr_tail().strip())
            raise ExecutorError(
                f"The guest {self.ended} while starting. {remedy}"
                + (f" It said:\n{said}" if said else "")
            )
        _check_match(ready)
        guest.check(ready)
        python, limits = ready.python_version, limits_of(executor, policy, guest.grants)
        self.environment = describe(
            policy, limits, python, ready.packages, ready.confinement.gvisor, ready.programs
        )
        logger.debug("guest %s: handshake passed, Python %s", guest.name, printable(python[:40]))

    def preload(self, modules: Sequence[str]) -> None:
        query = Query(0, ProgressDeadline(_START_TIMEOUT))
        try:
            self.ask(query, [HostMessage(preload=Preload(modules=modules))])
        except TransferError:
            why = query.done.error.message[:300] if query.done else f"the guest {self.ended}"
            raise ConfigError(
                f"Cannot preload {', '.join(modules) or 'the interpreter'}: {printable(why)}. "
                "Check the names, that the executor has those packages, and the policy's memory."
            ) from None

    def await_recovery(self, scope: CancelScope) -> None:
        """Keep the last step's clean-up, or a new interpreter's start, off the next one's clock."""
        deadline, stalled = (
            ProgressDeadline(_RECOVERY_TIMEOUT, scope),
            "did not recover from the last step",
        )
        # Try twice: the last step may have caused the first failure.
        if not any(self.ping(deadline, (), stalled) for _ in range(2)):
            self.end(stalled)

    def ping(
        self, deadline: ProgressDeadline, after: Iterable[HostMessage], stalled: str = _STALLED
    ) -> bool:
        """Send `after`, and return whether the interpreter then answers in time.

        The question is a request to preload nothing, which the interpreter answers at once.
        """
        try:
            self.ask(Query(0, deadline), chain(after, [HostMessage(preload=Preload())]), stalled)
        except TransferError:
            return False
        return True

    @property
    def transfer(self) -> Query | None:
        return exchange if isinstance(exchange := self._exchange, Query) else None

    def begin(self, exchange: Exchange, messages: Iterable[HostMessage]) -> None:
        with self._lock:
            if self.ended:
                exchange.end()
                return
            self._exchange = exchange
        (self.send_now if isinstance(messages, list) else self.send)(messages)

    def begin_program(
        self, program: Exchange, messages: Callable[[int], Iterable[HostMessage]]
    ) -> None:
        """`messages` is given the program's number."""
        with self._lock:
            if self.ended:
                program.end()
                return
            self._programs[number := next(self._numbers)] = program
        self.send(messages(number))

    def forget_program(self, program: Exchange) -> bool:
        """Return whether it was still known."""
        with self._lock:
            before = self._programs
            self._programs = {number: one for number, one in before.items() if one is not program}
            return len(before) > len(self._programs)

    def stats(self) -> Stats:
        """It needs no exchange of its own, so it works beside any."""
        stats = self.guest.stats() or self._ask_for_stats()
        if self.ended or stats is None:
            return Stats()
        self.peak_memory = max(self.peak_memory, stats.peak_memory, stats.memory)
        return dataclasses.replace(stats, peak_memory=self.peak_memory)

    def _ask_for_stats(self) -> Stats | None:
        """Callers that come together share one request."""
        with self._lock:
            if self.ended:
                return None
            is_first = self._stats_request is None
            request = self._stats_request or _StatsRequest(0)
            self._stats_request = request
        if is_first:
            self.send([HostMessage(get_stats=GetStats())])
        if not CancelScope(timeout=_STATS_TIMEOUT).wait(request.over):
            raise TransferError(
                f"The guest did not send its stats in {_STATS_TIMEOUT} s. They may be waiting "
                "behind a large file, so try again."
            )
        return request.stats

    def ask(self, query: Query, messages: Iterable[HostMessage], stalled: str = _STALLED) -> None:
        """Wait for `query` to succeed, or raise TransferError."""
        try:
            self.begin(query, messages)
            query.deadline.wait(query.over)
        finally:
            if not query.over.done():
                self.end(stalled)
        if query.done is None:
            raise TransferError(f"The transfer failed: the guest {self.ended}.")
        if query.done.HasField("error"):
            why = printable(query.done.error.message[:1000])
            raise transfer_error(f"The transfer failed: {why}.", query.done.error.errno)

    def send(self, messages: Iterable[HostMessage]) -> None:
        """Queue messages. They are produced as the guest takes them, with nothing in between."""
        with self._sending:
            self._queued += 1
            self._outbox.put(messages)

    def send_now(self, messages: Iterable[HostMessage]) -> None:
        """For those that cost nothing to produce. It saves waking a thread, and never blocks."""
        rest = iter(messages)
        with self._sending:
            if self._queued != self._written:
                return self.send(rest)
            for message in rest:
                if not self.guest.offer(message):
                    return self.send(chain([message], rest))
        return None

    def end(self, reason: str) -> None:
        """Give up on the guest, and destroy it without waiting."""
        if self._give_up(reason):
            spawn("close", self._destroy)

    def close(self) -> None:
        """Return when the guest is gone."""
        if self._give_up("was closed"):
            self._destroy()
        self.gone.result()

    def _give_up(self, reason: str) -> bool:
        with self._lock:
            if self.ended:
                return False
            self.ended = reason
            waiting = [self._exchange, self._stats_request, *self._programs.values()]
            self._stats_request = None
            self._exchange, self._programs = None, {}
        logger.debug("guest %s %s", self.guest.name, printable(reason))
        for exchange in filter(None, waiting):
            exchange.end()
        return True

    def _destroy(self) -> None:
        try:
            self._outbox.put(None)
            self.guest.close()
        finally:
            self.gone.set_result(None)

    def _outgoing(self) -> Iterator[HostMessage]:
        while (messages := self._outbox.get()) is not None:
            yield from messages
            self._written += 1
            del messages  # or a large value would stay in memory until the next one

    def _read(self) -> None:
        reason = "stopped"
        try:
            for message in self.guest.exchange(self._outgoing()):
                self._dispatch(message)
            reason = self.guest.exit_reason
        except ProtocolError as error:
            reason = f"broke the protocol by sending {error}"
        except Exception:
            logger.exception("could not handle a guest's message")
            reason = "sent a message that could not be handled"
        finally:
            self.end(reason)
            if self.tunnels:
                self.tunnels.close()

    def _dispatch(self, message: GuestMessage) -> None:
        kind, exchange = message.WhichOneof("body"), self._exchange
        if kind == "tunnel":
            if self.tunnels is None:
                raise ProtocolError("network traffic, when none is allowed")
            self.tunnels.deliver(message.tunnel, self.send)
            return
        if kind == "stats":
            with self._lock:
                request = self._stats_request
                self._stats_request = None
            if request is None:
                raise ProtocolError("stats that were not asked for")
            request.handle(kind, message)
            request.end()
            return
        if kind == "program" and (number := message.program.program):
            if (program := self._programs.get(number)) is None:
                raise ProtocolError("a message about a program that is not running")
            if program.handle(kind, message) and self.forget_program(program):
                program.end()
            return
        if exchange is None:
            raise ProtocolError(f"a message outside a step ({kind or 'output'})")
        if exchange.handle(kind, message):
            with self._lock:
                if self.ended:  # that has ended the exchange too
                    return
                self._exchange = None
            exchange.end()


def _check_match(ready: Ready) -> None:
    if ready.protocol != PROTOCOL_VERSION:
        difference = f"protocol {ready.protocol}, and this host speaks {PROTOCOL_VERSION}"
    elif ready.source_digest != source_digest():
        difference = f"guest code {printable(ready.source_digest[:40])}, not {source_digest()}"
    else:
        return
    raise ExecutorError(
        f"The image does not match this version of codeact: it has {difference}. "
        "Rebuild it with `codeact build`, or leave `image` unset so that the right one is built."
    )
