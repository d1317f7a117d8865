"""A store's connections and transactions, and all that differs between the two databases."""

import contextlib
import os
import sqlite3
import threading
import time
import weakref
from collections.abc import Iterator
from typing import Any

import sqlalchemy
from sqlalchemy import URL, Connection, Engine
from sqlalchemy.exc import ArgumentError, DBAPIError, SQLAlchemyError

from codeact.conversations.store import schema
from codeact.errors import StoreError
from codeact_harness.common import logger, never_finalize, printable
from codeact_harness.errors import ConfigError

_EXAMPLES = '"sqlite:///chats.db" or "postgresql://user:password@host/database"'
# In seconds, for a connection or for another worker's transaction.
_CONNECT_TIMEOUT = 10
_BUSY_TIMEOUT = 30
_ERASE_TRIES = 10
# Any number would do. Workers that start together take this lock to make the tables.
_SCHEMA_LOCK = 0x636F6465616374


class Database:
    """Threads may share it. Its methods wait for the database, and raise StoreError if it fails."""

    now: sqlalchemy.ColumnElement[float]
    """In seconds since 1970. All workers go by this one clock."""

    def __init__(self, url: URL, engine: Engine) -> None:
        self.name = url.set(query={}).render_as_string(hide_password=True)
        self._engine = engine
        weakref.finalize(self, _close_if_ours, engine, os.getpid())
        _open.add(self)

    @contextlib.contextmanager
    def reading(self) -> Iterator[Connection]:
        """A transaction that sees the database as it was at one moment."""
        with self._explained(), self._engine.connect() as connection:
            self._begin_reading(connection)
            yield connection

    @contextlib.contextmanager
    def writing(self) -> Iterator[Connection]:
        with self._explained(), self._engine.connect() as connection:
            self._begin_writing(connection)
            yield connection
            connection.commit()

    def erase_deleted(self) -> None:
        """Leave no copy of deleted rows, as far as a client can see to that."""

    def close(self) -> None:
        self._engine.dispose()

    def after_fork(self) -> None:
        """The parent goes on using its connections, so the child must not even close them."""
        never_finalize(self._engine.pool)
        self._engine.dispose(close=False)

    def set_up(self) -> None:
        with self.writing() as connection:
            self._lock_schema(connection)
            if not sqlalchemy.inspect(connection).has_table(schema.version.name):
                schema.tables.create_all(connection)
                connection.execute(schema.version.insert().values(version=schema.VERSION))
            found = connection.scalar(sqlalchemy.select(schema.version.c.version))
        if found != schema.VERSION:
            raise StoreError(
                f"The store {self.name} has version {found}, and this codeact knows version "
                f"{schema.VERSION}. Upgrade codeact."
            )

    def _begin_reading(self, connection: Connection) -> None:
        raise NotImplementedError

    def _begin_writing(self, connection: Connection) -> None:
        pass

    def _lock_schema(self, connection: Connection) -> None:
        pass

    @contextlib.contextmanager
    def _explained(self) -> Iterator[None]:
        """SQLAlchemy's own message would repeat the statement, with the user's data."""
        try:
            yield
        except (SQLAlchemyError, sqlite3.Error) as error:
            cause = error.orig if isinstance(error, DBAPIError) else error
            first_line = str(cause).partition("\n")[0].rstrip(".")
            raise StoreError(
                f"The store {self.name} failed: {printable(first_line[:300])}. Check the address, "
                "and that the database is up and has room."
            ) from None


class _PostgreSQL(Database):
    now = sqlalchemy.literal_column(
        "CAST(EXTRACT(EPOCH FROM clock_timestamp()) AS double precision)", sqlalchemy.Double
    )

    def __init__(self, url: URL, claim_timeout: float) -> None:
        defaults = {"connect_timeout": str(_CONNECT_TIMEOUT), "tcp_user_timeout": "60000"}
        engine = sqlalchemy.create_engine(
            url.set(drivername="postgresql+psycopg", query={**defaults, **url.query}),
            pool_pre_ping=True,
            # A pooler such as PgBouncer may give each transaction another session.
            connect_args={"prepare_threshold": None},
        )
        super().__init__(url, engine)
        self._idle_milliseconds = round(claim_timeout * 1000)

    def _begin_reading(self, connection: Connection) -> None:
        connection.execution_options(isolation_level="REPEATABLE READ")

    def _begin_writing(self, connection: Connection) -> None:
        """A worker that freezes in a transaction must not keep its row locked for good."""
        connection.exec_driver_sql(
            f"SET LOCAL idle_in_transaction_session_timeout = {self._idle_milliseconds}"
        )

    def _lock_schema(self, connection: Connection) -> None:
        connection.exec_driver_sql(f"SELECT pg_advisory_xact_lock({_SCHEMA_LOCK})")


