"""The longest time for which an async call keeps the caller's event loop from running."""

import asyncio
import tempfile
import time

from benchmarks.measure import interleave, report
from codeact import CodeAct, Policy, Sandbox

POLICY = Policy(memory="2g")
ANSWER = "```python\nfinal_answer(len(rows))\n```"


def longest_stall(work):
    async def watch() -> float:
        task, longest = asyncio.ensure_future(work()), 0.0
        while not task.done():
            started = time.perf_counter()
            await asyncio.sleep(0.001)
            longest = max(longest, time.perf_counter() - started)
        task.result()
        return longest

    return lambda: asyncio.run(watch())


def main() -> None:
    rows = [{"id": number, "name": "a"} for number in range(500_000)]
    with Sandbox("container", policy=POLICY) as box, tempfile.TemporaryDirectory() as folder:

        def agent(signature, reply, **options):
            return CodeAct(signature, None, 1, lm=lambda _: reply, executor="container", **options)

        async def value():
            return await (await box.arun("rows")).avalue()

        def in_prose():
            return agent("-> answer", "Hello.").conversation().acall()

        untyped = agent("rows -> answer", ANSWER, policy=POLICY, record=folder)
        typed = agent("rows: list[dict] -> answer", ANSWER, policy=POLICY)
        work = {
            "a thread that computes": lambda: asyncio.to_thread(
                lambda: sum(n for n in range(10**7))
            ),
            "arun, 500,000 dicts": lambda: box.arun("pass", {"rows": rows}),
            "avalue of those": value,
            "acall with those and a record": lambda: untyped.acall(rows=rows),
            "acall with those as list[dict]": lambda: typed.acall(rows=rows),
            "acall that ends before its guest starts": in_prose,
        }
        stalls = {name: longest_stall(one) for name, one in work.items()}
        report("Longest stall of the event loop", interleave(stalls, rounds=2))
