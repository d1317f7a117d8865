import asyncio
import hashlib
import queue
import threading
import time

import pytest

from codeact import ConfigError, Policy, Sandbox, TransferError
from tests.support.waiting import eventually

pytestmark = [pytest.mark.container, pytest.mark.any_linux]


def test_a_conversation_with_a_program(box):
    lines = queue.SimpleQueue()
    process = box.spawn("echo $$; cat; exit 3", on_output=lambda *output: lines.put(output))
    assert lines.get(timeout=20) == ("stdout", f"{process.pid}\n")
    process.write("é\n")
    assert lines.get(timeout=20) == ("stdout", "é\n")
    assert box.run("1 + 1").value == 2 and box.exec("true").status == "ok" and process.running
    with pytest.raises(TimeoutError):
        process.wait(0.05)

    process.close_stdin()
    result = process.wait()
    assert (result.exit_code, result.stdout) == (3, f"{process.pid}\né\n") and not process.running
    with pytest.raises(TransferError, match="has ended"):
        process.write("more")


def test_it_outlasts_the_policys_timeout_an_interrupt_and_a_killed_step(sandbox):
    box = sandbox(timeout=0.5)
    process = box.spawn(["sh", "-c", "sleep 987 & wait"])
    box.interrupt()
    assert box.run("sum(range(10**12))").status == "timeout" and process.running
    process.kill()
    assert process.wait().signal == 9
    assert box.exec("cat /proc/[0-9]*/cmdline", timeout=20).stdout.count("987") == 0
    assert box.spawn(["sleep", "9"], timeout=0.2).wait().status == "timeout"


def test_all_output_is_passed_on_and_a_slow_reader_holds_it_up(box):
    def read(stream, data):
        go_on.wait(30)
        digests[stream].update(data)

    go_on = threading.Event()
    digests = {"stdout": hashlib.sha256(), "stderr": hashlib.sha256()}
    data = bytes(range(256)) * 60_000
    process = box.spawn("tee /dev/stderr", on_output=read, text=False, max_output=100)
    writer = threading.Thread(target=lambda: (process.write(data), process.close_stdin()))
    writer.start()
    writer.join(1)
    assert writer.is_alive() and box.run("1").value == 1
    go_on.set()
    result = process.wait()
    assert {one.digest() for one in digests.values()} == {hashlib.sha256(data).digest()}
    assert result.truncated and result.stdout_bytes == data[:100]
    assert f"{len(data) - 100} bytes dropped" in result.stdout


def test_one_that_cannot_start_has_no_pid(box):
    process = box.spawn(["no-such-program"])
    assert process.pid is None and process.wait().exit_code == 127


def test_a_callback_that_raises_kills_it(box):
    process = box.spawn("echo a; sleep 60", on_output=lambda *_: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        process.wait(20)
    assert not process.running


def test_their_number_is_bounded_and_holds_up_no_exec(sandbox):
    box = sandbox(max_programs=1)
    first = box.spawn(["cat"])
    with pytest.raises(ConfigError, match="max_programs"):
        box.spawn(["cat"])
    assert box.exec(["true"]).status == "ok"
    box.close()
    assert first.wait(20).guest_lost


def test_its_files_come_back(sandbox, tmp_path):
    process = sandbox(write_paths={"/out": tmp_path}).spawn("cat >/out/a")
    process.write("written")
    process.close_stdin()
    assert process.wait().status == "ok" and (tmp_path / "a").read_text() == "written"


def test_it_keeps_a_sandbox_from_idling_but_not_from_being_renewed(executor):
    with Sandbox(executor, policy=Policy(lifetime=4), max_idle=0.1) as box:
        box.run("x = 42")
        process = box.spawn(["sleep", "60"])
        time.sleep(0.4)
        assert box.status == "running"
        assert process.wait(20).status == "timeout"
        assert eventually(lambda: box.status == "parked") and box.run("x").value == 42


def test_the_async_forms(box):
    async def converse():
        async def read(stream, text):
            await lines.put((text, asyncio.get_running_loop()))

        lines = asyncio.Queue()
        process = await box.aspawn(["cat"], on_output=read)
        await process.awrite(b"a")
        assert await lines.get() == ("a", asyncio.get_running_loop())
        process.close_stdin()
        assert (await process).stdout == "a"

    asyncio.run(converse())


def test_polling_and_the_sandboxs_close(sandbox):
    box = sandbox()
    with pytest.raises(ConfigError, match="on_output"):
        box.spawn("true", on_output=3)
    process = box.spawn(["sleep", "20"])
    with pytest.raises(TimeoutError):
        process.wait(0)
    box.close()
    assert process.wait().notes[-1] == "The sandbox has been closed."
