"""What a sandbox's steps, programs and transfers share."""

import threading
import weakref
from typing import TYPE_CHECKING

from codeact_harness.audit import Audit, AuditTarget, as_sink
from codeact_harness.common import CancelScope
from codeact_harness.policy import Policy
from codeact_harness.sandbox.files.undo import UndoLog
from codeact_harness.sandbox.lifecycle import GuestLifecycle
from codeact_harness.sandbox.lock import Turns
from codeact_harness.sandbox.steps.inputs import Inputs
from codeact_harness.sandbox.steps.outcome import LOST_GUEST
from codeact_harness.session.session import Session
from codeact_harness.session.source import GuestSource
from codeact_harness.tools.finished_calls import Record
from codeact_harness.tools.toolbox import Toolbox

if TYPE_CHECKING:
    from codeact_harness.sandbox.programs.program import Program


class SandboxBase:
    def __init__(
        self, source: GuestSource, policy: Policy, toolbox: Toolbox, audit: AuditTarget | None
    ) -> None:
        toolbox.tools.check_lifetime(policy.lifetime)
        self._source, self.policy, self._toolbox = source, policy, toolbox
        self._turns = Turns()
        self._sink = as_sink(audit)
        self._audit = Audit(self._sink, policy, self._turns.inside)
        self._undo_log = UndoLog(self._audit.sandbox)
        weakref.finalize(self, self._undo_log.close)
        self._make_lifecycle()
        self._inputs = Inputs({})
        self._steps = 0
        self._finished_calls: list[Record] = []
        self._programs: set[Program] = set()  # with those that wait for a slot
        self._program_slots = threading.Semaphore(policy.max_programs)

    def _make_lifecycle(self) -> None:
        self._lifecycle = GuestLifecycle(
            self._source, self.policy, self._toolbox, self._audit, self._undo_log
        )
        self._finalizer = weakref.finalize(self, self._lifecycle.close)

    def _allow_for(self, seconds: float) -> None:
        """A call with this timeout is about to begin."""

    def _discard_guest(self) -> None:
        self._lifecycle.discard()
        self._inputs.roll_back()

    def _live_session(self, scope: CancelScope) -> Session:
        """In a turn. If the guest has to be replaced, the next result says so."""
        if scope.result(self._lifecycle.start()).ended:
            self._discard_guest()
            self._lifecycle.notes.add(LOST_GUEST)
        session, self._lifecycle.is_used = scope.result(self._lifecycle.start()), True
        return session
