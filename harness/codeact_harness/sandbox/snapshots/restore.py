"""A snapshot on its way into a guest that has run nothing."""

import dataclasses
import typing
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from codeact_harness.common import CancelScope, format_size
from codeact_harness.errors import ConfigError, TransferError
from codeact_harness.policy import Policy
from codeact_harness.sandbox.snapshots.operations import TRIES, Restoring
from codeact_harness.sandbox.snapshots.snapshot import About, Snapshot, texts
from codeact_harness.sandbox.steps.outcome import failure
from codeact_harness.session.environment import Environment
from codeact_harness.session.session import Session
from codeact_proto.codec import classes

_LISTED = 20


@dataclasses.dataclass
class Restoration:
    snapshot: Snapshot
    step: int
    """The state counts as that at the end of this step."""
    hints: Sequence[Any] = ()
    """Where the classes of its stand-ins may be found. The snapshot itself can name none."""
    skipped: dict[str, str] = dataclasses.field(default_factory=dict)
    notes: list[str] = dataclasses.field(default_factory=list)

    def try_in(
        self, session: Session, scope: CancelScope, is_fork: bool, avoided: list[str]
    ) -> bool:
        """Return whether it worked. If not, another guest may be tried, with the same `avoided`."""
        about, keys = self.snapshot._about, _class_keys(self.hints)
        step = Restoring(session, scope, is_fork, avoided, self.snapshot._data, keys)
        step.facts.number = self.step
        step.run(session)
        scope.check()
        if step.failure:
            raise TransferError(f"Cannot restore: {step.failure.strerror}. Load a saved one.")
        if step.has_succeeded and step.facts.finished:
            self.skipped = {**texts(step.facts.finished.skipped), **about.skipped}
            self.notes = [*_left_out(self.skipped), *_differences(about, session.environment)]
            return True
        if step.label in (None, *avoided) or len(avoided) + 1 >= TRIES:
            raise TransferError(
                f"The snapshot cannot be restored: {failure(step.facts, session)}. Give it the "
                "executor and the memory that it was taken with, or start clean with reset()."
            )
        avoided.append(str(step.label))
        return False


def check_restorable(snapshot: object, policy: Policy) -> None:
    if not isinstance(snapshot, Snapshot):
        raise ConfigError(
            f"A {type(snapshot).__name__} is not a snapshot. Use box.snapshot(), or for a file "
            "Snapshot.load(path)."
        )
    if snapshot.size > policy.max_transfer:
        raise TransferError(
            f"The snapshot has {format_size(snapshot.size)}, and max_transfer is "
            f"{format_size(policy.max_transfer)}. Raise that limit."
        )


def _left_out(skipped: Mapping[str, str]) -> list[str]:
    listed = [f"{name} ({why})" for name, why in list(skipped.items())[:_LISTED]]
    listed += [f"and {len(skipped) - _LISTED} more"] * (len(skipped) > _LISTED)
    return [f"These were not restored, and must be made again: {'; '.join(listed)}."] * bool(listed)


def _differences(about: About, now: Environment) -> list[str]:
    names = {one.partition("==")[0] for one in now.packages}
    changed = set(about.packages) - set(now.packages)
    had = [f"Python {about.python}"] * (about.python != now.python)
    had += sorted(one for one in changed if one.partition("==")[0] in names)[:_LISTED]
    return [f"The restored values were made with other versions: {', '.join(had)}."] * bool(had)


def _class_keys(hints: Iterable[Any]) -> list[str]:
    waiting, seen, keys = list(hints), {}, []
    while waiting:
        if id(hint := waiting.pop()) in seen:
            continue
        seen[id(hint)] = hint
        waiting += [*typing.get_args(hint), *filter(None, [typing.get_origin(hint)])]
        if isinstance(hint, type):
            keys += [classes.key_of(hint)] if classes.can_be_sent(hint) else []
            waiting += _field_hints(hint)
    return keys


def _field_hints(kind: Any) -> list[Any]:
    if classes.is_pydantics(kind, "BaseModel"):
        return [field.annotation for field in kind.model_fields.values()]
    try:
        return list(typing.get_type_hints(kind).values())
    except Exception:  # a name that its module lacks
        return list(getattr(kind, "__annotations__", {}).values())
