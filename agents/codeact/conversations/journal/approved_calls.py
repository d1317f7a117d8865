"""Carries out what a person has decided about a paused turn's calls.

This comes before the turn is run again, so that an approved call is made whatever the turn does.
"""

import contextlib
import time
from collections.abc import Sequence
from typing import Any

from codeact.conversations import values
from codeact.conversations.journal.approvals import shown_arguments
from codeact.conversations.journal.entry import Entry
from codeact.conversations.journal.journal import Journal
from codeact.conversations.store.claim import in_store_thread
from codeact.records.format import Unavailable
from codeact.runtime.runner import Run
from codeact_harness.audit import audited_arguments
from codeact_harness.common import Cancelled
from codeact_harness.errors import ConfigError
from codeact_harness.tools import Call, Question, Shown, bind_as_shown


class ApprovedCalls:
    def __init__(self, run: Run, journal: Journal) -> None:
        self._run = run
        self._journal = journal
        self._get = journal.get
        self._core = run.sandbox.core if run.sandbox else None

    def check_can_be_made(self, entries: Sequence[Entry]) -> None:
        """It waits for the database."""
        for entry in entries:
            if entry.is_due:
                self._check_can_be_made(entry)

    async def report(self, entries: Sequence[Entry]) -> None:
        """Emit and audit the status of each one's approval."""
        for entry in entries:
            await self._report(entry)

    async def make_all(self, entries: Sequence[Entry]) -> None:
        """One after another, in the order in which the model made them."""
        for entry in entries:
            if self._run.scope.cancelled:
                raise Cancelled
            if entry.is_due:
                await self._make(entry)

    def _check_can_be_made(self, entry: Entry) -> None:
        tool = self._run.toolbox.tools.get(entry.name)
        if tool is None:
            raise ConfigError(
                f"The call to approve is one of {entry.name}, which this agent lacks. Give it "
                "that tool, or refuse the call."
            )
        if self._arguments(entry) is None:
            raise ConfigError(
                f"The arguments of {entry.name} cannot be read here. If one is an array, a "
                "frame or an image, install codeact-harness's data extra."
            )
        call = self._as_call(entry)
        assert call.approved
        try:
            bind_as_shown(tool, call.args, call.kwargs, call.approved)
        except (PermissionError, TypeError, ValueError) as error:
            raise ConfigError(
                f"{entry.name} has changed, and cannot be called as it was shown ({error}). "
                "Resolve it with the tool as it was, or refuse the call."
            ) from None

    async def _report(self, entry: Entry) -> None:
        asked = entry.asked
        assert asked
        arguments = await in_store_thread(lambda: shown_arguments(asked, self._get))
        question = Question(
            entry.name, arguments, asked.timeout, asked.status, asked.reason, asked.id
        )
        await self._run.log.report_question(question)
        details = {"id": asked.id, "status": asked.status, "reason": asked.reason}
        await self._audit("approval", entry, arguments, details)
        if entry.failure and entry.was_refused:
            as_given = await in_store_thread(lambda: self._arguments(entry))
            args, kwargs = as_given or ((), {})
            with contextlib.suppress(PermissionError):
                async with self._run.log.watch_tool(Call(entry.name, args, kwargs)):
                    raise entry.failure.rebuild()

    async def _make(self, entry: Entry) -> None:
        call = await in_store_thread(lambda: self._as_call(entry))
        self._journal.continue_entry(entry, call)
        started = time.monotonic()
        # In a step, it would have had no longer.
        timeout = self._core.policy.timeout if self._core else None
        _, failure = await self._run.call_tool(call, timeout)
        details = {"error": failure and failure.type, "duration": time.monotonic() - started}
        await self._audit("tool_call", entry, (call.args, call.kwargs), details)

    async def _audit(
        self, kind: Any, entry: Entry, arguments: object, details: dict[str, Any]
    ) -> None:
        if self._core and self._core.audit.wanted:
            shown = audited_arguments(arguments)
            await self._core.audit.record(kind, tool=entry.name, arguments=shown, **details)

    def _as_call(self, entry: Entry) -> Call:
        arguments = self._arguments(entry)
        assert entry.asked and arguments
        shown = shown_arguments(entry.asked, self._get)
        stored = {name: one for name, one in shown.items() if not isinstance(one, Unavailable)}
        return Call(entry.name, *arguments, approved=Shown(entry.asked.fingerprints, stored))

    def _arguments(self, entry: Entry) -> tuple[tuple[Any, ...], dict[str, Any]] | None:
        arguments = values.unpack(entry.arguments, self._get) if entry.arguments else None
        return arguments if isinstance(arguments, tuple) else None
