"""`codeact run` and `codeact exec`, as real processes, in pipes and in a terminal."""

import contextlib
import gzip
import json
import os
import pty
import select
import shlex
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

from codeact import Pyodide, load_run
from codeact.cli import main
from codeact_harness.policy.paths import same_name
from tests.support.model_server import ModelServer, python

CODEACT = str(Path(sys.executable).with_name("codeact"))
RUN = [CODEACT, "run", "--model", "openai/x", "--executor", "pyodide"]
ESCAPE = "print('\\x1b]0;title\\x07')"


@pytest.fixture
def execute(executor, tmp_path, capsys):
    def execute(code, *flags, encoding="utf-8"):
        (tmp_path / "script.py").write_text(code, encoding)
        name = "pyodide" if isinstance(executor, Pyodide) else "container"
        status = main(["exec", "--executor", name, str(tmp_path / "script.py"), *flags])
        return status, *capsys.readouterr()

    return execute


@pytest.mark.parametrize(
    ("code", "status", "out", "err"),
    [
        ("import sys; print(sys.argv[1:], __name__); sys.exit(3)", 3, "['a', '-b'] __main__\n", ""),
        ("raise SystemExit('bad input')", 1, "", "bad input\n"),
        ("print('a,b\\r\\n\\x1b[2J\\r', end=''); 5", 0, "a,b\r\n\x1b[2J\r", ""),
        (
            "import sys; sys.excepthook = lambda *e: print(e[0].__name__); {}[1]",
            1,
            "KeyError\n",
            "",
        ),
        ("print('x' * 200_000)", 0, "x" * 200_000 + "\n", ""),
    ],
    ids=["status", "message", "escapes", "hook", "long"],
)
def test_exec(execute, code, status, out, err):
    assert execute(code, "a", "--", "-b") == (status, out, err)


def test_exec_passes_its_stdin_on(executor):
    data = b"first\r\n" + os.urandom(3 << 20)
    code = "import os, sys; os.write(1, os.read(0, 5)); print(end=input() + '\\n');"
    code += "sys.stdout.write(sys.stdin.read())"
    command = [CODEACT, "exec", "--executor", executor.name, "-c", code]
    assert subprocess.check_output(command, input=data) == data


@pytest.mark.parametrize("kind", ["file", "pipe"])
def test_a_script_that_reads_no_stdin_takes_none_and_waits_for_none(
    execute, monkeypatch, tmp_path, kind
):
    (tmp_path / "lines").write_bytes(b"for the shell")
    reader, writer = os.pipe()
    with open(tmp_path / "lines" if kind == "file" else reader, "rb", 0) as stdin:
        os.write(writer, b"for the shell")
        monkeypatch.setattr("sys.stdin", stdin)
        assert execute("import time; time.sleep(0.1)") == (0, "", "")
        assert stdin.read(99) == b"for the shell"
    os.close(writer)


def test_exec_takes_code_and_variables(executor, capsys, monkeypatch):
    monkeypatch.setenv("MINE", "yes")
    code = "import os, sys; print(sys.argv, os.environ['MINE'], os.environ['B']);"
    code += "open('f', 'wb').write(bytes(20 << 20))"
    flags = "--executor", executor.name, "--env", "MINE", "--env", "B=c=d"
    assert main(["exec", "-c", code, "a", *flags, "b", "--disk", "16m"]) == 1
    out, err = capsys.readouterr()
    assert out == "['-c', 'a', 'b'] yes c=d\n" and "No space" in err and '"<string>", line 1' in err
    assert main(["exec", "-c", code, *flags, "--disk", "32m"]) == 0


@pytest.mark.container
def test_exec_limits_cpus_and_prints_as_python_does(capsys):
    code = "import os, pandas; print(os.cpu_count(), pandas.get_option('display.max_colwidth'))"
    assert main(["exec", "--executor", "container", "--cpus", "2", "-c", code]) == 0
    assert capsys.readouterr().out == "2 50\n"


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("exce a.py", "there is no command 'exce'. Did you mean 'exec'?"),
        ("run hi --modle x", "there is no flag --modle. Did you mean --model?"),
        ("exec a.py --mem=1g", "Did you mean --memory? If it is the script's"),
        ("tool tset a", "Did you mean 'test'?"),
        ("doctor --executor pyodid", "Did you mean 'pyodide'?"),
        ("run what is this", "Put quotes around"),
        ("exec", "or -c CODE"),
        ("exec a.py -c foo", "put -- before it"),
        ("--verison", "Did you mean --version?"),
        ("--model x run", "after the command"),
    ],
)
def test_a_slip_gets_the_nearest_word(words, message, capsys):
    with pytest.raises(SystemExit, match="2"):
        main(words.split())
    assert message in capsys.readouterr().err


