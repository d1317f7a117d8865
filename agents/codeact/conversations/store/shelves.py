"""A conversation's blocks in a store. They are on three shelves, by how long they are needed."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from codeact.conversations.values import digest_of

if TYPE_CHECKING:
    from codeact.conversations.store.claim import Claim
    from codeact.conversations.store.rows import Reader, Rows, Shelf


@dataclass(frozen=True)
class ShelfWriter:
    """Each block has a transaction of its own, so that none is long. It is a `values.Put`."""

    claim: Claim
    shelf: Shelf
    known: set[str] = field(default_factory=set)
    """Digests that are on the shelf for sure."""

    def __call__(self, data: bytes) -> str:
        digest = digest_of(data)
        if digest in self.known:
            return digest
        with self.claim.writing() as writer:
            if not writer.has_block(self.shelf, digest):
                writer.put_block(self.shelf, digest, data)
        self.known.add(digest)
        return digest


@dataclass(frozen=True)
class ShelfReader:
    """It is a `values.Get`. Given a `Reader`, it reads within that one's transaction."""

    source: Rows | Reader
    shelf: Shelf

    def __call__(self, digest: str) -> bytes:
        with self.source.reading() as reader:
            return reader.block(self.shelf, digest)