class _SQLite(Database):
    now = sqlalchemy.literal_column("((julianday('now') - 2440587.5) * 86400)", sqlalchemy.Double)

    def __init__(self, url: URL) -> None:
        url = URL.create("sqlite", database=_private_file(url))
        # Without an isolation level, the driver leaves it to us to begin each transaction.
        options = {"timeout": _BUSY_TIMEOUT, "isolation_level": None}
        engine = sqlalchemy.create_engine(url, connect_args=options)
        sqlalchemy.event.listen(engine, "connect", _configure_sqlite)
        super().__init__(url, engine)
        self._one_writer = threading.Lock()

    @contextlib.contextmanager
    def writing(self) -> Iterator[Connection]:
        # SQLite's own wait is a series of sleeps, in which a thread can miss every turn.
        with self._one_writer, super().writing() as connection:
            yield connection

    def erase_deleted(self) -> None:
        """Empty the log. That holds up writers until all readers have left, so it waits little."""
        with self._explained(), self._engine.connect() as connection:
            connection.detach()  # Its timeout is not that of the pool's other connections.
            connection.exec_driver_sql("PRAGMA busy_timeout = 100")
            for _ in range(_ERASE_TRIES):
                is_busy = connection.exec_driver_sql("PRAGMA wal_checkpoint(TRUNCATE)").scalar()
                if not is_busy:
                    return
                time.sleep(0.1)
        logger.warning(
            "%s is being read, so its log has deleted data until the next delete, or until all "
            "workers have closed it",
            self.name,
        )

    def after_fork(self) -> None:
        super().after_fork()
        self._one_writer = threading.Lock()

    def _begin_reading(self, connection: Connection) -> None:
        connection.exec_driver_sql("BEGIN")

    def _begin_writing(self, connection: Connection) -> None:
        connection.exec_driver_sql("BEGIN IMMEDIATE")


def connect(address: str, claim_timeout: float) -> Database:
    """Make the tables too, if they are missing."""
    try:
        url = sqlalchemy.make_url(address)
    except (ArgumentError, ValueError):  # Their messages may hold the password.
        raise ConfigError(f"A Store takes a URL, such as {_EXAMPLES}.") from None
    kind = url.get_backend_name().lower()
    if kind == "sqlite":
        database: Database = _SQLite(url)
    elif kind in ("postgresql", "postgres"):
        database = _PostgreSQL(url, claim_timeout)
    else:
        raise ConfigError(f"A Store cannot use {kind!r:.40}. Give it {_EXAMPLES}.")
    database.set_up()
    return database


def _private_file(url: URL) -> str:
    """Make it, since SQLite would let everybody read it. Its side files get the same mode."""
    if url.host or url.query or url.database in (None, "", ":memory:"):
        raise ConfigError(
            'SQLite needs a file, and takes no options: "sqlite:///chats.db", or '
            '"sqlite:////var/lib/app/chats.db" for an absolute path.'
        )
    path = os.path.abspath(os.path.expanduser(str(url.database)))
    try:
        os.makedirs(os.path.dirname(path), exist_ok=True)
        # Never one that exists: closing a file drops the locks of this process's other stores.
        with contextlib.suppress(FileExistsError):
            os.close(os.open(path, os.O_CREAT | os.O_EXCL, 0o600))
    except OSError as error:
        raise StoreError(f"Cannot make {path}: {error.strerror}. Choose another path.") from None
    return path


def _configure_sqlite(connection: Any, _: object) -> None:
    connection.execute("PRAGMA secure_delete = ON")
    # The journal must be on disk before a tool runs.
    connection.execute("PRAGMA synchronous = FULL")
    connection.execute("PRAGMA journal_size_limit = 16777216")
    give_up_at = time.monotonic() + _BUSY_TIMEOUT
    while True:
        try:
            connection.execute("PRAGMA journal_mode = WAL")
            return
        except sqlite3.OperationalError as error:  # This one statement does not wait by itself.
            if error.sqlite_errorcode != sqlite3.SQLITE_BUSY or time.monotonic() > give_up_at:
                raise
            time.sleep(0.01)


def _close_if_ours(engine: Engine, process: int) -> None:
    if os.getpid() == process:
        engine.dispose()


_open: weakref.WeakSet[Database] = weakref.WeakSet()


def _before_fork() -> None:
    """A child that inherits an open SQLite file believes that it holds its parent's locks."""
    for database in list(_open):
        if isinstance(database, _SQLite):
            database.close()


def _after_fork() -> None:
    for database in list(_open):
        database.after_fork()


os.register_at_fork(before=_before_fork, after_in_child=_after_fork)
