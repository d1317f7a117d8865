"""Workers that share a store, and a look into its tables."""

import contextlib
import os
import pickle
import subprocess
import sys
import textwrap

import pytest
import sqlalchemy

from codeact import ApprovalPending, CodeAct, Store
from codeact.conversations.store import schema
from codeact.testing import ScriptedLM
from tests.support.model_server import python

WORKER = """
import os, pickle, signal, sys
import pydantic
from codeact import *
from tests.support.stores import Worker
url, executor = pickle.loads(bytes.fromhex(sys.argv[1]))
def worker(*script, **options):
    return Worker(url, executor, *script, claim_timeout=1, **options)
def die():
    os.kill(os.getpid(), signal.SIGKILL)
"""


class Worker:
    """It shares nothing with another but the database. In its script, ">" begins code."""

    def __init__(
        self,
        url,
        executor,
        *script,
        signature="question -> answer",
        id="user-7",
        wait=5,
        claim_timeout=30,
        resume=None,
        **options,
    ):
        self.lm = ScriptedLM([python(one[1:]) if one[0] == ">" else one for one in script])
        self.store = Store(url, wait=wait, claim_timeout=claim_timeout)
        agent = CodeAct(signature, executor=executor, **{"lm": self.lm, **options})
        self.chat = agent.conversation(id=id, store=self.store, resume=resume)

    @property
    def last_told(self):
        return self.lm.calls[-1][-1]["content"]

    def close(self):
        with self.store:
            self.chat.close()


def start_process(url, executor, code, **options):
    """`code` has `worker(...)`, whose claims expire in a second, and `die()`."""
    given = pickle.dumps((url, executor)).hex()
    command = [sys.executable, "-c", WORKER + textwrap.dedent(code), given]
    environment = {**os.environ, "PYTHONPATH": os.pathsep.join(sys.path)}
    return subprocess.Popen(command, env=environment, text=True, **options)


def waiting(call, *arguments, **inputs):
    with pytest.raises(ApprovalPending) as caught:
        call(*arguments, **inputs)
    return caught.value.approvals


def approve(approvals):
    return {approval.id: True for approval in approvals}


@contextlib.contextmanager
def connected(url):
    engine = sqlalchemy.create_engine(url.replace("postgresql:", "postgresql+psycopg:"))
    with engine.begin() as connection:
        yield connection
    engine.dispose()


def row_counts(url):
    tables = (schema.conversations, *schema.OF_A_CONVERSATION)
    count = sqlalchemy.select(sqlalchemy.func.count())
    with connected(url) as connection:
        return {table.name: connection.scalar(count.select_from(table)) for table in tables}


def block_sizes(url):
    blocks = schema.blocks.c
    size = sqlalchemy.func.length(blocks.data)
    with connected(url) as connection:
        rows = connection.execute(
            sqlalchemy.select(blocks.conversation, blocks.shelf, blocks.digest, size)
        )
        return {tuple(key): size for *key, size in rows}
