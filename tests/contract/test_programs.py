import asyncio
import io
import os
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from codeact import CodeAct, ConfigError, Policy, Sandbox, SandboxClosedError, TransferError
from codeact.testing import ScriptedLM
from tests.support.executors import CONTAINER, ON_CLUSTER, ON_GVISOR, identify, kill, running
from tests.support.waiting import eventually

pytestmark = pytest.mark.any_linux
container = pytest.mark.container


def is_running(box, marker):
    return box.exec(["pgrep", "-f", f"sleep {marker}$"]).exit_code == 0


def appears(box, path):
    return eventually(lambda: box.exec(["test", "-e", path]).exit_code == 0)


def allocating(mebibytes, then="pass"):
    return ["python3", "-c", f"import os, time; x = b'x' * ({mebibytes} << 20); {then}"]


@pytest.mark.pyodide
def test_pyodide_says_that_it_has_none(box):
    with pytest.raises(ConfigError, match="Pyodide has no programs"):
        box.exec(["true"])


@container
@pytest.mark.parametrize(
    ("command", "status", "code", "signal", "said"),
    [
        (["true"], "ok", 0, None, ""),
        ("echo no >&2; exit 3", "error", 3, None, "no\n"),
        ("exit 137", "error", 137, None, ""),
        (["no-such-program"], "error", 127, None, "no-such-program: No such file"),
        ("no-such-program", "error", 127, None, "not found"),
        ("-x", "error", 127, None, "not found"),
        (["/etc/passwd"], "error", 126, None, "Permission denied"),
        ("kill -SEGV $$", "crashed", 139, 11, ""),
        ("kill -INT $$", "crashed", 130, 2, ""),
        ("set -o pipefail; yes | head -1", "error", 141, None, ""),
    ],
)
def test_how_it_ends(box, command, status, code, signal, said):
    done = box.exec(command)
    assert (done.status, done.exit_code, done.signal) == (status, code, signal)
    assert said in done.stderr


@container
def test_arguments_variables_and_the_folder(sandbox):
    box = sandbox(env={"A": "policy", "B": "policy"})
    box.run("import os; os.environ['C'] = 'step'; os.mkdir('a b'); os.chdir('/usr')")
    words = ["$A", "a b", "", "*", "é\n;"]
    assert box.exec(["printf", "%s\\0", *words]).stdout.split("\0")[:-1] == words
    assert box.exec("echo $A $B $C $PWD", env={"B": "call"}).stdout == "policy call /tmp\n"
    assert box.exec(["pwd"], cwd="a b").stdout == "/tmp/a b\n"
    assert box.exec(["ls"], env={"PATH": "/nowhere"}).exit_code == 127
    done = box.exec(["pwd"], cwd="missing")
    assert done.exit_code == 126 and "cannot enter /tmp/missing" in done.stderr
    assert box.exec("cd /proc/$$/fd; echo *").stdout.split() == ["0", "1", "2", "3"]