@pytest.mark.parametrize("verbose", [False, True])
@pytest.mark.long
def test_verbose_tells_the_guests_story(executor, verbose):
    command = [
        CODEACT,
        *["-v"] * verbose,
        "exec",
        "-",
        "--executor",
        executor.name,
        "--timeout",
        "0.3",
    ]
    done = subprocess.run(command, input=b"while 1: pass", capture_output=True)
    parts = b"starting a guest", b"handshake passed", b"stopping step 1 (timeout)", b"was closed"
    assert [part in done.stderr for part in parts] == [verbose] * 4 and done.returncode == 124


def test_exec_names_the_file_and_reads_its_encoding(execute):
    status, out, err = execute("# coding: latin-1\nprint('é')\n1/0", encoding="latin-1")
    assert (status, out) == (1, "é\n") and 'script.py", line 3' in err


ENDINGS = """
import atexit, gzip, os, sys, threading, time, zipfile
plain, packed = open("out/plain", "w"), gzip.open("out/packed", "wt")
archive, sys.held = zipfile.ZipFile("out/archive", "w"), open("out/held", "w")
for file in plain, packed, sys.held: file.write("data")
archive.writestr("a", "data")
class Last:
    def __del__(self): plain.write(os.sep)
last = Last()
atexit.register(print, "at exit")
if sys.platform != "emscripten":
    threading.Thread(target=lambda: (time.sleep(0.3), print("thread"))).start()
    threading.Thread(target=time.sleep, args=[60], daemon=True).start()
sys.stdout.buffer.write(bytes(range(256))); sys.stdout.buffer.flush()
sys.exit(3)
"""


def test_exec_ends_as_python_does(executor, tmp_path):
    command = [CODEACT, "exec", "-", "--executor", executor.name, "--write", "out"]
    done = subprocess.run(command, input=ENDINGS.encode(), capture_output=True, cwd=tmp_path)
    thread = b"thread\n" * (executor.name != "pyodide")
    assert (done.returncode, done.stderr) == (3, b"")
    assert done.stdout == bytes(range(256)) + thread + b"at exit\n"
    out = tmp_path / "out"
    assert [(out / name).read_text() for name in ("plain", "held")] == ["data/", "data"]
    assert gzip.decompress((out / "packed").read_bytes()) == b"data"
    assert zipfile.ZipFile(out / "archive").read("a") == b"data"


def test_exec_keeps_escapes_inert_on_a_terminal():
    ours, theirs = pty.openpty()
    command = [CODEACT, "exec", "-", "--executor", "pyodide"]
    subprocess.run(command, input=ESCAPE.encode(), stdout=theirs, check=True)
    os.close(theirs)
    assert os.read(ours, 100) == b"\\x1b]0;title\\x07\r\n"
    os.close(ours)


def test_exec_says_what_it_dropped(execute, tmp_path):
    (tmp_path / "policy.toml").write_text("max_output = 100")
    code = "import os; open('left.csv', 'w'); os.write(1, b'\\xff' if SMALL else b'x' * 101)"
    status, _, err = execute("SMALL = 0; " + code, "--policy", str(tmp_path / "policy.toml"))
    assert status == 1 and "max_output" in err and "not saved: /tmp/left.csv" in err
    status, out, _ = execute("SMALL = 1; " + code, "--json")
    fields = json.loads(out)
    assert (status, fields["stdout_base64"], fields["dropped_files"]) == (
        0,
        "/w==",
        ["/tmp/left.csv"],
    )


@pytest.mark.container
@pytest.mark.long
def test_run_saves_plots_and_files(executor, tmp_path):
    (tmp_path / "codeact-plots").mkdir()
    (tmp_path / "codeact-plots/plot-1.png").write_text("mine")
    (tmp_path / "codeact-files").mkdir()
    (tmp_path / "codeact-files/r.csv").write_text("mine")
    code = "import matplotlib.pyplot as plt; plt.plot([1]); open('r.csv', 'w').write('made')\n"
    code += "open('.envrc', 'w'); final_answer(1)"
    with ModelServer([python(code)]) as server:
        command = [*RUN, "Go", "--executor", "container"]
        env = os.environ | server.environment
        done = subprocess.run(
            command, input="", capture_output=True, text=True, cwd=tmp_path, env=env
        )
    assert "saved codeact-plots/plot-2.png" in done.stderr
    assert "saved codeact-files/r-2.csv" in done.stderr and "not saved: /tmp/.envrc." in done.stderr
    files = {path.name: path.read_text() for path in (tmp_path / "codeact-files").iterdir()}
    assert files == {"r.csv": "mine", "r-2.csv": "made"}
    saved = [path.read_bytes()[:4] for path in sorted((tmp_path / "codeact-plots").iterdir())]
    assert saved == [b"mine", b"\x89PNG"]


