"""The processes that people really run us in: web servers, forks, and ones short of descriptors."""

import contextlib
import os
import socket
import subprocess
import sys
import urllib.request
from concurrent.futures import ThreadPoolExecutor

import pytest

from codeact import Sandbox
from tests.support.executors import exists
from tests.support.waiting import eventually

PRELUDE = """
import asyncio, os, signal, sys, time
from codeact import *
from tests.support.executors import identify
executor = eval(sys.argv[1])

def in_a_fork(work):
    if not (child := os.fork()):
        signal.alarm(100)
        try:
            print(work(), flush=True)
        except Exception as error:
            print(type(error).__name__, error, flush=True)
        sys.exit()
    assert os.waitpid(child, 0)[1] == 0
"""


def host(program, executor, **options):
    command = [sys.executable, "-W", "ignore", "-c", PRELUDE + program, repr(executor)]
    return subprocess.Popen(command, stdout=subprocess.PIPE, text=True, **options)


def lines_of(program, executor):
    with host(program, executor, stderr=subprocess.PIPE) as process:
        output, errors = process.communicate()
    assert (process.returncode, errors) == (0, "")
    return output.splitlines()


FORKED = """
pool = Pool(executor, 1).wait()
box = Sandbox(pool)
box.run("kept = 'parent'")
agent = CodeAct("-> a: int", lm=lambda _: "```python\\nfinal_answer(6 * 7)\\n```", executor=pool)
chat = agent.conversation()
chat()
in_a_fork(lambda: agent().a)
in_a_fork(lambda: box.run("1"))
in_a_fork(chat)
print(box.run("kept").value, chat().a)
"""


@pytest.mark.long
def test_a_fork_gets_guests_of_its_own_and_leaves_its_parents_alone(executor):
    own, sandbox, conversation, parent = lines_of(FORKED, executor)
    assert own == "42"
    assert sandbox.startswith("SandboxClosedError The sandbox belongs to another process")
    assert conversation.startswith("SandboxClosedError The conversation belongs to another process")
    assert parent == "parent 42"


FORKED_MCP = """
tools = Tool.from_mcp_server([sys.executable, "-P", "tests/support/mcp_server.py"])
server = tools[1]()["pid"]
in_a_fork(lambda: tools[1]()["pid"] != server)
print(tools[1]()["pid"] == server)
"""


@pytest.mark.long
def test_a_fork_connects_to_an_mcp_server_again():
    assert lines_of(FORKED_MCP, None) == ["True", "True"]


WORKER_OUTLIVES_HOST = """
box = Sandbox(executor).start()
if not os.fork():
    os.read(0, 1)
    os._exit(0)
print(identify(box), flush=True)
time.sleep(600)
"""


def test_a_guest_ends_with_its_host_although_a_fork_lives_on(executor):
    with host(WORKER_OUTLIVES_HOST, executor, stdin=subprocess.PIPE) as process:
        guest = process.stdout.readline().strip()
        assert exists(guest)
        process.kill()
        assert eventually(lambda: not exists(guest))


GEVENT = """
if sys.argv[1] == "True":
    from gevent import monkey
    monkey.patch_all()
try:
    print(Sandbox("pyodide").status)
except ConfigError as error:
    print(error)
"""


@pytest.mark.parametrize(("is_patched", "said"), [(True, "gevent has patched"), (False, "empty")])
@pytest.mark.long
def test_gevent_is_named(is_patched, said):
    assert lines_of(GEVENT, is_patched)[0].startswith(said)


AT_THE_LIMIT = """
import resource
resource.setrlimit(resource.RLIMIT_NOFILE, (96, 96))
executor.build()

async def main():
    small = Policy(cpus=0.25)  # so that one node has room for them all
    boxes = [Sandbox(executor, policy=small) for _ in range(30)]
    results = await asyncio.gather(*(box.arun("1") for box in boxes), return_exceptions=True)
    for result in results:
        print(result if isinstance(result, Exception) else result.status)

asyncio.run(main())
"""


@pytest.mark.container
@pytest.mark.any_linux
@pytest.mark.long
def test_starts_that_race_for_the_last_descriptors_name_the_limit(executor):
    outcomes = set(lines_of(AT_THE_LIMIT, executor))
    assert "ok" in outcomes
    assert [one for one in outcomes - {"ok"} if "this process may have 96" not in one] == []


# It holds descriptors on their way, until Linux refuses the guests' user any more.
PARK = """
import errno, socket, time
ours, theirs = socket.socketpair()
try:
    for _ in range(10): socket.send_fds(ours, [b"x"], [0] * 250)
except OSError as error:
    print(errno.errorcode[error.errno], flush=True)
time.sleep(1)
ours.close(); theirs.close()
"""


@pytest.mark.long
@pytest.mark.container
@pytest.mark.host_kernel
def test_a_program_waits_while_other_guests_have_descriptors_on_their_way(sandbox):
    def meanwhile(stream, text):
        if text.strip():
            results.append(other.exec("echo ran"))
            results.append(other.run("print('ran')"))

    results = []
    other = sandbox()
    assert sandbox().run(PARK, on_output=meanwhile).stdout == "ETOOMANYREFS\n"
    assert [result.stdout for result in results] == ["ran\n", "ran\n"]


@pytest.mark.long
@pytest.mark.docker
def test_many_programs_at_once_in_many_sandboxes():
    with contextlib.ExitStack() as stack, ThreadPoolExecutor(360) as threads:
        boxes = [stack.enter_context(Sandbox("bubblewrap")) for _ in range(45)]
        results = list(threads.map(lambda box: box.exec("echo ran"), boxes * 8))
    assert {(result.status, result.stdout) for result in results} == {("ok", "ran\n")}


GUNICORN = "gunicorn tests.support.web_app:wsgi --bind fd://{} --timeout 120 --workers"
SERVERS = {
    "sync": f"{GUNICORN} 1",
    "threaded": f"{GUNICORN} 1 --threads 2",
    "preloading": f"{GUNICORN} 2 --preload",
    "uvicorn": "uvicorn tests.support.web_app:asgi --fd {} --lifespan off",
}


@pytest.mark.container
@pytest.mark.docker
@pytest.mark.parametrize(
    "server",
    [
        pytest.param("sync", marks=pytest.mark.long),
        pytest.param("threaded", marks=pytest.mark.long),
        "preloading",
        "uvicorn",
    ],
)
@pytest.mark.long
def test_an_agent_behind_a_web_server(dns, server):
    def ask(number):
        with urllib.request.urlopen(f"http://127.0.0.1:{port}/?{number}", timeout=120) as reply:
            return int(reply.read())

    with socket.create_server(("127.0.0.1", 0)) as listener:
        port = listener.getsockname()[1]
        process = subprocess.Popen(
            [sys.executable, "-m", *SERVERS[server].format(listener.fileno()).split()],
            pass_fds=[listener.fileno()],
            env={**os.environ, "EXECUTOR": "container"},
        )
    with process, ThreadPoolExecutor(2) as threads:
        try:
            assert list(threads.map(ask, [1, 2])) == [2, 4]
        finally:
            process.terminate()
