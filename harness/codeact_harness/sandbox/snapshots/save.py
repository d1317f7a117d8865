"""Takes a snapshot of a sandbox's guest, and tries again without what crashes it."""

from collections.abc import Callable

from codeact_harness.common import CancelScope
from codeact_harness.errors import TransferError
from codeact_harness.results import StepResult
from codeact_harness.sandbox.lifecycle import GuestLifecycle, State
from codeact_harness.sandbox.snapshots.operations import TRIES, Saving
from codeact_harness.sandbox.snapshots.snapshot import About, Snapshot, texts
from codeact_harness.sandbox.snapshots.spool import Spool
from codeact_harness.sandbox.steps.outcome import failure
from codeact_harness.sandbox.steps.step import Step
from codeact_harness.session.session import Session

Settle = Callable[[Step, Session, bool], StepResult]


def take_snapshot(
    lifecycle: GuestLifecycle, scope: CancelScope, last_step: int, settle: Settle, for_fork: bool
) -> Snapshot:
    """One for a fork has the write paths too, as the guest has them."""
    if lifecycle.state is State.EMPTY and lifecycle.restoration:
        return lifecycle.restoration.snapshot
    avoided, has_copies = list[str](), for_fork or lifecycle.is_fork
    for _ in range(TRIES):
        session = lifecycle.recovered(scope)
        try:
            with (data := Spool()).writing() as sink:
                lifecycle.step = step = Saving(session, scope, has_copies, avoided, sink)
                try:
                    step.run(session)
                finally:
                    lifecycle.step, result = None, settle(step, session, False)
                if step.failure:
                    raise step.failure
        except OSError as error:
            raise TransferError(
                f"The snapshot cannot be kept: {error.strerror}. Make room for temporary files, "
                "or set TMPDIR."
            ) from None
        why = failure(step.facts, session)
        if result.state != "kept":
            lifecycle.notes.add(" ".join([f"While a snapshot was taken, {why}.", *result.notes]))
        scope.check()
        if result.state == "lost" or step.facts.needs_snapshot:
            raise TransferError(f"No snapshot was taken: {why}, and its state is lost.")
        if step.has_succeeded and (finished := step.facts.finished):
            about = About(
                step=last_step,
                python=session.environment.python,
                packages=list(session.environment.packages),
                skipped=texts(finished.skipped),
                variables=texts(finished.variables),
            )
            return Snapshot._of(about, data)
        if step.facts.stopped_by == "interrupt":
            break
        avoided += [step.label] if step.label else []
    raise TransferError(f"No snapshot was taken: {why}. Delete what cannot be saved.")
