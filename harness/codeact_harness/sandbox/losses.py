"""How state is lost, in words, and who has yet to be told."""

from dataclasses import dataclass

from codeact_harness.common import printable
from codeact_harness.errors import TransferError
from codeact_harness.notes import Notes
from codeact_harness.policy import Policy
from codeact_proto.v1.executor_pb2 import Died

LOST_GUEST = (
    "The sandbox was replaced: all variables, imports, functions and scratch files are gone."
)
_FROM_SNAPSHOT = (
    "The sandbox was replaced. Variables and scratch files are back as they were when it was last "
    "saved, at the end of step {}. What was done since is lost. Calls to tools were not undone."
)
_LOST_VARIABLES = "All variables, imports and functions are gone. Files are still there."
_ROLLED_BACK = (
    "Variables, imports and functions are back as they were at the end of step {}. Changes to "
    "files and calls to tools were not undone. Threads, pools, subprocesses and connections "
    "are gone."
)
_NOT_ROLLED_BACK = {
    "variables": "These did not survive, and must be opened or made again: {}.",
    "written_files": (
        "The failed step wrote to these open files, and may have left part of a record. Further "
        "writes go after that: {}."
    ),
    "locked_files": "The locks on these files are gone, so open them again: {}.",
    "threads": (
        "The threads of a library did not survive ({}). Save what you need without it: a step that "
        "uses it may hang, and then all variables are lost and the library works again."
    ),
}
_HUNG = (
    "The step hung, most likely in a library whose threads an earlier roll-back had ended. So the "
    "interpreter was started afresh, and that library works again."
)


@dataclass(frozen=True)
class Loss:
    """How a whole guest ended."""

    reason: str
    """Completes "The guest ..."."""
    out_of_memory: bool = False
    expired: bool = False
    saved_step: int | None = None
    """The sandbox goes on from a snapshot that was taken at the end of this step."""
    is_closed: bool = False
    """Its sandbox was closed, so no other guest follows."""

    @property
    def note(self) -> str:
        if self.is_closed:
            return "The sandbox has been closed."
        if self.saved_step is None:
            return LOST_GUEST
        return _FROM_SNAPSHOT.format(self.saved_step)


def outlived(policy: Policy) -> str:
    return f"the sandbox reached its lifetime of {policy.lifetime:g} s"


def death_notes(died: Died) -> list[str]:
    """What is left of the state, in a guest whose interpreter has died."""
    if not died.restored_step:
        return [_HUNG, _LOST_VARIABLES] if died.hung else [_LOST_VARIABLES]
    notes = [_ROLLED_BACK.format(died.restored_step)]
    for kind, sentence in _NOT_ROLLED_BACK.items():
        names = [name[:200] for name in getattr(died.losses, kind)[:20] if name]
        if names:
            notes.append(sentence.format(printable(", ".join(names))))
    return notes


class StateNotes:
    """Notes on what has become of the state, which wait until each of two readers has had them.

    The sandbox's caller reads the notes of its own results. A conversation's model does not see
    those results, so it has notes of its own. While `loss_for_caller` or `loss_for_model` is set,
    that reader's next step is not run: it reports the loss instead.
    """

    def __init__(self, notes: Notes) -> None:
        self._for_caller = notes
        self._for_model = Notes()
        self.loss_for_caller: Loss | None = None
        self.loss_for_model: Loss | None = None

    def add(self, note: str) -> None:
        self._for_caller.add(note, has_priority=True)
        self.add_for_model(note)

    def add_for_model(self, note: str) -> None:
        self._for_model.add(note, has_priority=True)

    def add_loss(self, loss: Loss, note: str) -> None:
        self.add(note)
        self.loss_for_caller = loss
        self.loss_for_model = loss

    def take_for_caller(self) -> tuple[str, ...]:
        self.loss_for_caller = None
        return self._for_caller.take()

    def take_for_model(self) -> tuple[str, ...]:
        """The caller sees all that its model is told, so it need not hear these again."""
        self.loss_for_caller = None
        self.loss_for_model = None
        notes = self._for_model.take()
        self._for_caller.discard(notes)
        return notes

    def clear(self) -> None:
        self.take_for_model()
        self.take_for_caller()

    def raise_loss_once(self) -> None:
        """For a call that has no notes, and would otherwise return an old file or an old state."""
        loss = self.loss_for_caller
        if loss:
            self.loss_for_caller = None
            raise TransferError(
                f"The guest {loss.reason}. {loss.note} Call again to go on from there."
            )