@container
@pytest.mark.parametrize(
    ("command", "options", "error"),
    [
        ([], {}, "must be a list"),
        (b"ls", {}, "must be a list"),
        (["sleep", 1], {}, "must be a str"),
        (["a\0"], {}, "NUL"),
        ("x" * 2**17, {}, "longer than Linux allows"),
        (["x" * 10**5] * 30, {}, "longer than Linux allows"),
        ("ls", {"env": {"A=": ""}}, "cannot be called"),
        ("ls", {"env": {"A": 1}}, "must be a str"),
        ("ls", {"cwd": ""}, "not a path"),
        ("ls", {"timeout": 0}, "more than 0"),
        ("ls", {"cpu_time": "soon"}, "not a duration"),
        ("ls", {"memory": 256}, "between 16 MiB and the policy's memory"),
        ("ls", {"memory": "1g"}, "between 16 MiB and the policy's memory"),
        ("ls", {"stdin": io.StringIO()}, "binary file"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_bad_arguments(box, command, options, error):
    with pytest.raises(ConfigError, match=error):
        box.exec(command, **options)


@container
def test_stdin_and_exact_bytes(box, tmp_path):
    data = os.urandom(3 << 20) + b"\r\n"
    (path := tmp_path / "in").write_bytes(data)
    for source in data, path, io.BytesIO(data):
        done = box.exec("tee /dev/stderr", stdin=source, max_output="4m")
        assert done.stdout_bytes == data == done.stderr_bytes and not done.truncated
    assert box.exec(["cat"], stdin="é").stdout == "é"
    assert box.exec("cat; test -p /dev/stdin").exit_code == 1  # or rg would search it
    assert box.exec(["head", "-c1"], stdin=data).status == "ok"
    done = box.exec("seq 100000")
    assert done.truncated and "bytes dropped" in done.stdout and done.stdout.endswith("\n100000\n")
    assert done.stdout_bytes == "".join(f"{n + 1}\n" for n in range(10**5)).encode()[: 64 << 10]


BY_SIZE = "import mmap, os; print(len(os.read(0, os.fstat(0).st_size)), mmap.mmap(0, 0)[-2:])"


@container
def test_stdin_of_a_known_size_is_a_regular_file(box, tmp_path):
    large = b"x" * (3 << 20) + b"ab"
    (tmp_path / "in").write_bytes(large)
    for source, size in [("ab", 2), (large, len(large)), (tmp_path / "in", len(large))]:
        assert box.exec(["python3", "-c", BY_SIZE], stdin=source).stdout == f"{size} b'ab'\n"


@container
def test_stdin_that_memory_could_not_hold_is_a_pipe(sandbox):
    box = sandbox(memory="160m")
    done = box.exec("test -p /dev/stdin && wc -c", stdin=bytes(100 << 20))
    assert done.stdout == f"{100 << 20}\n"


@container
def test_the_stack_may_use_the_calls_memory(box):
    assert box.exec("ulimit -s", memory="200m").stdout == f"{200 << 10}\n"
    assert box.exec("ulimit -s").stdout == "8192\n"


@container
def test_usual_tools_find_their_settings(box):
    rebase = """
git init -q rebased; cd rebased; git commit -q --allow-empty -m start
for branch in main other; do
    git checkout -qB $branch HEAD~$(($(git rev-list --count HEAD) - 1))
    echo $branch > f; git add f; git commit -qm $branch
done
git rebase main; git add f; git rebase --continue
cd ..; git -C rebased log --format=%s; rm -rf rebased
"""
    assert box.exec(rebase).stdout.endswith("other\nmain\nstart\n")
    code = "import socket; print(socket.getaddrinfo('localhost', 'http')[0][4][1])"
    assert box.exec(["python3", "-c", code]).stdout == "80\n"


@pytest.mark.long
@pytest.mark.skipif(ON_CLUSTER, reason="bubblewrap cannot start in the test cluster's namespaces")
def test_java_finds_its_settings_on_bubblewrap():
    source = 'class A { public static void main(String[] a) { System.out.print("hi"); } }'
    with Sandbox("bubblewrap", policy=Policy(memory="1g")) as box:
        box.put("A.java", source.encode())
        assert box.exec("javac A.java && java A").stdout == "hi"


@container
def test_stdin_that_cannot_be_sent_whole_never_looks_complete(sandbox):
    box, line = sandbox(max_transfer="1m"), "cat > /dev/null && touch whole"
    with pytest.raises(TransferError, match="max_transfer"):
        box.exec(line, stdin=bytes(2**20 + 1))
    with pytest.raises(TransferError, match="max_transfer"):
        box.exec(line, stdin=io.BytesIO(bytes(2**20 + 1)))
    assert box.exec("ls").stdout == ""
    box.exec(line, stdin=io.BytesIO(bytes(2**20)))
    assert box.exec("ls").stdout == "whole\n"


@container
def test_output_streams_and_input_can_answer_it(box):
    reader, writer = os.pipe()
    seen = []

    def on_output(stream, text):
        seen.append((stream, text))
        os.write(writer, b"Ada\n")

    with open(reader, "rb") as stdin:
        box.exec("echo name >&2; read name; echo hi $name", stdin=stdin, on_output=on_output)
        os.close(writer)
    assert seen == [("stderr", "name\n"), ("stdout", "hi Ada\n")]


@container
def test_a_timeout_kills_the_tree_and_spares_what_has_detached(box):
    harness = "import subprocess; subprocess.run(['sleep', '904'], start_new_session=True)"
    line = f"""
setsid sleep 901 > /dev/null 2>&1 &
(trap '' TERM INT; setsid sleep 902 &); set -m; sleep 903 & echo begun; python3 -c "{harness}"
"""
    done = box.exec(line, timeout=2 if ON_GVISOR else 1)
    assert (done.status, done.stdout) == ("timeout", "begun\n")
    assert [is_running(box, n) for n in range(901, 905)] == [True, False, False, False]
    box.exec("pkill -f 'slee[p] 901'")


@container
def test_processor_time_is_that_of_the_whole_tree_and_not_of_the_clock(box):
    assert box.exec(["sleep", "0.6"], cpu_time=0.3).status == "ok"
    burn = "python3 -c 'import time\nwhile time.process_time() < 0.25: pass'"
    done = box.exec(f"{burn}; ({burn} &) | cat; :")
    assert done.status == "ok" and 0.48 <= done.cpu_time < 0.5 + 0.25 * (1 + ON_GVISOR)
    assert box.exec(f"{burn}; {burn}; :", cpu_time=0.4).status == "cpu_timeout"
    done = box.exec("while :; do :; done & sleep 20", cpu_time=0.2)
    assert done.status == "cpu_timeout" and "0.2 s of processor time" in done.notes[0]


@container
def test_what_has_detached_counts_for_its_own_program_alone(box):
    detached = "(setsid sh -c ': 908; while :; do :; done' > /dev/null 2>&1 &)"
    assert box.exec(f"{detached}; sleep 20", cpu_time=0.2).status == "cpu_timeout"
    assert box.exec(["pgrep", "-f", ": 908"]).exit_code == 1
    box.exec(detached)
    assert box.exec(["sleep", "0.8"], cpu_time=0.25).status == "ok"
    assert box.exec(["pkill", "-f", ": 908"]).exit_code == 0


@container
def test_a_small_limit_is_not_passed_by_the_launchers_own_size(sandbox):
    assert sandbox().exec(["true"], memory="16m").status == "ok"
    assert sandbox().exec(allocating(32, "os._exit(0)"), memory="16m").status == "out_of_memory"


@container
def test_memory_is_that_of_the_whole_tree(box):
    done = box.exec(allocating(60), memory="100m")
    assert done.status == "ok" and 60 << 20 < done.peak_memory < 100 << 20
    assert box.exec(allocating(100, "os._exit(0)"), memory="100m").status == "out_of_memory"
    apart = ["python3", "-c", "import os, time; os.fork(); x = b'x' * (60 << 20); time.sleep(20)"]
    assert box.exec(apart, memory="100m").status == "out_of_memory"
    if not ON_GVISOR:  # it does not say what is shared
        shared = allocating(60, "os.fork(); time.sleep(0.3)")
        assert box.exec(shared, memory="100m").status == "ok"
        spawning = "import subprocess; [subprocess.run(['true']) for _ in range(400)]"
        assert box.exec(allocating(60, spawning), memory="100m").status == "ok"


@container
def test_programs_and_the_interpreter_leave_each_other_alone(sandbox):
    box = sandbox()
    box.run("x = b'x' * (40 << 20)")
    box.exec("nohup sh -c 'while sleep 0.05; do echo on; done; exec sleep 905' & sleep 906 &")
    grow = "x = []\nwhile 1: x.append(b'x' * 2**20)"
    assert box.exec(["python3", "-c", grow]).status == "out_of_memory"
    assert box.run("len(x)").value == 40 << 20
    with ThreadPoolExecutor() as pool:
        waiting = pool.submit(box.exec, "touch begun; until [ -e go ]; do sleep 0.05; done")
        assert appears(box, "begun")
        assert box.run("import time; time.sleep(9)", timeout=0.2).state == "kept"
        state = box.run("import os; os._exit(1)").state
        assert state == ("lost" if ON_GVISOR else "rolled_back")
        box.put("go", b"")
        assert waiting.result().status == "ok"
    assert is_running(box, 906) and box.exec("pgrep -f 'echo [o]n'").status == "ok"


@container
def test_it_needs_no_healthy_interpreter(sandbox, tmp_path):
    box = sandbox(write_paths={"/out": tmp_path})
    worker = box.run("import os; os.lstat = os.listdir = None; os.getpid()").value
    box.exec(f"kill -STOP {worker}")
    box.put("in", b"data")
    assert box.exec("cp in /out/copy").notes == () and (tmp_path / "copy").read_text() == "data"
    assert box.exec("kill -9 $PPID; sleep 20").status == "crashed"
    assert box.exec("cat in").stdout == "data"


@container
def test_it_runs_beside_a_step_and_from_a_tool(sandbox):
    box = sandbox(tools={"shell": lambda line: box.exec(line).stdout})
    assert box.run("shell('echo hi')").value == "hi\n"
    wait = "import os\nopen('begun', 'w')\nwhile not os.path.exists('go'): pass"
    with ThreadPoolExecutor() as pool:
        step = pool.submit(box.run, wait)
        assert appears(box, "begun") and box.exec("touch go").status == "ok"
        assert step.result().status == "ok"


@container
@pytest.mark.parametrize(("limit", "seen"), [(2, "done\n"), (3, "*\n")])
def test_calls_run_at_once_up_to_the_limit_and_wait_off_their_clock(sandbox, limit, seen):
    box = sandbox(max_programs=limit)
    with ThreadPoolExecutor() as pool:
        begun = threading.Semaphore(0)
        for _ in range(2):
            pool.submit(box.exec, "echo; sleep 1.5; >done", on_output=lambda *_: begun.release())
            begun.acquire()
        done = box.exec("echo *", timeout=1)
    assert (done.status, done.stdout) == ("ok", seen)


@container
def test_calls_that_are_cancelled_while_they_wait_cost_nothing(sandbox):
    box = sandbox(max_programs=2)
    box.run("x = 1")

    class Slow(io.BytesIO):
        def read(self, size):
            time.sleep(0.3)
            return super().read(size)

    async def main():
        upload = asyncio.create_task(box.aput("f", Slow(b"x")))
        await asyncio.sleep(0.1)
        with pytest.raises(TimeoutError):
            await asyncio.wait_for(asyncio.gather(*(box.aexec("sleep 9") for _ in range(6))), 0.1)
        await upload

    asyncio.run(main())
    assert eventually(lambda: not box._core.under_way) and box.run("x").value == 1


@container
def test_a_slow_download_does_not_make_it_late(box):
    class Slow(io.BytesIO):
        def write(self, data):
            begun.set()
            time.sleep(1.5)

    box.put("slow", b"x")
    begun = threading.Event()
    with ThreadPoolExecutor() as pool:
        pool.submit(box.get, "slow", Slow())
        assert begun.wait(9) and box.exec(["true"], timeout=0.7).status == "ok"


@container
def test_a_stream_is_waited_for_and_not_read_after_the_end(box):
    reader, writer = os.pipe2(os.O_NONBLOCK)
    with open(reader, "rb") as stdin:
        threading.Timer(0.3, os.write, (writer, b"late\n")).start()
        assert box.exec("head -1", stdin=stdin).stdout == "late\n"
        assert eventually(lambda: all(t.name != "codeact-stdin" for t in threading.enumerate()))
    os.close(writer)


@container
def test_its_files_are_saved_though_the_step_crashes_and_takes_its_slot(sandbox, tmp_path):
    (tmp_path / "f").write_text("old")
    tools = {"shell": lambda line: box.exec(line).status}
    box = sandbox(tools=tools, write_paths={"/out": tmp_path}, max_programs=1, timeout=9)
    step = (
        "import os\nwhile not os.path.exists('go'): pass\nshell('echo new > /out/f'); os._exit(1)"
    )
    with ThreadPoolExecutor() as pool:
        result = pool.submit(box.run, step)
        assert eventually(lambda: box._core.steps.running) and box.exec("touch go").status == "ok"
    assert result.result().status == "crashed" and (tmp_path / "f").read_text() == "new\n"


@container
def test_another_call_does_not_save_what_a_killed_one_was_writing(sandbox, tmp_path):
    (tmp_path / "f").write_text("good")
    box = sandbox(write_paths={"/out": tmp_path})
    with ThreadPoolExecutor() as pool:
        for _ in range(6):
            killed = pool.submit(box.exec, "exec > /out/f; echo half; sleep 9", timeout=0.25)
            while not killed.done():
                box.exec(["true"])
            assert (tmp_path / "f").read_text() == "good"


LATE_REPORT = """
from codeact_guest.launcher import STARTED
from codeact_guest.supervisor.programs import Programs
take = Programs._take
Programs._take = lambda self, report: report[:2] == (STARTED, 1) or take(self, report)
import codeact_guest.supervisor.__main__
"""


@container
def test_nor_what_one_writes_before_its_start_is_reported(sandbox, tmp_path):
    (tmp_path / "f").write_text("good")
    box = sandbox(running(["python3", "-c", LATE_REPORT]), write_paths={"/out": tmp_path})
    with ThreadPoolExecutor() as pool:
        pool.submit(box.exec, "exec > /out/f; echo half; sleep 60")
        try:
            assert eventually(lambda: box.get("/out/f") == b"half\n")
            box.exec(["true"])
            assert (tmp_path / "f").read_text() == "good"
        finally:
            box.close()


@container
def test_each_way_to_cancel_kills_it(box):
    async def cancel():
        task = asyncio.create_task(box.aexec("sleep 907 & sleep 907"))
        await asyncio.to_thread(eventually, lambda: is_running(box, 907))
        task.cancel()

    asyncio.run(cancel())
    assert eventually(lambda: not is_running(box, 907))
    done = box.exec("sleep 907 & echo; wait", on_output=lambda *_: box.interrupt())
    assert (done.status, done.notes) == ("error", ("It was interrupted.",))
    with pytest.raises(ZeroDivisionError):
        box.exec("sleep 907 & echo; wait", on_output=lambda *_: 1 / 0)
    threading.Timer(0.3, os.kill, (os.getpid(), 2)).start()
    with pytest.raises(KeyboardInterrupt):
        box.exec("sleep 907 & wait")
    assert not is_running(box, 907)


@container
def test_files_come_back_and_each_call_is_audited(sandbox, tmp_path):
    events = []
    box = sandbox(write_paths={"/out": tmp_path}, audit=events.append)
    box.exec("echo good | tee a b c d", cwd="/out", env={"KEY": "secret"})
    (event,) = (one for one in events if one.kind == "program")
    assert event.details["command"] == "echo good | tee a b c d" and "secret" not in event.to_json()
    assert (event.details["status"], event.details["cwd"]) == ("ok", "/out")

    done = box.exec("echo new > a; (echo half; sleep 20) > b", cwd="/out", timeout=0.5)
    assert "/out/b was not saved" in done.notes[1] and len(done.notes) == 2
    box.exec("exec > c; echo half; kill -SEGV $$", cwd="/out")
    with ThreadPoolExecutor() as pool:
        line = "exec > /out/d; echo half; touch begun; until [ -e go ]; do sleep 0.05; done; echo 2"
        writer = pool.submit(box.exec, line)
        assert appears(box, "begun")
        saved = [(tmp_path / name).read_text() for name in "abcd"]
        box.put("go", b"")
        writer.result()
    assert saved == ["new\n", "good\n", "good\n", "good\n"]
    assert (tmp_path / "d").read_text() == "half\n2\n"


@container
def test_a_lost_guest_is_told_of_once_and_to_the_next_step(sandbox):
    box = sandbox()
    box.run("x = 1")
    guest = identify(box)
    done = box.exec("echo; sleep 20", on_output=lambda *_: kill(guest))
    assert (done.status, done.exit_code) == ("crashed", None) and "replaced" in done.notes[1]
    assert box.exec("true").status == "ok" and box.exec("true").notes == ()
    assert "replaced" in box.run("1").notes[0]
    box.close()
    with pytest.raises(SandboxClosedError):
        box.exec("true")


@container
def test_a_conversation_keeps_its_guest_for_a_program_and_then_its_files(executor):
    agent = CodeAct("question -> answer", lm=ScriptedLM([]), executor=executor)
    with agent.conversation(max_idle=0.3) as chat:
        assert chat.sandbox.exec("sleep 0.8; echo kept > f").status == "ok"
        assert eventually(lambda: chat.sandbox.status == "parked")
        assert chat.sandbox.exec("cat f").stdout == "kept\n"


@container
@pytest.mark.long
def test_a_conversations_old_guest_is_replaced_between_programs(executor):
    policy = Policy(lifetime=3 if executor is CONTAINER and not ON_GVISOR else 8)
    agent = CodeAct("question -> answer", lm=ScriptedLM([]), executor=executor, policy=policy)
    with agent.conversation() as chat, ThreadPoolExecutor(2) as pool:
        chat.sandbox.exec("echo kept > f")
        lines = [f"sleep 0.{3 + n % 3}; cat f" for n in range(6 * int(policy.lifetime))]
        assert {done.stdout for done in pool.map(chat.sandbox.exec, lines)} == {"kept\n"}


def test_a_step_can_have_a_timeout_of_its_own(sandbox):
    box, nap = sandbox(timeout=0.4), "import time; time.sleep(0.7)"
    assert box.run(nap, timeout="10s").status == "ok"
    assert "more than 0.1 s" in asyncio.run(box.arun(nap, timeout=0.1)).error.message
    assert "more than 0.4 s" in box.run(nap).error.message
    with pytest.raises(ConfigError, match="timeout"):
        box.run(nap, timeout=-1)


def test_file_errors_have_types(box):
    box.run("""
import os
os.makedirs("typed/folder"); os.symlink("script", "typed/link")
for name, mode in ("locked", 0), ("script", 0o755):
    open(f"typed/{name}", "w").close(); os.chmod(f"typed/{name}", mode)
""")
    for transfer, path, kind in [
        (box.get, "missing", FileNotFoundError),
        (box.get, "folder", IsADirectoryError),
        (box.get, "locked", PermissionError),
        (box.get, "script/x", NotADirectoryError),
        (lambda path: box.put(path, b""), "folder", IsADirectoryError),
        (lambda path: box.put(path, b""), "locked", PermissionError),
        (lambda path: box.put(path, b""), "script/x", NotADirectoryError),
    ]:
        with pytest.raises(kind, match=f"typed/{path}") as caught:
            transfer(f"typed/{path}")
        assert isinstance(caught.value, TransferError)
    box.put("typed/link", b"new")
    assert box.run("os.stat('typed/script').st_mode & 0o777").value == 0o755
    assert box.get("typed/script") == b"new"
