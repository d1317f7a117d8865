import os
import subprocess

import pytest

from codeact import Policy, PolicyError
from tests.support.executors import ON_CLUSTER

TREE = "import os; sorted(f'{d}/{n}'[len(top) + 1:] for d, _, ns in os.walk(top) for n in ns)"


def make(folder, *names):
    for name in names:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text("host")
    for path in (folder, *folder.rglob("*")):
        path.chmod(0o755 if path.is_dir() else 0o644)


def git(folder, *arguments):
    who = ["-c", "user.name=t", "-c", "user.email=t@localhost"]
    return subprocess.check_output(["git", *who, *arguments], cwd=folder, text=True)


@pytest.fixture
def checkout(tmp_path):
    make(tmp_path, "a.py", "tools/lint", ".githooks/pre-push", "shared.conf")
    for command in (
        "init -q",
        "add .",
        "commit -qm first",
        "remote add origin https://u:TOKEN@x.test",
    ):
        git(tmp_path, *command.split())
    return tmp_path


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
def test_the_guest_has_git_and_the_user_gets_the_files(sandbox, checkout):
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
def test_or_a_patch_and_no_change(sandbox, checkout):
    box = sandbox(read_paths={"/src": checkout})
    box.exec("git clone -q /src repo; cd repo; echo guest > a.py; printf '\\0' > new")
    patch = box.exec("git add -A && git diff --cached --binary", cwd="repo").stdout_bytes
    assert git(checkout, "status", "--short") == ""
    subprocess.run(["git", "apply"], input=patch, cwd=checkout, check=True)
    assert (checkout / "a.py").read_text() == "guest\n" and (checkout / "new").read_text() == "\0"


@pytest.mark.parametrize("is_checkout", [True, False], ids=["guarded", "control"])
def test_nothing_that_the_hosts_git_would_run_comes_back(sandbox, checkout, is_checkout):
    (checkout / ".githooks/pre-commit").symlink_to("../tools/lint")
    make(checkout / "tools", "monitor")
    git(checkout, "config", "core.hooksPath", ".githooks")
    git(checkout, "config", "include.path", "../shared.conf")
    git(checkout, "config", "filter.x.clean", "sh tools/monitor")
    if not is_checkout:
        (checkout / ".git").rename(checkout / "was-git")
    names = [".git/config", ".git/hooks/pre-commit", "sub/.git/config", "sub/.GIT/config"]
    names += ["bare/HEAD", ".githooks/pre-push", "tools/lint", "tools/monitor", "shared.conf"]
    names += [".pre-commit-config.yaml"]
    write = """
import os
for name in names:
    os.makedirs(os.path.dirname(path := f"/repo/{name}"), exist_ok=True)
    with open(path, "w") as file: file.write("guest")
"""
    result = sandbox(write_paths={"/repo": checkout}).run(write, {"names": [*names, "a.py"]})
    came = [n for n in names if (checkout / n).exists() and (checkout / n).read_text() == "guest"]
    assert came == ([] if is_checkout else names) and (checkout / "a.py").read_text() == "guest"
    assert ("tools/lint" in " ".join(result.notes)) == is_checkout


def test_a_folder_within_a_checkout_is_guarded_too(sandbox, checkout):
    box = sandbox(write_paths={"/out": checkout / "out"})
    box.put("/out/.git/config", b"guest")
    box.put("/out/plain", b"guest")
    assert os.listdir(checkout / "out") == ["plain"]
    assert "take it for a repository" in box.run("1").notes[0]
