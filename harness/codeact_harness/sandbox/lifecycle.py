"""Holds a sandbox's guest for its lifetime, and starts a new one after a loss."""

import dataclasses
import os
import threading
import time
from collections.abc import Mapping, Sequence
from concurrent.futures import Future
from typing import TYPE_CHECKING

from codeact_harness.audit import Audit
from codeact_harness.common.text import printable
from codeact_harness.errors import SandboxClosedError
from codeact_harness.executors.base import Executor
from codeact_harness.notes import Notes
from codeact_harness.policy.grants import PathGrant, survey
from codeact_harness.policy.policy import Policy
from codeact_harness.pool import Pool
from codeact_harness.results import StepError, StepResult
from codeact_harness.sandbox.step import LOST_GUEST
from codeact_harness.sandbox.write_back import WriteBack
from codeact_harness.session.environment import Environment
from codeact_harness.session.session import Session
from codeact_harness.session.tunnels import Tunnels
from codeact_harness.tools.tool import Tool
from codeact_proto.v1.executor_pb2 import Assignment, HostMessage, ToolStub

if TYPE_CHECKING:
    from codeact_harness.egress.gate import Gate

# The host's clock decides. The guest's own is for when the host is frozen.
_LIFETIME_MARGIN = 2
_MAX_DOC = 4000
# How long `close` waits for a start in another thread, which may be building an image.
_START_GRACE = 5
# As urllib, requests, httpx and the resolver name them.
_NETWORK_ERRORS = ("URLError", "ConnectionError", "ConnectError", "gaierror")


class GuestLifecycle:
    """All but `close` is called with the sandbox's turn held."""

    def __init__(
        self, executor: Executor | Pool, policy: Policy, tools: Mapping[str, Tool], audit: Audit
    ) -> None:
        self.current: Session | None = None
        self.environment: Environment | None = None
        self._executor = executor
        self._policy = policy
        self._tools = tools
        self._audit = audit
        self._notes = Notes()
        self._gate: Gate | None = None
        self._process = os.getpid()
        self._lost: Session | None = None
        self._newest: Session | None = None  # it may not have shaken hands yet
        self._starting = threading.RLock()
        self._timer: threading.Timer | None = None
        self._ticket: Future[Session] | None = None
        self._expires = 0.0
        self._closed = self._expired = False

    def session(self) -> Session:
        """The current session. It may have ended since the last step, which has yet to be told."""
        self._check_open()
        if self.current is None:
            self._start()
        assert self.current is not None
        return self.current

    def live_session(self) -> Session:
        """For a file transfer, which has no result in which to tell of a loss."""
        if self.session().ended:
            self._lost, self.current = self.current, None
            self._notes.add(LOST_GUEST)
        return self.session()

    def conclude(self, result: StepResult, *, unread: bool) -> StepResult:
        """Bring back a step's files, and make its result say all that has happened."""
        assert self.current is not None
        self._write_back.save_changes()
        if self.current.ended:
            self._lost, self.current = self.current, None
            if LOST_GUEST not in result.notes:  # the guest outlived the step, but not by long
                result = dataclasses.replace(result, state="lost", notes=(LOST_GUEST,))
            elif self._expired:
                error = StepError("TimeoutError", self._outlived)
                result = dataclasses.replace(result, status="timeout", error=error, notes=())
        if result.error and result.error.type == "ModuleNotFoundError" and self.environment:
            self._notes.add(self.environment.what_is_installed)
        if result.error and result.error.type in _NETWORK_ERRORS and not self._policy.allow_hosts:
            self._notes.add("The sandbox has no network, since allow_hosts (--allow) is empty.")
        if unread:
            if result.state != "kept":
                self._notes.add(" ".join([f"Step {result.step} was interrupted.", *result.notes]))
        elif notes := self._notes.take():
            result = dataclasses.replace(result, notes=notes + result.notes)
        return result

    def reset(self) -> None:
        self._check_open()
        self._lost, self.current = self.current or self._lost, None
        self._start()
        self._notes.take()

    def close(self) -> None:
        if os.getpid() != self._process:
            return  # a forked child must leave its parent's guest alone
        self._closed = True
        if self._ticket:
            self._ticket.cancel()
        if self._timer:
            self._timer.cancel()
        for session in (self._newest, self._lost):
            if session:
                session.close()
        if self._starting.acquire(timeout=_START_GRACE):
            self._starting.release()

    def grant(self, tools: Mapping[str, Tool]) -> None:
        self._tools = tools
        if self.current:
            self._send_grant(self.current)

    def _start(self) -> None:
        if self._lost:
            self._lost.close()
        grants, tunnels = survey(self._policy), self._tunnels()
        with self._starting:
            session = self.current = self._open(grants)
        try:
            self._check_open()
            session.tunnels = tunnels
            self._start_clock()
            self._send_grant(session)
            copies = [grant for grant in session.guest.grants if grant.why_copied]
            self._write_back = WriteBack(session, copies, self._audit, self._notes)
            self._write_back.copy_in()
        except BaseException:
            self.current = None
            session.close()
            self._check_open()
            raise
        self.environment = session.environment

    def _open(self, grants: Sequence[PathGrant]) -> Session:
        try:
            self._check_open()
            if isinstance(self._executor, Pool):
                return self._take_from(self._executor, grants)
            return Session.open(self._executor, self._policy, grants, self._adopt)
        except BaseException:
            self._check_open()
            raise

    def _take_from(self, pool: Pool, grants: Sequence[PathGrant]) -> Session:
        self._ticket = pool._request(self._policy, grants)
        try:
            self._check_open()
            self._adopt(session := self._ticket.result())
        except BaseException:
            if not self._ticket.cancel() and not self._ticket.exception():
                self._ticket.result().close()
            raise
        return session

    def _adopt(self, session: Session) -> None:
        self._newest = session
        self._check_open()

    def _tunnels(self) -> Tunnels | None:
        if not self._policy.allow_hosts:
            return None
        from codeact_harness.egress.gate import Gate
        from codeact_harness.egress.proxy import ProxyConnection

        gate = self._gate = self._gate or Gate(self._policy, self._audit, self._notes)
        return Tunnels(self._policy.max_connections, lambda t: ProxyConnection(gate, t).serve())

    def _send_grant(self, session: Session) -> None:
        grant = Assignment(
            lifetime_ms=round((max(0, self._expires - time.monotonic()) + _LIFETIME_MARGIN) * 1000),
            tools=[
                ToolStub(name=name, doc=printable(tool.desc[:_MAX_DOC]))
                for name, tool in self._tools.items()
            ],
            authorities=self._gate.guest_authorities if self._gate else b"",
        )
        session.send([HostMessage(assignment=grant)])

    def _start_clock(self) -> None:
        if self._timer is None:
            self._expires = time.monotonic() + self._policy.lifetime
            self._timer = threading.Timer(self._policy.lifetime, self._expire)
            self._timer.daemon = True
            self._timer.start()

    def _expire(self) -> None:
        self._expired = True
        self.close()

    @property
    def _outlived(self) -> str:
        return f"the sandbox reached its lifetime of {self._policy.lifetime:g} s"

    def _check_open(self) -> None:
        if self._expired:
            raise SandboxClosedError(
                f"Nothing more can run: {self._outlived}. Make a new one, or raise Policy.lifetime."
            )
        if self._closed:
            raise SandboxClosedError("The sandbox is closed. Make a new one.")
        if os.getpid() != self._process:
            raise SandboxClosedError("The sandbox belongs to another process. Make a new one here.")
