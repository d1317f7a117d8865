"""A wait holds no thread, and the loop that all sandboxes share never runs the user's code."""

import asyncio
import contextlib
import contextvars
import io
import random
import signal
import threading
from concurrent.futures import Future

import pydantic
import pytest

from codeact import CodeAct, Pool, Predict, ReAct, Sandbox, Tool
from codeact_harness.common import Alarm, CancelScope, Slots, block_on, in_thread
from codeact_proto.v1.executor_pb2 import ToolCall
from tests.support.scripted import payload
from tests.support.waiting import eventually

MANY = 200
ANSWER = "```python\nanswer\n```"


@pytest.fixture
def new_threads():
    before = set(threading.enumerate())
    return lambda: len(set(threading.enumerate()) - before)


async def until(condition):
    assert await asyncio.to_thread(eventually, condition)


def call_tool(guest, name, *arguments, number=1):
    guest.say(tool_call=ToolCall(call=number, name=name, arguments=payload((arguments, {}))))


def test_live_sandboxes_hold_no_threads(scripted, new_threads):
    with contextlib.ExitStack() as stack:
        for _ in range(MANY):
            box = stack.enter_context(Sandbox(scripted, max_idle="5m"))
            assert box.run("ok").status == "ok"
        assert eventually(lambda: new_threads() <= 1)


def test_tasks_that_wait_for_a_pool_hold_no_threads(scripted, new_threads):
    async def use(pool):
        async with Sandbox(pool) as box:
            return (await box.arun("ok")).status

    async def main():
        async with Pool(scripted, 1, max_alive=1) as pool:
            async with Sandbox(pool):
                tasks = [asyncio.create_task(use(pool)) for _ in range(MANY)]
                await until(lambda: len(pool._scheduler._queue) == MANY)
                assert new_threads() < 10
            return await asyncio.gather(*tasks)

    assert asyncio.run(main()) == ["ok"] * MANY


def test_runs_that_wait_for_a_model_hold_no_threads(scripted, new_threads):
    async def model(messages):
        waiting.append(messages)
        await may_reply.wait()
        return ANSWER

    async def main():
        agent = CodeAct("-> answer: int", lm=model, executor=scripted)
        tasks = [asyncio.create_task(agent.acall()) for _ in range(MANY)]
        await until(lambda: len(waiting) == MANY and new_threads() < 10)
        may_reply.set()
        return [prediction.answer for prediction in await asyncio.gather(*tasks)]

    waiting = []
    may_reply = asyncio.Event()
    assert asyncio.run(main()) == [42] * MANY


@pytest.mark.parametrize("waits_for", ["the tool", "an approval", "a slot"])
def test_tool_calls_that_wait_hold_no_threads(scripted, new_threads, waits_for):
    async def wait(*_):
        await asyncio.wrap_future(release)
        return True

    release = Future()
    release.set_running_or_notify_cancel()
    tool = {
        "the tool": Tool(wait, "act"),
        "an approval": Tool(lambda: 1, "act", approve=wait),
        "a slot": Tool(lambda: release.result(30), "act", max_concurrency=1),
    }[waits_for]

    async def main():
        boxes = [Sandbox(scripted, tools=[tool]) for _ in range(MANY)]
        steps = [asyncio.create_task(box.arun("frozen")) for box in boxes]
        await until(lambda: sum(bool(guest.steps) for guest in scripted.guests) == MANY)
        for guest in scripted.guests:
            call_tool(guest, "act")
        await until(lambda: all(box._core.steps.running._calls._open for box in boxes))
        await until(lambda: new_threads() < 10)
        release.set_result(None)
        for guest in scripted.guests:
            guest.finish()
        return {result.status for result in await asyncio.gather(*steps)}

    assert asyncio.run(main()) == {"ok"}


@pytest.mark.parametrize("is_async", [False, True])
def test_none_of_the_users_code_runs_on_the_io_loop(scripted, is_async):
    def note(what):
        threads[what] = threading.current_thread().name
        return True

    class Checked(pydantic.BaseModel):
        number: int

        @pydantic.field_validator("number")
        @classmethod
        def check(cls, number):
            return note("validator") and number

    class Source(io.BytesIO):
        def read(self, size):
            return note("file") and super().read(size)

    def act(value: Checked):
        note("tool")
        scripted.guests[0].finish()

    def on_output(*_):
        note("on_output")
        call_tool(scripted.guests[0], "act", {"number": 1})

    threads = {}
    tool = Tool(act, approve=lambda *_: note("approve"))
    with Sandbox(scripted, tools=[tool], audit=lambda event: note(event.kind)) as box:
        if is_async:
            asyncio.run(box.arun("hang", on_output=on_output))
            asyncio.run(box.aput("a", Source(b"a")))
        else:
            box.run("hang", on_output=on_output)
            box.put("a", Source(b"a"))
    assert threads.keys() >= {"validator", "file", "tool", "on_output", "approve", "step"}
    assert "codeact-io" not in threads.values()
    assert threads["on_output"] == threading.current_thread().name


