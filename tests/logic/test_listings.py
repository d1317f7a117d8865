"""The host keeps a listing up to date from a guest's changes, and trusts none of them."""

import types

import pytest

from codeact import Policy
from codeact_harness.errors import TransferError
from codeact_harness.sandbox.files import transfers
from codeact_harness.session.exchanges import ProgressDeadline
from codeact_proto import MAX_LISTING_SIZE, codec
from codeact_proto.listing import LAYOUT, Entry
from codeact_proto.v1 import executor_pb2 as wire

FILE = Entry(0o100644, 1)
PACKED = LAYOUT.pack(*FILE)


def updated(last, changes):
    async def ask(query, messages):
        query.done, query.data = wire.Done(), codec.encode(changes, 2**40)

    session = types.SimpleNamespace(policy=Policy(), ask=ask, end=lambda why: None, ended="lied")
    return transfers.list_files(session, wire.ListFiles(), ProgressDeadline(), last)


def test_changes_are_applied_to_a_copy():
    last = {"/a": Entry(), "/b": FILE, "/c": FILE}
    assert updated(last, {"/a": PACKED, "/b": None}) == {"/a": FILE, "/c": FILE}
    assert len(last) == 3


@pytest.mark.parametrize("changes", [{"/unknown": None}, {"/a": b"short"}, {1: PACKED}, ["/a"]])
def test_malformed_changes_are_refused(changes):
    with pytest.raises(TransferError):
        updated({"/a": FILE}, changes)


def test_changes_cannot_pile_up_past_the_limit():
    name = "x" * (MAX_LISTING_SIZE * 2 // 5)
    listing = updated(updated({}, {f"/1{name}": PACKED}), {f"/2{name}": PACKED})
    with pytest.raises(TransferError):
        updated(listing, {f"/3{name}": PACKED})
