"""What a store adds to a conversation's calls. The model's words are scripted, and take no time."""

import contextlib
import tempfile
import time
from collections.abc import Callable, Iterator

import sqlalchemy

from benchmarks.measure import interleave, report, timed
from benchmarks.snapshots import MAKE, MEGABYTES
from codeact import CodeAct, Conversation, Policy, Store
from tests.support.postgres import Postgres

CALLS = 20
TOOL_CALLS = 200
# A person's pause before a follow-up, in which a conversation with no store saves its state.
PAUSE = 1.5


def model(messages: list[dict]) -> str:
    return "```python\nexec(question)\nfinal_answer(len(question))\n```"


def add(a: int, b: int) -> int:
    return a + b


class Written:
    """Counts the bytes of all values that statements send to a database."""

    def __init__(self) -> None:
        self.size = 0
        sqlalchemy.event.listen(sqlalchemy.Engine, "before_execute", self._count)

    def _count(self, connection, statement, rows, row, options) -> None:
        for values in rows or [row]:
            self.size += sum(len(one) for one in values.values() if isinstance(one, str | bytes))

    def by(self, work: Callable[[], object]) -> Callable[[], float]:
        def measure() -> float:
            before = self.size
            work()
            return self.size - before

        return measure


@contextlib.contextmanager
def conversations(stores: dict[str, Store | None]) -> Iterator[dict[str, Conversation]]:
    policy = Policy(memory="1g", disk="512m", timeout=120)
    agent = CodeAct(tools=[add], lm=model, executor="container", policy=policy)
    with contextlib.ExitStack() as stack:
        yield {
            name: stack.enter_context(agent.conversation(store=store))
            for name, store in stores.items()
        }


def asking(chat: Conversation, code: str = "pass") -> Callable[[], object]:
    return lambda: chat(question=code)


def after_a_pause(work: Callable[[], object], pause: float) -> Callable[[], float]:
    def measure() -> float:
        time.sleep(pause)
        return timed(work)()

    return measure


def measure_a_frame(stores: dict[str, Store | None], written: Written) -> None:
    with conversations(stores) as chats:
        for chat in chats.values():
            chat(question=f"megabytes = {MEGABYTES}\n{MAKE}")
        for stage in ("first", "after ten times the calls"):
            times = {name: after_a_pause(asking(chat), PAUSE) for name, chat in chats.items()}
            report(f"A follow-up with a frame of 100 MB held, {stage}", interleave(times, rounds=7))
            sizes = {name: written.by(asking(chats[name])) for name in chats if stores[name]}
            report("What it stores", interleave(sizes, rounds=3), "KiB")
            for chat in chats.values():
                for _ in range(90 if stage == "first" else 0):
                    chat(question="pass")


def measure_a_small_state(stores: dict[str, Store | None]) -> None:
    with conversations(stores) as chats:
        made = 0
        for calls in (CALLS, 10 * CALLS):
            for chat in chats.values():
                for _ in range(calls - made):
                    chat(question="pass")
            made = calls + 11
            times = {name: after_a_pause(asking(chat), 0.2) for name, chat in chats.items()}
            report(
                f"A follow-up with a small state, after {calls} calls", interleave(times, rounds=10)
            )

        code = f"for n in range({TOOL_CALLS}): add(n, 1)"
        times = {name: each_call(chat, code) for name, chat in chats.items()}
        report("A tool call, with its journal", interleave(times, rounds=5))


def each_call(chat: Conversation, code: str) -> Callable[[], float]:
    return lambda: chat(question=code).history[0].result.duration / TOOL_CALLS


def main() -> None:
    with tempfile.TemporaryDirectory() as folder, Postgres(durable=True) as postgres:
        stores = {
            "no store": None,
            "SQLite": Store(f"sqlite:///{folder}/chats.db"),
            "PostgreSQL": Store(postgres.new_database()),
        }
        written = Written()
        measure_a_frame(stores, written)
        measure_a_small_state(stores)
