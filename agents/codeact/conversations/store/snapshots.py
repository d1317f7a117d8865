"""A snapshot as a store has it. Its blocks are on the shelf "state"."""

import contextlib
from collections.abc import Iterable, Iterator

import pydantic

from codeact.conversations.store.shelves import ShelfWriter
from codeact.conversations.values import Digest, Get
from codeact_harness.errors import TransferError
from codeact_harness.sandbox import About, Block, SnapshotData, Spool


class StoredSnapshot(pydantic.BaseModel):
    about: About
    blocks: list[Digest]


def put_snapshot(snapshot: SnapshotData, put: ShelfWriter) -> StoredSnapshot:
    """It holds one block in memory at a time, and does not read those that the store has."""
    digests = []
    with _cache_errors():
        for block in snapshot.spool.blocks:
            digest = block.digest.hex() if block.digest else None
            digests.append(digest if digest in put.known else put(block.read()))
    return StoredSnapshot.model_validate({"about": snapshot.about, "blocks": digests})


def get_snapshot(stored: StoredSnapshot, get: Get, similar: SnapshotData | None) -> SnapshotData:
    """It fetches only the blocks that `similar` lacks."""
    at_hand: Iterable[Block] = similar.spool.blocks if similar else ()
    spool = Spool(at_hand)
    with _cache_errors():
        for digest in stored.blocks:
            if not spool.reuse(bytes.fromhex(digest)):
                spool.write(get(digest))
        spool.finish()
    return SnapshotData(stored.about, spool)


@contextlib.contextmanager
def _cache_errors() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise TransferError(
            f"A snapshot cannot be kept in codeact's cache: {error.strerror}. Make room there, or "
            "set CODEACT_CACHE."
        ) from None
