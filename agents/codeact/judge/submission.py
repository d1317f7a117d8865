"""Takes one submission through its cases."""

import dataclasses
from collections.abc import Sequence

from codeact.judge import answers, verdicts
from codeact.judge.case import Case
from codeact.judge.compilers import Compilers, MissingTools
from codeact.judge.languages import PYTHON, Toolchain
from codeact.judge.limits import Limits
from codeact.judge.report import CaseResult, Report
from codeact.judge.verdicts import Ruling
from codeact_harness.common import CancelScope, compute, format_size, logger, wait_for
from codeact_harness.errors import ExecutorError
from codeact_harness.sandbox import (
    MAX_CODE_SIZE,
    GuestSource,
    MissingProgram,
    NoResult,
    TrialBox,
)
from codeact_proto.judging import SCRIPT, read_reply, request_line

_TRIES = 3


class Submission:
    """It has one guest, and a second for checks. Both are replaced after a failure of ours."""

    def __init__(
        self,
        source: bytes,
        toolchain: Toolchain,
        limits: Limits,
        guests: GuestSource,
        scope: CancelScope,
        compilers: Compilers,
    ) -> None:
        self._source = source
        self._toolchain = toolchain
        self._language = toolchain.language
        self._limits = limits
        self._guests = guests
        self._scope = scope
        self._compilers = compilers
        self._box: TrialBox | None = None
        self._other_box: TrialBox | None = None
        self._compile_error: CaseResult | None = None
        self._has_run = False

    async def judge(self, cases: Sequence[Case], *, stop_at_failure: bool) -> Report:
        if len(self._source) > MAX_CODE_SIZE:
            why = f"Its source is larger than {format_size(MAX_CODE_SIZE)}."
            self._compile_error = CaseResult("compile_error", why)
        results = []
        try:
            for case in cases:
                result = self._compile_error or await self._judge_case(case)
                results.append(result)
                if stop_at_failure and result.verdict != "accepted":
                    break
        except MissingProgram as missing:
            raise MissingTools(f"The sandbox has no program {missing}", self._toolchain) from None
        finally:
            await self._close_boxes()
        accepted = sum(result.verdict == "accepted" for result in results)
        return Report(tuple(results), accepted / len(cases))

    async def _judge_case(self, case: Case) -> CaseResult:
        for _ in range(_TRIES - 1):
            try:
                return await self._try_case(case)
            except (NoResult, ExecutorError) as failure:
                logger.debug("a case is tried again, since %s", failure)
                await self._close_boxes()
        try:
            return await self._try_case(case)
        except NoResult as failure:
            raise ExecutorError(
                f"A case got no verdict in {_TRIES} tries, since {failure}"
            ) from None

    async def _try_case(self, case: Case) -> CaseResult:
        box = self._box or await self._open_box()
        if self._compile_error:
            return self._compile_error
        if case.check is not None:
            result = await self._run_check(box, case)
        elif case.call is not None:
            result = await self._run_call(box, case)
        else:
            result = await self._run_program(box, case)

        syntax_check = self._toolchain.syntax_check
        if syntax_check and result.verdict == "runtime_error" and not self._has_run:
            self._compile_error = await self._build(box, syntax_check)
        self._has_run = True
        return self._compile_error or result

    # The three kinds of case.

    async def _run_program(self, box: TrialBox, case: Case) -> CaseResult:
        stdin = await compute(lambda: answers.as_bytes(case.stdin))
        command = self._toolchain.command(self._limits.memory)
        trial = self._limits.for_case(command, as_script=self._toolchain is PYTHON)
        ran = await box.run(dataclasses.replace(trial, stdin=stdin), self._scope)
        ruling = verdicts.failure_of(trial, ran)
        ruling = ruling or await answers.ruling_on_output(case, ran.stdout, self._scope)
        return verdicts.case_result(ruling, ran, self._limits, stdout=ran.stdout)

    async def _run_call(self, box: TrialBox, case: Case) -> CaseResult:
        request = await compute(lambda: request_line((tuple(case.args), dict(case.kwargs))))
        trial = self._limits.for_case(self._calls_command(case), as_script=True)
        ran = await box.run(dataclasses.replace(trial, stdin=request), self._scope)
        failure = verdicts.failure_of(trial, ran)
        if failure:
            return verdicts.case_result(failure, ran, self._limits)

        line, newline, _ = ran.stdout.partition(b"\n")
        limit = self._limits.policy.max_transfer
        reply = await compute(lambda: read_reply(line, limit)) if newline else None
        failure = verdicts.failure_of_reply(reply)
        if failure:
            return verdicts.case_result(failure, ran, self._limits)
        assert reply
        ruling = await answers.ruling_on_value(case, reply.value, self._scope)
        return verdicts.case_result(ruling, ran, self._limits, value=reply.value)

    async def _run_check(self, box: TrialBox, case: Case) -> CaseResult:
        assert case.check is not None
        limits = self._limits
        code = case.check.removeprefix("\N{BYTE ORDER MARK}")
        request = request_line((code, case.call, limits.policy.max_transfer))
        check = dataclasses.replace(limits.for_check(["python3", SCRIPT, "check"]), stdin=request)
        trial = limits.for_case(self._calls_command(case), as_script=True)
        trial = dataclasses.replace(trial, timeout=check.timeout)
        self._other_box = self._other_box or TrialBox(self._guests, limits.policy)
        ran, checked = await box.converse(trial, self._other_box, check, self._scope)
        ruling = verdicts.ruling_of_check(check, checked)
        return verdicts.case_result(verdicts.failure_of(trial, ran) or ruling, ran, limits)

    def _calls_command(self, case: Case) -> list[str]:
        assert case.call
        return ["python3", SCRIPT, "calls", self._language.file, case.call]

    # Its guests.

    async def _open_box(self) -> TrialBox:
        box = self._new_box(self._source)
        self._box = box
        command = self._language.compile
        if command:
            compile_error = await self._build(box, command)
            if compile_error and self._compilers.is_in_doubt(self._toolchain):
                await self._close_boxes()
                await self._compilers.prove(
                    self._toolchain, self._limits, self._new_box, self._scope
                )
            self._compile_error = compile_error
        return box

    def _new_box(self, source: bytes) -> TrialBox:
        return TrialBox(self._guests, self._limits.policy, self._language.file, source)

    async def _build(self, box: TrialBox, command: Sequence[str]) -> CaseResult | None:
        """Return None if it succeeds."""
        trial = self._limits.for_build(command, as_script=self._toolchain is PYTHON)
        ran = await box.run(trial, self._scope)
        failure = verdicts.failure_of(trial, ran, "The compiler")
        if failure is None:
            return None
        message = failure.message if ran.passed_limit else "It does not compile."
        result = verdicts.case_result(
            Ruling("compile_error", message), ran, self._limits, ran.stdout
        )
        return dataclasses.replace(result, exit_code=None)

    async def _close_boxes(self) -> None:
        """Both go, even if the caller is interrupted while it waits for one."""
        closings = [box.start_closing() for box in (self._box, self._other_box) if box]
        self._box = None
        self._other_box = None
        for closing in filter(None, closings):
            await wait_for(closing)
