import asyncio
import contextlib
import gc
import shutil
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from codeact import (
    CodeAct,
    ConfigError,
    ExecutorError,
    Policy,
    PolicyError,
    Pool,
    Sandbox,
    SandboxClosedError,
)
from codeact_harness.pool import scheduler
from codeact_harness.session import source
from tests.support.executors import exists, identify, kill, name_of
from tests.support.model_server import python
from tests.support.waiting import eventually

pytestmark = [pytest.mark.any_executor, pytest.mark.any_linux]


@pytest.fixture
def pool(executor):
    with contextlib.ExitStack() as stack:
        yield lambda size=1, **options: stack.enter_context(Pool(executor, size, **options))


def spares(pool):
    return {name_of(spare.session.guest) for spare in pool._scheduler._spares[:] if spare.session}


def test_a_guest_is_ready_ahead_and_serves_once(pool):
    made = pool(preload=["colorsys"])
    (first,) = spares(made)
    with Sandbox(made, tools={"echo": lambda n: n}) as box:
        assert identify(box) == first
        result = box.run("import sys; open('note', 'w'); echo('colorsys' in sys.modules)")
        assert (result.value, result.step) == (True, 1)
        assert box.run("colorsys").error.type == "NameError"
    assert not exists(first)
    (second,) = spares(made.wait())
    with Sandbox(made) as box:
        assert identify(box) == second != first
        assert box.run("import os; os.path.exists('note'), 'echo' in dir()").value == (False, False)
    last = spares(made.wait())
    made.close()
    assert last and not any(map(exists, last))
    with pytest.raises(SandboxClosedError, match="pool is closed"):
        Sandbox(made).start()


def test_a_guest_goes_only_to_its_own_policy(pool):
    made = pool(policy=Policy(env={"WHO": "first"}))
    code, waiting = "import os; os.environ.get('WHO')", spares(made)
    with Sandbox(made) as box:
        assert box.run(code).value == "first" and identify(box) in waiting
    waiting = spares(made.wait())
    with Sandbox(made, policy=Policy()) as box:
        assert box.run(code).value is None and identify(box) not in waiting
    assert eventually(lambda: spares(made) and not spares(made) & waiting)
    waiting = spares(made)
    with Sandbox(made, policy=Policy()) as box:
        assert box.run(code).value is None and identify(box) in waiting


def test_granted_paths_are_seen_as_they_are_at_the_hand_out(pool, tmp_path):
    data, out = tmp_path / "data", tmp_path / "out"
    data.mkdir()
    made = pool(policy=Policy(read_paths={"/data": data}, write_paths={"/out": out}))
    (out / "late").write_text("written since")
    waiting = spares(made)
    with Sandbox(made) as box:
        assert box.run("open('/out/late').read()").value == "written since"
        assert identify(box) in waiting
    made.wait()
    data.rename(tmp_path / "old")
    shutil.copytree(out, data)
    with Sandbox(made) as box:
        assert box.run("open('/data/late').read()").value == "written since"


def test_credentials_work_in_a_pooled_guest(pool, serve, ca):
    site = serve(lambda request: (200, {}, b"ok"), ca)
    policy = Policy(allow_hosts=[site.address], credentials={site.address: {"X-Key": "secret!"}})
    with Sandbox(pool(policy=policy, preload=["urllib.request"])) as box:
        code = "import urllib.request; urllib.request.urlopen(url).read()"
        assert box.run(code, {"url": site.url}).value == b"ok"
    assert site.requests[0].headers["X-Key"] == "secret!"


@pytest.mark.long
def test_the_lifetime_counts_from_the_hand_out(pool):
    made = pool(policy=Policy(lifetime=1.5))
    waiting = spares(made)
    time.sleep(4)
    with Sandbox(made) as box:
        assert box.run("1").value == 1 and identify(box) in waiting


def test_a_guest_that_dies_or_grows_old_is_replaced(pool, monkeypatch):
    made = pool()
    (first,) = spares(made)
    monkeypatch.setattr(scheduler, "_MAX_AGE", 0.5)
    kill(first)
    assert eventually(lambda: spares(made) - {first})
    (second,) = spares(made)
    monkeypatch.undo()
    assert eventually(lambda: spares(made) - {second} and not exists(second))
    with Sandbox(made) as box:
        assert box.run("1").value == 1


def test_beyond_max_alive_callers_are_served_in_order(pool):
    made, order = pool(max_alive=1), []

    def use(number):
        # Policies differ, so that a later caller could be served more cheaply.
        with Sandbox(made, policy=Policy(timeout=10 + number % 2)):
            assert made._scheduler._alive == 1
            order.append(number)

    with ThreadPoolExecutor(3) as threads, Sandbox(made):
        for number in range(3):
            threads.submit(use, number)
            assert eventually(lambda n=number: len(made._scheduler._queue) == n + 1)
        assert order == []
    assert order == [0, 1, 2]


