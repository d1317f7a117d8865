import pytest
from e2b import (
    CommandExitException,
    InvalidArgumentException,
    NotFoundException,
    Sandbox,
    SandboxException,
    TimeoutException,
)

from tests.support.waiting import eventually

pytestmark = pytest.mark.container


def test_in_the_foreground(sbx):
    seen = []
    done = sbx.commands.run("pwd; echo $A ~; echo no >&2", envs={"A": "é"}, on_stdout=seen.append)
    assert (done.stdout, done.stderr, done.exit_code) == ("/home/user\né /home/user\n", "no\n", 0)
    assert "".join(seen) == done.stdout
    assert sbx.commands.run("cat; pwd", cwd="/tmp", user="user").stdout == "/tmp\n"
    assert sbx.commands.run("python -c 'print(1)'", cwd="~").stdout == "1\n"


def test_a_failure(sbx):
    with pytest.raises(CommandExitException) as raised:
        sbx.commands.run("echo why >&2; exit 3")
    assert (raised.value.exit_code, raised.value.stderr) == (3, "why\n")
    with pytest.raises(InvalidArgumentException, match="missing"):
        sbx.commands.run("true", cwd="missing")


def test_a_timeout_kills_it(sbx):
    with pytest.raises(TimeoutException):
        sbx.commands.run("sleep 30", timeout=0.3)
    assert eventually(lambda: sbx.commands.list() == [])


def test_more_output_than_a_policy_keeps_arrives_whole(sbx):
    assert sbx.commands.run("head -c 20000000 /dev/zero | tr '\\0' a").stdout == "a" * 20_000_000


def test_in_the_background_with_live_stdin(sbx):
    handle = sbx.commands.run("echo $$; cat", background=True, stdin=True, timeout=0)
    output = iter(handle)
    assert next(output)[0] == f"{handle.pid}\n"
    (listed,) = sbx.commands.list()
    assert (listed.pid, listed.args[-1]) == (handle.pid, "echo $$; cat")
    handle.send_stdin("first")
    assert next(output)[0] == "first"
    handle.disconnect()

    elsewhere = Sandbox.connect(sbx.sandbox_id)
    again = elsewhere.commands.connect(handle.pid)
    elsewhere.commands.stream_input(handle.pid, ["a", b"b"])
    elsewhere.commands.close_stdin(handle.pid)
    assert again.wait().stdout == "ab"
    with pytest.raises(NotFoundException):
        sbx.commands.connect(handle.pid)


def test_kill(sbx):
    handle = sbx.commands.run("sleep 30", background=True)
    with pytest.raises(InvalidArgumentException, match="stdin=True"):
        handle.send_stdin("a")
    assert handle.kill() and sbx.commands.list() == [] and not sbx.commands.kill(handle.pid)
    with pytest.raises(CommandExitException, match="-1"):
        handle.wait()


def test_a_server_in_the_background_answers_a_cell(sbx):
    sbx.files.write("page", "served")
    sbx.commands.run("python -m http.server -b 127.0.0.1 8000", background=True)
    fetch = "import urllib.request as r; r.urlopen('http://127.0.0.1:8000/page').read()"
    assert eventually(lambda: sbx.run_code(fetch).text == "b'served'")


def test_the_sandboxs_end_is_no_exit_code(sbx):
    handle = sbx.commands.run("sleep 30", background=True)
    sbx.kill()
    with pytest.raises(SandboxException, match="killed or reached") as raised:
        handle.wait()
    assert not isinstance(raised.value, CommandExitException)


def test_git(sbx):
    sbx.git.init("repo")
    sbx.files.write("repo/a", "a")
    sbx.git.add("repo")
    sbx.git.commit("repo", "First")
    assert sbx.git.status("repo").is_clean
