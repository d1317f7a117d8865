"""The judge that users call."""

from __future__ import annotations

import os
from collections.abc import Iterable, Sequence
from typing import Self

from codeact.batch import run_batch
from codeact.judge.answers import as_bytes, size_of
from codeact.judge.case import Case
from codeact.judge.compilers import Compilers
from codeact.judge.languages import PYTHON, Language, Toolchain, toolchain_of
from codeact.judge.limits import Limits
from codeact.judge.report import Report
from codeact.judge.submission import Submission
from codeact_harness.common import (
    Cancelled,
    CancelScope,
    Latch,
    Slots,
    at_least_one,
    block_on,
    callers_scope,
    compute,
    format_size,
    wait_for,
)
from codeact_harness.errors import ConfigError, SandboxClosedError
from codeact_harness.policy import Policy
from codeact_harness.sandbox import ExecutorLike, choose

_PER_CORE = 2
_MOST_BY_DEFAULT = 64


class Judge:
    """Runs untrusted programs against cases, each submission in a sandbox of its own.

        with Judge("bubblewrap", cpu_time=1) as judge:
            report = judge("print(int(input()) * 2)", [Case(stdin="21", expected="42")])

    A submission that fails gives a verdict, and raises nothing. Threads and event loops may share
    a judge.

    Args:
        executor: Where submissions run, as for `Sandbox`. Pyodide has no programs, and is refused.
        cpu_time: Processor time for each case, of all that it starts. A case may also sleep or wait
            for that long, and one second more.
        memory: For each case, of all that it starts and the files that it writes. At least "16m".
        max_output: The most that a case may write to stdout, or to stderr.
        policy: The sandboxes' other limits, and what they may read or reach. It may have no
            `write_paths`. If its `memory` is unset, that grows to fit.
        concurrency: How many submissions are judged at once. Further calls wait. None is two for
            each core, up to 64.

    Raises:
        ConfigError: An argument is wrong.
    """

    def __init__(
        self,
        executor: ExecutorLike = "auto",
        *,
        cpu_time: float | str = 2,
        memory: int | str = "256m",
        max_output: int | str = "16m",
        policy: Policy | None = None,
        concurrency: int | None = None,
    ) -> None:
        self._guests, policy = choose(executor, policy)
        self._limits = Limits.read(cpu_time, memory, max_output, policy)
        usual = min(_PER_CORE * (os.cpu_count() or 1), _MOST_BY_DEFAULT)
        self._concurrency = (
            usual if concurrency is None else at_least_one("concurrency", concurrency)
        )
        self._slots = Slots(self._concurrency)
        self._under_way: dict[CancelScope, Latch] = {}
        self._compilers = Compilers()
        self._is_closed = False

    def __call__(
        self,
        source: str,
        cases: Iterable[Case],
        language: str | Language = "python",
        *,
        stop_at_failure: bool = False,
    ) -> Report:
        """Judge one submission.

        Args:
            source: Its code. More than 1 MiB is a "compile_error".
            cases: At least one. They run in order, each in a new process and a clean folder.
            language: "python", "bash", "c", "cpp", "javascript", or a `Language`.
            stop_at_failure: Whether to leave out the cases after the first that is not accepted.

        Raises:
            ConfigError: An argument is wrong, or a case's `check` is broken.
            ExecutorError: The language's tools are missing, or the machine failed three times.
        """
        return block_on(self._judge(source, cases, language, stop_at_failure, CancelScope()))

    async def acall(
        self,
        source: str,
        cases: Iterable[Case],
        language: str | Language = "python",
        *,
        stop_at_failure: bool = False,
    ) -> Report:
        """The async form of a call. Cancelling destroys the submission's sandboxes."""
        return await self._judge(source, cases, language, stop_at_failure, callers_scope())

    def batch(
        self,
        submissions: Iterable[tuple[str, Sequence[Case]]],
        language: str | Language = "python",
        *,
        stop_at_failure: bool = False,
        progress: bool | None = None,
    ) -> list[Report | Exception]:
        """Judge many submissions, `concurrency` at a time. Ctrl-C ends them all.

        Args:
            submissions: A pair of a source and its cases, for each.
            language: As in a call.
            stop_at_failure: As in a call. The other submissions go on.
            progress: Whether to draw a bar on stderr. None draws it in a terminal or a notebook.

        Returns:
            The reports, in order. Where a call would have raised, its exception is in its place.
        """

        def judge_one(pair: tuple[str, Sequence[Case]], scope: CancelScope) -> Report:
            source, cases = pair
            return block_on(
                self._judge(source, cases, language, stop_at_failure, CancelScope(scope))
            )

        pairs = list(submissions) if isinstance(submissions, Iterable) else [submissions]
        if not all(isinstance(pair, tuple | list) and len(pair) == 2 for pair in pairs):
            raise ConfigError("batch takes a list of pairs: judge.batch([(source, cases)]).")
        toolchain_of(language)
        self._check_usable()
        return run_batch(
            judge_one,
            pairs,
            self._concurrency,
            progress,
            unit="submission",
            waits_for_cancelled=True,
        )

    def close(self) -> None:
        """End the calls that are under way, which raise `SandboxClosedError`. `with` calls this."""
        block_on(self._close())

    def __enter__(self) -> Self:
        self._check_usable()
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    async def __aenter__(self) -> Self:
        await compute(self._check_usable)
        return self

    async def __aexit__(self, *_: object) -> None:
        await self._close()

    async def _judge(
        self,
        source: str,
        given: Iterable[Case],
        language: str | Language,
        stop_at_failure: bool,
        scope: CancelScope,
    ) -> Report:
        if not isinstance(source, str):
            raise ConfigError(f"A submission's source is text, not {source!r:.60}.")
        toolchain = toolchain_of(language)
        cases = _as_cases(given, toolchain)
        done = Latch()
        try:
            self._under_way[scope] = done
            await self._slots.acquire(done, scope)
            limits = await compute(lambda: self._limits_for(cases, toolchain))
            submission = Submission(
                as_bytes(source), toolchain, limits, self._guests, scope, self._compilers
            )
            return await submission.judge(cases, stop_at_failure=stop_at_failure)
        except Cancelled:
            self._check_open()
            raise
        finally:
            self._slots.release(done)
            self._under_way.pop(scope, None)
            done.set()

    def _limits_for(self, cases: Sequence[Case], toolchain: Toolchain) -> Limits:
        self._check_usable()
        limits = self._limits
        for case in cases:
            if not (case.call or case.compare) and size_of(case.expected) > limits.max_output:
                size = format_size(limits.max_output)
                raise ConfigError(
                    f"An expected output is larger than max_output ({size}). Raise it."
                )
        largest = max(size_of(case.stdin) for case in cases)
        if largest > limits.policy.max_transfer:
            size = format_size(limits.policy.max_transfer)
            raise ConfigError(
                f"A stdin is larger than the policy's max_transfer ({size}). Raise it."
            )
        return limits.with_room(largest, builds=toolchain.language.compile is not None)

    def _check_usable(self) -> None:
        self._check_open()
        if not self._guests.executor.resolve().capabilities.linux:
            raise ConfigError(
                'A judge runs programs, and Pyodide has none. Use Judge("bubblewrap"), or run '
                "`codeact build` for the container."
            )

    def _check_open(self) -> None:
        if self._is_closed:
            raise SandboxClosedError("The judge is closed. Make a new one.") from None

    async def _close(self) -> None:
        self._is_closed = True
        under_way = self._under_way.copy()
        for scope in under_way:
            scope.cancel()
        for done in under_way.values():
            await wait_for(done)


def _as_cases(given: object, toolchain: Toolchain) -> list[Case]:
    cases = list(given) if isinstance(given, Iterable) else []
    if not (cases and all(isinstance(case, Case) for case in cases)):
        raise ConfigError('cases must be a list of at least one Case: [Case(expected="hello")].')
    if toolchain is not PYTHON and any(case.call for case in cases):
        raise ConfigError("Only a Python function can be called. Give these cases a stdin instead.")
    return cases