def test_a_wait_ends_by_time_by_cancelling_or_by_closing(pool):
    made = pool(max_alive=1, max_wait=1)

    async def give_up():
        with pytest.raises(TimeoutError):
            await asyncio.wait_for(Sandbox(made).__aenter__(), 0.2)

    with Sandbox(made) as held, ThreadPoolExecutor(1) as threads:
        with pytest.raises(ExecutorError, match="max_alive"):
            Sandbox(made).start()
        asyncio.run(give_up())
        waiting = threads.submit(Sandbox(made).start)
        time.sleep(0.2)
        made.close()
        assert isinstance(waiting.exception(), SandboxClosedError)
        assert held.run("1").value == 1


def test_threads_and_event_loops_share_a_pool(pool):
    made = pool(2, max_alive=3)

    async def use(number):
        async with Sandbox(made) as box:
            assert (await box.arun("n", {"n": number})).value == number
            assert made._scheduler._alive <= 3
            return identify(box)

    async def several():
        return await asyncio.gather(*map(use, range(3)))

    with ThreadPoolExecutor(2) as threads:
        guests = [g for found in threads.map(lambda _: asyncio.run(several()), "ab") for g in found]
    assert len(set(guests)) == 6


def test_a_module_that_is_missing_is_named(executor):
    with pytest.raises(ConfigError, match="Cannot preload nonesuch: No module named"):
        Pool(executor, 1, preload=["nonesuch"]).__enter__()
    made = Pool(executor, 1, preload=["nonesuch"])
    with contextlib.closing(made), pytest.raises(ConfigError, match="Cannot preload"):
        Sandbox(made).start()


def test_a_policy_that_cannot_be_met_is_refused_as_without_a_pool(pool, tmp_path):
    (tmp_path / "big").write_bytes(bytes(2000))
    with pytest.raises(PolicyError, match="over max_transfer"):
        Sandbox(pool(), policy=Policy(write_paths={"/out": tmp_path}, max_transfer="1k")).start()


def test_async_with_returns_when_the_guests_are_gone(executor):
    async def main():
        async with Pool(executor, 1) as made:
            return spares(made)

    guests = asyncio.run(main())
    assert guests and not any(map(exists, guests))


def test_a_forgotten_pool_cleans_up(executor):
    guests = spares(Pool(executor, 1).wait())
    gc.collect()
    assert guests and eventually(lambda: not any(map(exists, guests)))


@pytest.mark.parametrize(
    "arguments",
    [
        {"size": 0},
        {"size": 1.5},
        {"size": 3, "max_alive": 2},
        {"preload": ["a b"]},
        {"max_wait": 0},
    ],
)
def test_wrong_arguments(arguments):
    with pytest.raises(ConfigError):
        Pool("pyodide", **arguments)


def test_the_first_model_call_overlaps_the_start(executor, monkeypatch, tmp_path):
    def model(messages):
        prompts.append(messages[0]["content"])
        asked.set()
        return python("final_answer(1)")

    def slow_start(*arguments):
        assert asked.wait(20), "the model was not asked until the guest had started"
        return start(*arguments)

    prompts, asked, start = [], threading.Event(), type(executor).start
    monkeypatch.setattr(source, "cache_folder", lambda: tmp_path)
    agent = CodeAct("-> answer", lm=model, executor=executor)
    agent()  # with nothing cached, its prompt describes the real guest
    assert eventually(lambda: list(tmp_path.glob("contents-*")))
    asked.clear()
    monkeypatch.setattr(type(executor), "start", slow_start)
    assert agent().answer == 1 and "Python 3." in prompts[1]
    assert prompts[1] == prompts[0]


def test_tear_down_does_not_delay_the_answer(pool, monkeypatch):
    made, answered = pool(), threading.Event()
    guest = made._scheduler._spares[0].session.guest
    close, waited = guest.close, []
    monkeypatch.setattr(guest, "close", lambda: (waited.append(answered.wait(20)), close()))
    CodeAct("-> answer", lm=lambda _: python("final_answer(1)"), executor=made)()
    answered.set()
    assert eventually(lambda: waited == [True] and not exists(name_of(guest)))


def test_a_batch_keeps_its_order_and_survives_a_failure(pool, capsys):
    def model(messages):
        if "unlucky" in messages[1]["content"]:
            raise OSError("no luck")
        return python("final_answer(word.upper())")

    agent = CodeAct("word -> answer", lm=model, executor=pool(2))
    inputs = [{"word": "a"}, {"word": "unlucky"}, {"wrod": "c"}, {"word": "d"}]
    a, unlucky, misspelt, d = agent.batch(inputs, concurrency=2, progress=True)
    assert (a.answer, d.answer) == ("A", "D") and isinstance(unlucky, OSError)
    assert "wrod" in str(misspelt)
    assert "4/4" in (bar := capsys.readouterr().err) and "failed=2" in bar


def test_tools_can_change_between_steps(sandbox):
    box = sandbox(tools={"old": lambda: 1, "kept": lambda: 2})
    box.run("saved = old")
    box.set_tools({"new": lambda: 3, "kept": lambda: 4})
    assert box.run("new(), kept(), 'old' in dir()").value == (3, 4, False)
    assert box.run("saved()").error.type == "NameError"
    box.run("import os; os._exit(1)")
    assert box.run("new()").value == 3