def test_a_sync_call_within_a_running_loop_stays_on_its_thread_and_context(scripted):
    def model(messages):
        seen.append((threading.current_thread(), user.get()))
        return ANSWER

    async def main():
        user.set("ada")
        return CodeAct("-> answer: int", lm=model, executor=scripted)().answer

    seen = []
    user = contextvars.ContextVar("user")
    assert asyncio.run(main()) == 42
    assert seen == [(threading.current_thread(), "ada")]


def test_a_sync_tool_may_run_an_event_loop_of_its_own(scripted):
    def nested():
        async def both():
            with Sandbox(scripted) as first, Sandbox(scripted) as second:
                step = asyncio.create_task(first.arun("hang"))
                await second.arun("ok")  # If the first wait blocked, this would never come.
                first.interrupt()
                step.cancel()
            return "both"

        return asyncio.run(both())

    replies = iter(['{"tool": "nested"}', '{"answer": "done"}'])
    prediction = ReAct("-> answer", [nested], 1, lm=lambda _: next(replies))()
    assert "both" in prediction.history[0].observation


def test_slots_are_given_in_order_and_a_blocked_loop_holds_up_nobody():
    async def take(number):
        await slots.acquire(number)
        order.append(number)
        slots.release(number)

    async def main():
        await slots.acquire("first")
        tasks = [asyncio.create_task(take(number)) for number in range(3)]
        await asyncio.sleep(0)
        slots.release("first")
        in_thread(lambda: block_on(take("thread"))).result(5)
        await asyncio.gather(*tasks)

    slots = Slots()
    order = []
    asyncio.run(main())
    assert order == ["thread", 0, 1, 2]


def test_an_approval_wakes_none_of_the_others_that_wait(monkeypatch):
    async def ask(answer):
        with step.paused(600):
            await CancelScope(step, 600).wait(answer)

    async def main():
        answers = [Future() for _ in range(MANY)]
        tasks = [asyncio.create_task(ask(answer)) for answer in answers]
        await asyncio.sleep(0)
        for answer, task in zip(reversed(answers), reversed(tasks), strict=True):
            answer.set_result(None)
            await task

    rings = []
    ring = Alarm.ring
    monkeypatch.setattr(Alarm, "ring", lambda *arguments: rings.append(ring(*arguments)))
    step = CancelScope(timeout=30)
    asyncio.run(main())
    assert len(rings) < 2 * MANY


@pytest.mark.parametrize("what", ["a step", "a run with a listener"])
def test_ctrl_c_at_any_moment_leaves_everything_usable(scripted, what):
    def interrupt(*_):
        if is_armed:
            raise KeyboardInterrupt

    agent = Predict("-> a", lm=lambda _: '{"a": "x"}', on_event=lambda event: None)
    box = Sandbox(scripted).start()
    call = agent if what.endswith("listener") else lambda: box.run("ok")
    call()
    moments = random.Random(0)
    is_armed = False
    before = signal.signal(signal.SIGPROF, interrupt)
    try:
        for _ in range(300):
            with contextlib.suppress(BaseException):
                is_armed = True
                signal.setitimer(signal.ITIMER_PROF, moments.uniform(0.0005, 0.004))
                for _ in range(100):
                    call()
                is_armed = False
            is_armed = False
    finally:
        signal.setitimer(signal.ITIMER_PROF, 0)
        signal.signal(signal.SIGPROF, before)
    assert in_thread(call).result(20)
    box.close()


def test_ctrl_c_in_an_async_tool_reaches_the_caller(scripted):
    async def act():
        raise KeyboardInterrupt

    async def main():
        step = asyncio.create_task(box.arun("hang"))
        await until(lambda: scripted.guests[0].steps)
        call_tool(scripted.guests[0], "act")
        await asyncio.wait([step], timeout=5)

    with Sandbox(scripted, tools=[act]) as box, pytest.raises(KeyboardInterrupt):
        asyncio.run(main())


def test_a_sync_tool_does_not_wait_for_a_loop_that_the_user_blocks(scripted):
    async def block():
        is_blocked.set()
        has_run.wait(20)

    is_blocked = threading.Event()
    has_run = threading.Event()
    blocking = in_thread(Tool(block))
    assert is_blocked.wait(5)
    with Sandbox(scripted, tools=[Tool(has_run.set, "act", max_concurrency=1)]) as box:
        in_thread(lambda: box.run("hang"))
        assert eventually(lambda: scripted.guests[0].steps)
        call_tool(scripted.guests[0], "act")
        assert has_run.wait(5)
    blocking.result(5)
