import os
import subprocess

import pytest

from codeact import Policy, PolicyError
from tests.support.checkouts import git, make, make_checkout
from tests.support.executors import ON_CLUSTER

TREE = "import os; sorted(f'{d}/{n}'[len(top) + 1:] for d, _, ns in os.walk(top) for n in ns)"


def test_exclude_works_both_ways(sandbox, tmp_path):
    for name in "read", "write":
        make(tmp_path / name, "a.py", "a.pyc", ".venv/lib/x", "sub/.venv/y", "build", "keep.pyc")
    os.mkfifo(tmp_path / "write/.venv/pipe")
    (tmp_path / "write/.venv/large").write_bytes(bytes(9 << 20))
    box = sandbox(
        read_paths={"/read": tmp_path / "read"},
        write_paths={"/write": tmp_path / "write"},
        exclude=[".venv", "*.pyc", "!keep.pyc", "build/"],
        disk="8m",
    )
    for top in "/read", "/write":
        assert box.run(TREE, {"top": top}).value == ["a.py", "build", "keep.pyc"]
    change = """
os.makedirs("/write/.venv/lib")
for name in ".venv/lib/x", "b.pyc", "b.py": open(f"/write/{name}", "w").write("guest")
"""
    assert box.run(change).notes == ()
    assert {path.name for path in (tmp_path / "write").glob("b.*")} == {"b.py"}
    assert (tmp_path / "write/.venv/lib/x").read_text() == "host"
    assert "/write/sub was not saved" in box.run("os.rmdir('/write/sub')").notes[0]
    assert (tmp_path / "write/sub/.venv/y").exists()
    assert ".venv, *.pyc" in box.environment.limits[-1]


@pytest.mark.parametrize(
    ("top", "inner", "mode"),
    [("/repo", "repo/out", 0o755), ("/tmp/repo", "repo/new", 0o700), ("/repo", "apart", 0o755)],
    ids=["mounted", "copied", "from elsewhere"],
)
def test_a_writable_folder_in_a_read_only_one(sandbox, tmp_path, top, inner, mode):
    make(tmp_path / "repo", "a.py", "out/old")
    (tmp_path / "repo").chmod(mode)
    name = os.path.basename(inner)
    box = sandbox(
        read_paths={top: tmp_path / "repo"}, write_paths={f"{top}/{name}": tmp_path / inner}
    )
    result = box.run(f"open('{top}/{name}/f', 'w').write(open('{top}/a.py').read())")
    assert result.notes == () and (tmp_path / inner / "f").read_text() == "host"
    assert box.run(f"open('{top}/a.py', 'w')").error.type in ("OSError", "PermissionError")
    assert ON_CLUSTER or box.run(f"open('{top}/b.py', 'w')").error


def test_other_overlaps_are_refused(sandbox, tmp_path):
    with pytest.raises(PolicyError, match="overlap"):
        Policy(write_paths={"/a": tmp_path}, read_paths={"/a/b": tmp_path})
    with pytest.raises(PolicyError, match="must be folders"):
        sandbox(read_paths={"/a": tmp_path}, write_paths={"/a/b.txt": tmp_path / "b.txt"})


@pytest.mark.container
def test_a_commit_starts_no_maintenance_that_would_outlive_it(box):
    done = box.exec("cd $(mktemp -d); git init -q; GIT_TRACE=1 git commit -q --allow-empty -m one")
    assert "git commit" in done.stderr and "maintenance" not in done.stderr


@pytest.mark.container
def test_the_guest_has_git_and_the_user_gets_the_files(sandbox, tmp_path):
    checkout = make_checkout(tmp_path)
    box = sandbox(write_paths={"/repo": checkout})
    before = {path: path.read_bytes() for path in checkout.glob(".git/**/*") if path.is_file()}
    done = box.exec("echo guest > a.py; git commit -qam second; git log --format=%s", cwd="/repo")
    assert (done.stdout, done.notes) == ("second\nfirst\n", ())
    assert box.exec("grep -r TOKEN /repo").exit_code == 1
    assert box.exec("rm -rf /repo/.git").notes == ()
    assert all(path.read_bytes() == data for path, data in before.items())
    assert git(checkout, "status", "--short") == " M a.py\n"
    assert any("commits and branches stay here" in line for line in box.environment.limits)


@pytest.mark.container
def test_or_a_patch_and_no_change(sandbox, tmp_path):
    checkout = make_checkout(tmp_path)
    box = sandbox(read_paths={"/src": checkout})
    box.exec("git clone -q /src repo; cd repo; echo guest > a.py; printf '\\0' > new")
    patch = box.exec("git add -A && git diff --cached --binary", cwd="repo").stdout_bytes
    assert git(checkout, "status", "--short") == ""
    subprocess.run(["git", "apply"], input=patch, cwd=checkout, check=True)
    assert (checkout / "a.py").read_text() == "guest\n" and (checkout / "new").read_text() == "\0"


@pytest.mark.long
def test_exclude_loses_no_moved_file_and_holds_in_an_inner_path(sandbox, tmp_path):
    make(tmp_path, "src/a", "src/b", "src/dir/c", "src/key")
    paths = {"read_paths": {"/repo": tmp_path}, "write_paths": {"/repo/src": tmp_path / "src"}}
    with pytest.raises(PolicyError, match="write '/key'"):
        sandbox(**paths, exclude=["/repo/src/key"])
    box = sandbox(**paths, exclude=["src/key", "*.bak", "build/"])
    assert box.run(TREE, {"top": "/repo/src"}).value == ["a", "b", "dir/c"]
    move = "os.rename('a', 'a.bak'); os.mkdir('build'); os.rename('dir', 'build/d'); os.remove('b')"
    (note,) = box.run(f"os.chdir('/repo/src'); {move}").notes
    assert note.endswith("/repo/src/a, /repo/src/dir/c.")
    assert sorted(os.listdir(tmp_path / "src")) == ["a", "dir", "key"]
    with box.fork() as fork:
        assert "not restored" not in str(fork.run("open('/repo/src/a', 'w').write('fork')").notes)
        with fork.fork() as second:
            assert second.get("/repo/src/a") == b"fork"


@pytest.mark.container
def test_gits_everyday_commands_lose_nothing(sandbox, tmp_path):
    checkout = make_checkout(tmp_path)
    make(checkout, "src/HEAD")
    (checkout / "tools/lint").chmod(0o755)
    git(checkout, "commit", "-qam", "executable")
    git(checkout, "checkout", "-qb", "build/1")
    git(checkout, "update-ref", "-m", "pull https://u:TOKEN@x.test", "refs/heads/old", "HEAD")
    (checkout / "a.py").write_text("uncommitted")
    box = sandbox(write_paths={".": checkout}, exclude=["build/"])
    assert box.exec("git status -s; grep -r TOKEN .git").stdout == " M a.py\n?? src/\n"
    assert "Pop or drop" in box.exec("git stash -u").notes[0]
    assert (checkout / "a.py").read_text() == "uncommitted"
    assert box.exec("git stash pop; echo new > src/new; rm -r tools").notes == ()
    assert box.exec("git checkout tools").notes == ()
    assert git(checkout, "status", "-su") == " M a.py\n?? src/HEAD\n?? src/new\n"
    box.restore(box.snapshot())
    assert "stashes" in box.exec("true").notes[0]