def test_exec_at_the_deadline(execute):
    status, out, _ = execute("print(1)\nwhile 1: pass", "--timeout", "1s", "--json")
    assert status == json.loads(out)["exit_code"] == 124 and json.loads(out)["stdout"] == "1\n"


@pytest.mark.parametrize(
    ("host", "guest"),
    [
        ("./data/", "data"),
        ("a/b.csv", "a/b.csv"),
        ("/srv/data", "/srv/data"),
        ("../up/notes", "notes"),
        ("/etc/hosts", "hosts"),
    ],
)
def test_a_path_keeps_its_name_where_it_can(host, guest):
    assert same_name(host, writable=False) == guest


def test_run_with_every_door(tmp_path, serve):
    (tmp_path / "in.txt").write_text("a")
    (tmp_path / "policy.toml").write_text('[env]\nWORD = "b"')
    site, mcp = serve(), [sys.executable, "-P", os.path.abspath("tests/support/mcp_server.py")]
    code = f"""
import os, urllib.request
{ESCAPE}
words = [open('in.txt').read(), os.environ['WORD'], stdin, str(add(1))]
words.append(urllib.request.urlopen('{site.url}').read().decode())
with open('out/words', 'w') as file: file.write(' '.join(words))
final_answer(' '.join(words))
"""
    flags = [
        "--read",
        "in.txt",
        "--write",
        "out",
        "--allow",
        site.address,
        "--policy",
        "policy.toml",
    ]
    with ModelServer(["Thinking.\n" + python(code)]) as server:
        done = subprocess.run(
            [*RUN, "Go", *flags, "--mcp", shlex.join(mcp), "--record", "run.jsonl"],
            input="c",
            capture_output=True,
            text=True,
            cwd=tmp_path,
            env=os.environ | server.environment,
        )
    assert (done.returncode, done.stdout) == (0, "a b c 2 hello\n"), done.stderr
    for shown in (
        "Thinking.",
        "| import os",
        "> \\x1b]0;title",
        "add(1) -> 2",
        "/out/words",
    ):
        assert shown in done.stderr
    assert "\x1b" not in done.stderr and (tmp_path / "out/words").read_text() == "a b c 2 hello"
    assert load_run(tmp_path / "run.jsonl").prediction.answer == "a b c 2 hello"


@pytest.mark.long
def test_a_piped_question_and_json():
    with ModelServer([python("final_answer({'q': question, 'n': float('nan')})")]) as server:
        env = os.environ | server.environment
        result = json.loads(subprocess.check_output([*RUN, "--json"], input=b"Why?\n", env=env))
    assert result["answer"] == {"q": "Why?", "n": None} and result["usage"]["calls"] == 1


@pytest.mark.parametrize("colour", [True, pytest.param(False, marks=pytest.mark.long)])
@pytest.mark.long
def test_in_a_terminal(colour, tmp_path, monkeypatch, capsys):
    script = [
        "I will \x1b]0;print it.\n" + python(f"{ESCAPE}; kept = 42; final_answer(kept)"),
        python("final_answer(f'{kept}!')"),
        "In prose.",
        python("final_answer(kept + 1)"),
    ]
    ours, theirs = pty.openpty()
    with ModelServer(script) as server:
        env = os.environ | server.environment | {"TERM": "xterm", "NO_COLOR": "" if colour else "1"}
        streams = dict.fromkeys(["stdin", "stdout", "stderr"], theirs)
        with subprocess.Popen(RUN, **streams, env=env, cwd=tmp_path) as process:
            os.close(theirs)
            os.write(ours, b"first\n/data/second\n/help\n/svae\nthird\n/save my chat\nexit\n")
            shown = b""
            with contextlib.suppress(OSError):
                while piece := os.read(ours, 4096):
                    shown += piece
        for name, value in server.environment.items():
            monkeypatch.setenv(name, value)
        assert main([*RUN[1:], "--resume", str(tmp_path / "my chat"), "go"]) == 0
    os.close(ours)
    assert process.returncode == 0 and b"42!" in shown and b"\x1b]0;" not in shown
    assert server.sent(0)["stream"] and shown.count(b"I will") == shown.count(b"In prose") == 1
    assert b"/save [FILE]" in shown and b"mean '/save'" in shown and b"--resume 'my chat'" in shown
    assert capsys.readouterr().out == "43\n" and "/data/second" in str(server.sent(3))
    assert (b"\x1b[36mprint" in shown, b"\x1b[0m" in shown) == (colour, colour)


