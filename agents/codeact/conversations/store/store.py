"""The user's handle on a database of conversations."""

from __future__ import annotations

import contextlib
from typing import TYPE_CHECKING, Self

from codeact_harness.common import parse_duration
from codeact_harness.errors import ConfigError

if TYPE_CHECKING:
    from codeact.conversations.store.rows import Rows

_MAX_ID = 200


class Store:
    """Keeps conversations in a database, so that any worker can serve any call.

        store = Store("sqlite:///chats.db")
        with agent.conversation(id="user-7", store=store) as chat:
            chat(question="Which region sold most?")

    It needs the extra `store`, and makes its own tables, whose names begin with `codeact_`. Make
    one for the whole program: threads, tasks and forked workers may share it.

    Args:
        url: "sqlite:///chats.db" for the workers of one machine, or
            "postgresql://user:password@host/database" for those of many.
        wait: How long a call waits for another call of its conversation, before `ConflictError`.
        claim_timeout: How long a worker may be silent before another takes over its conversation.
            A worker that lives renews its claim by itself, however long its call takes.

    Raises:
        ConfigError: An argument is wrong, or the extra is not installed.
        StoreError: The database cannot be reached, or a later release has made it.
    """

    def __init__(
        self, url: str, *, wait: float | str = "5s", claim_timeout: float | str = "30s"
    ) -> None:
        self._wait = _seconds("wait", wait)
        self._claim_timeout = _seconds("claim_timeout", claim_timeout)
        try:
            from codeact.conversations.store.database import connect

            self._database = connect(url, self._claim_timeout)
        except ImportError as error:
            raise ConfigError(
                f"A Store needs {error.name or 'psycopg'}. Install codeact-harness's store extra."
            ) from None

    def ids(self) -> list[str]:
        """Return the ids of all its conversations, in alphabetical order."""
        from codeact.conversations.store.rows import all_ids

        return all_ids(self._database)

    def delete(self, id: str) -> None:
        """Delete all of one conversation, if there is one. A call that is under way is stopped.

        Args:
            id: The conversation's id.
        """
        rows_of(self, id).delete()

    def close(self) -> None:
        """Close its idle connections. `with` calls this."""
        self._database.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __repr__(self) -> str:
        return f"Store({self._database.name!r})"


def rows_of(store: Store, id: str) -> Rows:
    if not isinstance(store, Store):
        raise ConfigError('store must be a Store, such as Store("sqlite:///chats.db").')
    check_id(id)
    from codeact.conversations.store.rows import Rows

    return Rows(store._database, id, store._claim_timeout)  # noqa: SLF001


def check_id(id: object) -> None:
    if not (isinstance(id, str) and id.isprintable() and 0 < len(id) <= _MAX_ID):
        raise ConfigError(
            f"A conversation's id is a str of one line and up to {_MAX_ID} characters, such as "
            f'"user-7", and not {id!r:.60}.'
        )


def wait_of(store: Store) -> float:
    return store._wait  # noqa: SLF001


def _seconds(name: str, value: float | str) -> float:
    with contextlib.suppress(ValueError):
        if parse_duration(value) > 0:
            return parse_duration(value)
    raise ConfigError(
        f'{name} must be a duration of more than 0, such as "30s", not {value!r:.60}.'
    )
