"""The statements on one conversation's rows. Each waits for the database.

Only the worker that has the claim can write: every writing transaction begins by renewing that
claim, which also locks the conversation's row.
"""

import contextlib
import hashlib
import secrets
from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Literal

from sqlalchemy import Connection, Table, delete, or_, select, update
from sqlalchemy.dialects import postgresql, sqlite

from codeact.conversations.store import schema
from codeact.conversations.store.database import Database
from codeact.conversations.store.json_rows import damaged
from codeact_harness.errors import ConflictError

Shelf = Literal["state", "history", "journal"]

_conversations = schema.conversations
_blocks = schema.blocks
_DELETED_AT_ONCE = 500


@dataclass(frozen=True)
class Reader:
    """Within one transaction."""

    connection: Connection
    id: str

    def reading(self) -> contextlib.AbstractContextManager["Reader"]:
        """So that it can stand in for `Rows`."""
        return contextlib.nullcontext(self)

    def revision(self) -> str | None:
        query = select(_conversations.c.revision).where(_conversations.c.id == self.id)
        revision: str | None = self.connection.scalar(query)
        return revision

    def head(self) -> str | None:
        query = select(schema.heads.c.json).where(schema.heads.c.conversation == self.id)
        head: str | None = self.connection.scalar(query)
        return head

    def calls(self) -> list[str]:
        return self._in_order(schema.calls)

    def last_call(self) -> str | None:
        calls = schema.calls
        query = select(calls.c.json).where(calls.c.conversation == self.id)
        last: str | None = self.connection.scalar(query.order_by(calls.c.number.desc()).limit(1))
        return last

    def journal(self) -> list[str]:
        return self._in_order(schema.journal)

    def digests(self, shelf: Shelf) -> set[str]:
        on_shelf = (_blocks.c.conversation == self.id, _blocks.c.shelf == shelf)
        return set(self.connection.scalars(select(_blocks.c.digest).where(*on_shelf)))

    def has_block(self, shelf: Shelf, digest: str) -> bool:
        query = select(_blocks.c.digest).filter_by(conversation=self.id, shelf=shelf, digest=digest)
        return self.connection.scalar(query) is not None

    def block(self, shelf: Shelf, digest: str) -> bytes:
        query = select(_blocks.c.data).filter_by(conversation=self.id, shelf=shelf, digest=digest)
        data = self.connection.scalar(query)
        if not isinstance(data, bytes) or hashlib.sha256(data).hexdigest() != digest:
            raise damaged(self.id)
        return data

    def _in_order(self, table: Table) -> list[str]:
        query = select(table.c.json).where(table.c.conversation == self.id)
        return list(self.connection.scalars(query.order_by(table.c.number)))


class Writer(Reader):
    def put_block(self, shelf: Shelf, digest: str, data: bytes) -> None:
        row = {"conversation": self.id, "shelf": shelf, "digest": digest, "data": data}
        self.connection.execute(_insert(self.connection, _blocks).on_conflict_do_nothing(), row)

    def keep_only(self, shelf: Shelf, wanted: Collection[str]) -> None:
        unwanted = list(self.digests(shelf).difference(wanted))
        on_shelf = delete(_blocks).filter_by(conversation=self.id, shelf=shelf)
        for start in range(0, len(unwanted), _DELETED_AT_ONCE):
            some = unwanted[start : start + _DELETED_AT_ONCE]
            self.connection.execute(on_shelf.where(_blocks.c.digest.in_(some)))

    def put_head(self, head: str) -> str:
        """Return the new revision."""
        revision = secrets.token_hex(16)
        ours = update(_conversations).where(_conversations.c.id == self.id)
        self.connection.execute(ours.values(revision=revision))
        self._put(schema.heads, [{"json": head}])
        return revision

    def put_call(self, number: int, record: str) -> None:
        self._put(schema.calls, [{"number": number, "json": record}])

    def put_entries(self, entries: Mapping[int, str]) -> None:
        self._put(schema.journal, ({"number": key, "json": one} for key, one in entries.items()))

    def clear_journal(self) -> None:
        self.connection.execute(delete(schema.journal).filter_by(conversation=self.id))

    def _put(self, table: Table, rows: Iterable[Mapping[str, object]]) -> None:
        whole_rows = [{"conversation": self.id, **row} for row in rows]
        if not whole_rows:
            return
        insert = _insert(self.connection, table)
        or_replace = insert.on_conflict_do_update(
            index_elements=list(table.primary_key), set_={"json": insert.excluded.json}
        )
        self.connection.execute(or_replace, whole_rows)


@dataclass(frozen=True)
class Rows:
    database: Database
    id: str
    claim_timeout: float

    @contextlib.contextmanager
    def reading(self) -> Iterator[Reader]:
        with self.database.reading() as connection:
            yield Reader(connection, self.id)

    @contextlib.contextmanager
    def writing(self, token: str) -> Iterator[Writer]:
        """Raise ConflictError unless `token` has the claim."""
        renewal = update(_conversations).filter_by(id=self.id, claim=token)
        until = self.database.now + self.claim_timeout
        with self.database.writing() as connection:
            if not connection.execute(renewal.values(claimed_until=until)).rowcount:
                raise ConflictError(
                    f"This worker lost its claim on the conversation {self.id!r}, which another "
                    "has taken over or deleted. So this call was stopped, and is not stored. Tools "
                    "that it had begun may have run."
                )
            yield Writer(connection, self.id)

    def try_to_claim(self, token: str) -> bool:
        now = self.database.now
        values = {"claim": token, "claimed_until": now + self.claim_timeout}
        is_free = or_(_conversations.c.claim.is_(None), _conversations.c.claimed_until < now)
        with self.database.writing() as connection:
            insert = _insert(connection, _conversations).values(id=self.id, **values)
            claim = insert.on_conflict_do_update(index_elements=["id"], set_=values, where=is_free)
            return connection.scalar(claim.returning(_conversations.c.id)) is not None

    def is_claimed(self, reader: Reader) -> bool:
        query = select(_conversations.c.id).where(
            _conversations.c.id == self.id,
            _conversations.c.claim.is_not(None),
            _conversations.c.claimed_until >= self.database.now,
        )
        return reader.connection.scalar(query) is not None

    def release(self, token: str) -> None:
        """A conversation of which nothing has been stored is not left behind."""
        with contextlib.suppress(ConflictError), self.writing(token) as writer:
            if writer.revision() is None:
                _delete(writer.connection, self.id)
            else:
                ours = update(_conversations).filter_by(id=self.id)
                writer.connection.execute(ours.values(claim=None))

    def delete(self) -> None:
        with self.database.writing() as connection:
            _delete(connection, self.id)
        self.database.erase_deleted()


def all_ids(database: Database) -> list[str]:
    query = select(_conversations.c.id).where(_conversations.c.revision.is_not(None))
    with database.reading() as connection:
        return sorted(connection.scalars(query))


def _delete(connection: Connection, id: str) -> None:
    # This row first. That waits for a writer, whose new rows are then seen and deleted too.
    if connection.execute(delete(_conversations).filter_by(id=id)).rowcount:
        for table in schema.OF_A_CONVERSATION:
            connection.execute(delete(table).filter_by(conversation=id))


def _insert(connection: Connection, table: Table) -> postgresql.Insert | sqlite.Insert:
    return sqlite.insert(table) if connection.dialect.name == "sqlite" else postgresql.insert(table)
