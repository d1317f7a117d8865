"""What the host goes on to do with a guest's values, results and files."""

import json
import os
import tempfile
import types
from datetime import date, datetime, timedelta
from decimal import Decimal
from pathlib import Path
from typing import Any, Literal
from uuid import UUID

import numpy as np
import pandas as pd

from codeact import Policy
from codeact.events import Observation
from codeact.prediction import HistoryEntry
from codeact.prompting import images, prompts
from codeact.prompting.observations import Observer
from codeact.records.format import from_fields, to_line
from codeact.signatures.validation import Field, Fields
from codeact_harness.audit import Audit
from codeact_harness.common import printable, validate_changed
from codeact_harness.identity import Identity
from codeact_harness.notes import Notes
from codeact_harness.policy.grants import survey
from codeact_harness.results import Answer, StepResult
from codeact_harness.sandbox.files.undo import UndoLog
from codeact_harness.sandbox.files.write_back import WriteBack
from codeact_proto import codec
from codeact_proto.preview import preview
from codeact_proto.v1 import executor_pb2 as wire
from tests.support.values import Access, Book, Colour, Crate

LIMIT = 1 << 16
HINTS = [
    *(Any, bool, int, float, complex, str, bytes, Decimal, date, datetime, timedelta, UUID, Path),
    *(list[int], set[Any], tuple[float, ...], dict[str, Any], dict[Any, int], int | str | None),
    *(Literal["a", 1], Colour, Access, Crate, Book, list[Book], np.ndarray, pd.DataFrame),
]
SIGNATURES = [Fields((), (Field("a", hint),)) for hint in HINTS]
SIGNATURES.append(Fields((), (Field("a"), Field("b"))))


def show_and_record(result):
    """It must raise nothing, and the record must open again."""
    text = Observer().whole(result)
    printable(text).encode()
    result._repr_html_().encode()
    images.shown(result)
    line = to_line(Observation(entry=HistoryEntry(1, "", "", text, result)))
    assert from_fields(json.loads(line), {}).entry.result.status == result.status


def answers(data):
    """A tool's arguments go through the same validator."""
    value = codec.decode(data, LIMIT, validate_changed)
    try:
        for fields in SIGNATURES:
            try:
                fields.check_outputs((value,), {})
            except ValueError as problem:
                assert len(str(problem)) < 10_000
        preview(value, 200)
        prompts.as_text(value)
        show_and_record(StepResult(step=1, status="ok", state="kept", answer=Answer((value,), {})))
    except codec.CodecError as error:
        raise AssertionError("only decoding may refuse a value") from error


def write_back(data):
    """The input is the guest's listings, one for each step. Only the grant may change."""
    listings = codec.decode(data, LIMIT)
    with tempfile.TemporaryDirectory() as top:
        granted, outside = Path(top, "granted"), Path(top, "outside")
        granted.mkdir()
        outside.mkdir()
        (outside / "file").write_text("canary")
        (granted / "link").symlink_to(outside)
        (granted / "file").symlink_to(outside / "file")
        policy = Policy(write_paths={"/out": granted})

        async def ask(query, messages):
            query.done = wire.Done()
            if messages[0].HasField("list_files"):
                query.data = codec.encode(listing, 2 * LIMIT)
            elif files := messages[0].get_files.files:
                query.data = codec.encode([b"x"] * len(files), 2 * LIMIT)
            elif messages[0].get_file.limit:
                await query.handle("chunk", wire.GuestMessage(chunk=wire.Chunk(data=b"x")))

        session = types.SimpleNamespace(
            policy=policy,
            guest=types.SimpleNamespace(grants=survey(policy)),
            ask=ask,
            end=lambda _: None,
            ended="left",
        )
        audit = Audit(lambda event: event.to_json(), policy, Identity.new())
        undo = UndoLog(audit.sandbox)
        saver = WriteBack(session, audit, Notes(), undo, is_fork=False)
        for listing in listings[:4] if type(listings) is list else ():  # noqa: B007
            saver.save_changes(after_stop=True)
        undo.undo()
        undo.close()
        assert sorted(os.listdir(granted)) == ["file", "link"]
        assert sorted(os.listdir(top)) == ["granted", "outside"]
        assert [(path.name, path.read_text()) for path in outside.iterdir()] == [("file", "canary")]
        assert (granted / "link").is_symlink() and (granted / "file").is_symlink()
