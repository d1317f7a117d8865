"""A store's tables. Users keep these, so a change needs a new version and a migration.

The JSON in `heads` is a `head.Head`, that in `calls` a `past_calls.CallRecord`, and that in
`journal` a `journal.entry.Entry`. The version covers those too.
"""

from sqlalchemy import Column, Double, Integer, LargeBinary, MetaData, String, Table, Text

VERSION = 1

tables = MetaData()

version = Table("codeact_version", tables, Column("version", Integer, nullable=False))

conversations = Table(
    "codeact_conversations",
    tables,
    Column("id", Text, primary_key=True),
    # It is random, and changes with the head. It is null until something has been stored.
    Column("revision", String(32)),
    # The token of the worker that may write, and when its right ends, by the database's clock.
    Column("claim", String(32)),
    Column("claimed_until", Double, nullable=False),
)

# Apart from the claim, since SQLite writes a whole row again when one column changes.
heads = Table(
    "codeact_heads",
    tables,
    Column("conversation", Text, primary_key=True),
    Column("json", Text, nullable=False),
)

blocks = Table(
    "codeact_blocks",
    tables,
    Column("conversation", Text, primary_key=True),
    Column("shelf", String(16), primary_key=True),
    Column("digest", String(64), primary_key=True),
    Column("data", LargeBinary, nullable=False),
)

calls = Table(
    "codeact_calls",
    tables,
    Column("conversation", Text, primary_key=True),
    Column("number", Integer, primary_key=True, autoincrement=False),
    Column("json", Text, nullable=False),
)

journal = Table(
    "codeact_journal",
    tables,
    Column("conversation", Text, primary_key=True),
    Column("number", Integer, primary_key=True, autoincrement=False),
    Column("json", Text, nullable=False),
)

OF_A_CONVERSATION = (heads, blocks, calls, journal)
