import pytest

from codeact import Case, Judge, Policy, PolicyError

WHERE = "import os; os.getcwd(), os.path.expanduser('~')"


def test_relative_paths_start_at_the_home(sandbox, tmp_path):
    for name in ("in", "out"):
        (tmp_path / name).mkdir(0o755)
    (tmp_path / "in" / "a").write_text("read")
    paths = {"read_paths": {"in": tmp_path / "in"}, "write_paths": {"out": tmp_path / "out"}}
    box = sandbox(home="/home/user", **paths)
    assert box.run(WHERE).value == ("/home/user", "/home/user")
    box.put("b", b"put")
    box.run("with open('out/c', 'w') as file: file.write(open('in/a').read() + open('b').read())")
    assert (tmp_path / "out" / "c").read_text() == "readput"
    assert box.get("/home/user/b") == b"put" and list(box.list_files()) == ["/home/user/b"]
    assert "working folder is /home/user" in " ".join(box.environment.limits)


def test_a_snapshot_has_the_home_and_tmp(sandbox, executor):
    box = sandbox(home="/work")
    box.put("helper.py", b"RATE = 1")
    box.put("/tmp/a", b"a")
    box.run("import helper; helper.RATE = 2")
    with box.fork() as fork:
        assert fork.run("helper.RATE, open('/tmp/a').read()").value == (2, "a")
        assert fork.run(WHERE).value == ("/work", "/work") and fork.get("helper.py")


@pytest.mark.container
def test_programs_start_there_and_the_disk_is_shared(sandbox, executor):
    box = sandbox(home="/home/user", disk="16m")
    assert box.exec("pwd; echo ~").stdout == "/home/user\n" * 2
    fill = "for f in ~/a /tmp/a; do head -c 20M /dev/zero >$f; done; cat ~/a /tmp/a | wc -c"
    assert 14 << 20 < int(box.exec(fill).stdout) <= 16 << 20
    box.exec("rm ~/a /tmp/a")

    install = "d=$(python3 -m site --user-site); mkdir -p $d; echo 'N = 7' >$d/added.py"
    box.exec(install)
    assert box.run("import added; added.N").value == 7
    assert box.exec(["bash", "-lc", "echo $PATH"]).stdout.count("/.home/.local/bin") == 1
    judge = Judge(executor, policy=Policy(home="/home/user"))
    assert judge("import os; print(os.getcwd())", [Case(expected="/home/user")] * 2)


@pytest.mark.any_executor
def test_the_home_may_be_a_write_path(sandbox, tmp_path):
    box = sandbox(home="/project", write_paths={".": tmp_path})
    box.run("with open('a', 'w') as file: file.write('a')")
    assert [path.name for path in tmp_path.iterdir()] == ["a"]


@pytest.mark.parametrize(
    ("fields", "problem"),
    [
        ({"home": "user"}, "absolute"),
        ({"home": "/usr/me"}, "needs /usr/me for itself"),
        ({"home": "/"}, "needs / for itself"),
        ({"home": "/data/me", "write_paths": {"/data": "."}}, "lies within"),
        ({"home": "/data", "read_paths": {".": "."}}, "lies within"),
    ],
)
def test_a_wrong_home_is_refused(fields, problem):
    with pytest.raises(PolicyError, match=problem):
        Policy(**fields)


def test_steps_honour_pythonpath_also_after_a_restore(sandbox, tmp_path):
    (tmp_path / "finlib.py").write_text("RATE = 7")
    grant = {"read_paths": {"/team": tmp_path}}
    assert sandbox(**grant).run("import finlib").error.type == "ModuleNotFoundError"
    box = sandbox(**grant, env={"PYTHONPATH": "/nowhere:/team"})
    assert box.run("import sys, finlib; finlib.RATE").value == 7
    with box.fork() as fork:
        assert fork.run("finlib.RATE, sys.path.count('/team')").value == (7, 1)
