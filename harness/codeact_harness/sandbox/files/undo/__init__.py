"""Keeps what write-back replaces or deletes, and puts it back."""

from codeact_harness.sandbox.files.undo.log import UndoLog
from codeact_harness.sandbox.files.undo.records import Version
from codeact_harness.sandbox.files.undo.store import Summary, summaries, summary_of, undo_ended

__all__ = ["Summary", "UndoLog", "Version", "summaries", "summary_of", "undo_ended"]
