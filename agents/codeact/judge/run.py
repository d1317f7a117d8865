"""Compiles and runs one program once, under a judge's limits, and compares nothing."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

from codeact.judge.compilers import Compilers, MissingTools
from codeact.judge.languages import Toolchain
from codeact.judge.limits import Limits
from codeact.judge.verdicts import failure_of
from codeact_harness.common import CancelScope, logger
from codeact_harness.errors import ConfigError, ExecutorError, TransferError
from codeact_harness.sandbox import MissingProgram, NoResult, Trial, TrialBox, TrialResult

_MOST_FETCHED = 32 << 20


@dataclass(frozen=True)
class Run:
    source: bytes
    toolchain: Toolchain
    limits: Limits
    build: Trial | None
    trial: Trial
    files: Mapping[str, bytes]
    """To write first, by their paths in the guest."""
    fetch: Mapping[str, str]
    """To read afterwards: the path in the guest, for each name."""


@dataclass
class Outcome:
    built: TrialResult | None = None
    ran: TrialResult | None = None
    files: dict[str, bytes] = field(default_factory=dict)
    problems: list[str] = field(default_factory=list)
    """Why files could not be fetched."""


async def carry_out(
    run: Run, new_box: Callable[[bytes], TrialBox], compilers: Compilers, scope: CancelScope
) -> Outcome:
    """A failure of ours is tried once more, and then raised. `new_box` is given the source."""
    try:
        try:
            outcome = await _try(run, new_box(run.source), scope)
        except (NoResult, ExecutorError) as failure:
            logger.debug("a program is tried again, since %s", failure)
            outcome = await _try(run, new_box(run.source), scope)
        if outcome.ran is None and compilers.is_in_doubt(run.toolchain):
            await compilers.prove(run.toolchain, run.limits, new_box, scope)
    except MissingProgram as missing:
        raise MissingTools(f"The sandbox has no program {missing}", run.toolchain) from None
    return outcome


async def _try(run: Run, box: TrialBox, scope: CancelScope) -> Outcome:
    outcome = Outcome()
    async with box:
        try:
            await box.put(run.files, scope)
        except TransferError as error:
            raise ConfigError(f"files: {error}") from None
        if run.build:
            outcome.built = await box.run(run.build, scope)
            if failure_of(run.build, outcome.built):
                return outcome
        outcome.ran = await box.run(run.trial, scope)
        await _fetch(run, box, outcome, scope)
    return outcome


async def _fetch(run: Run, box: TrialBox, outcome: Outcome, scope: CancelScope) -> None:
    room = min(_MOST_FETCHED, run.limits.policy.max_transfer)
    for name, path in run.fetch.items():
        try:
            outcome.files[name] = await box.get(path, room, scope)
            room -= len(outcome.files[name])
        except TransferError as error:
            outcome.problems.append(f"{name!a:.60} was not fetched. {error}")