def test_litellm_is_imported_behind_the_prompt(tmp_path):
    slow = "import os, time; os.write(1, b'importing'); time.sleep(600)"
    (tmp_path / "litellm.py").write_text(slow)
    ours, theirs = pty.openpty()
    streams = dict.fromkeys(["stdin", "stdout", "stderr"], theirs)
    with subprocess.Popen(RUN, **streams, env=os.environ | {"PYTHONPATH": tmp_path}) as process:
        os.close(theirs)
        shown = rest = b""
        while (b"importing" not in shown or b"? " not in rest) and has_more(ours):
            shown += os.read(ours, 4096)
            rest = shown.replace(b"importing", b"")  # it can land inside the prompt
        os.write(ours, b"/exit\n")
    os.close(ours)
    assert process.returncode == 0 and b"importing" in shown and b"? " in rest


def has_more(descriptor):
    return bool(select.select([descriptor], [], [], 30)[0])


@pytest.mark.long
def test_a_terminal_is_asked_before_a_destructive_tool():
    code = """
def attempt(table):
    try: return drop(table)
    except PermissionError as error: return str(error).rpartition(": ")[2]
final_answer([add(1), *map(attempt, ["late", "a\\x1b[2K", "b", "c"])])
"""
    mcp = shlex.join([sys.executable, "tests/support/mcp_server.py", "destructive"])
    flags, answers = ["Go", "--mcp", mcp, "--json"], [b"", b"n\n", b"Y\n", b"not c\n"]
    ours, theirs = pty.openpty()
    os.write(ours, b"y\n")  # typed before any question
    with ModelServer([python(code)] * 3) as server:
        streams = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": theirs}
        command, env = [*RUN, *flags, "--approve-timeout", "1.5s"], os.environ | server.environment
        with subprocess.Popen(command, **streams, env=env) as process:
            os.close(theirs)
            shown = b""
            for asked, answer in enumerate(answers):
                while shown.count(b"why not] ") == asked:
                    shown += os.read(ours, 4096)
                os.write(ours, answer)
            result = json.loads(process.stdout.read())["answer"]
        refused, unasked = (
            subprocess.run([*command, *more], input="", capture_output=True, env=env)
            for more in ([], ["--ask", "none"])
        )
    os.close(ours)
    refusals = "nobody answered in 1.5 s", "the user said no"
    assert result == [2, *refusals, ["b"], "not c"]
    assert rb"drop(table='a\x1b[2K')" in shown and b"\x1b" not in shown
    assert "--ask none" in json.loads(refused.stdout)["answer"][-1]
    assert b"--ask none" in refused.stderr
    assert len(json.loads(unasked.stdout)["answer"][-1]) == 4


@pytest.mark.parametrize(
    ("flags", "read"),
    [(["--write", "."], False), (["--write", ".", "--read", ".env"], True)],
    ids=["left out", "named"],
)
def test_a_key_beside_the_work_stays_out(tmp_path, monkeypatch, capsys, flags, read):
    monkeypatch.chdir(tmp_path)
    (tmp_path / ".env").write_text("KEY=canary")
    code = "import os; os.path.exists('.env') and print(open('.env').read())"
    assert main(["exec", "--executor", "pyodide", *flags, "-c", code]) == 0
    out, err = capsys.readouterr()
    assert ("canary" in out) == read and ("/tmp/.env" in err and "--read" in err) != read


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["run", "?"], "--model"),
        (["exec", "absent.py"], "No such file"),
        (["exec", "-", "--memory", "lots"], "is not a size"),
        (["exec", "-", "--read", "../a/x", "--read", "../b/x"], "Name one"),
        (["report", "absent.jsonl"], "No such file"),
    ],
)
def test_a_mistake_is_named(capsys, arguments, message):
    assert main(arguments) == 2 and message in capsys.readouterr().err


def test_a_scripts_arguments_may_follow_our_flags(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "s.py").write_text("import sys; open('here', 'w').write(' '.join(sys.argv[1:]))")
    flags = "--executor", "pyodide", "--write", "."
    assert main(["exec", "s.py", "a", *flags, "b", "--", "--verbose"]) == 0
    assert (tmp_path / "here").read_text() == "a b --verbose"
    (tmp_path / "s.py").write_text("open('here')")
    assert main(["exec", "s.py", *flags[:2]]) == 1 and "--read" in capsys.readouterr().err
