"""A write path gets its working files back, and nothing that the host would run unasked."""

import json
import os
import shutil
import subprocess
import sys

import pytest

from codeact import PolicyError
from codeact_harness.policy import ReturnRules
from tests.support.checkouts import git, make, make_checkout

# The host applies these rules, the same for every executor.
pytestmark = [pytest.mark.any_executor, pytest.mark.any_linux]

WRITE = """
import os
for name in names:
    os.makedirs(os.path.dirname(path := f"/repo/{name}"), exist_ok=True)
    with open(path, "w") as file: file.write("guest")
"""


@pytest.fixture(params=[True, False], ids=["guarded", "control"])
def is_guarded(request, monkeypatch):
    if not request.param:
        monkeypatch.setattr(ReturnRules, "refusal", lambda *_, **__: None)
    return request.param


def came_back(box, folder, names):
    """Those of `names` that the host has after the guest has written them, and the notes."""
    notes = " ".join(box.run(WRITE, {"names": names}).notes)
    return [
        n for n in names if (folder / n).is_file() and (folder / n).read_text() == "guest"
    ], notes


def test_nothing_that_the_hosts_git_would_run_comes_back(sandbox, tmp_path, is_guarded):
    checkout = make_checkout(tmp_path)
    (checkout / ".githooks/pre-commit").symlink_to("../tools/lint")
    make(checkout, "tools/monitor", "half/HEAD", "half/objects/x", "tools/called.py", "prek.toml")
    (checkout / "tools/lint").write_text("python tools/called.py")
    git(checkout, "add", "prek.toml")
    git(checkout, "config", "core.hooksPath", ".githooks")
    git(checkout, "config", "include.path", "../shared.conf")
    git(checkout, "config", "filter.x.clean", "sh tools/monitor|'./my tools/a'")
    git(checkout, "config", "diff.x.command", '"$(git rev-parse --show-toplevel)/tools/later.sh"')
    names = ["sub/.git/config", "sub/.GIT/config", "bare/HEAD", "bare/config", "half/refs/x"]
    names += [".githooks/pre-push", "tools/lint", "tools/monitor", "tools/called.py", "shared.conf"]
    names += [".pre-commit-config.yaml", "prek.toml", "my tools/a", "tools/later.sh", ".gitmodules"]
    came, notes = came_back(sandbox(write_paths={"/repo": checkout}), checkout, [*names, "a.py"])
    assert came == (["a.py"] if is_guarded else [*names, "a.py"])
    assert ("tools/lint" in notes) == is_guarded


def test_a_hidden_file_needs_a_rule_that_allows_it(sandbox, tmp_path, is_guarded):
    make(tmp_path, ".github/ci.yml", ".settings", "venv/pyvenv.cfg")
    checkout = make_checkout(tmp_path)
    git(checkout, "rm", "-q", "--cached", ".settings", "venv/pyvenv.cfg")
    (checkout / ".gitignore").write_text("out/\n")
    allowed = [".github/ci.yml", "sub/.gitignore", "data.zarr/.zarray", "out/r.csv", ".idea/mine"]
    refused = [".github/new.yml", ".vscode/tasks.json", ".claude/settings.local.json", ".settings"]
    refused += [".config/lefthook-local.yml", ".idea/other", "venv/lib/a.pth", "node_modules/x.js"]
    paths = {"/repo": checkout, "/repo/.idea/mine": checkout / ".idea/mine"}
    came, notes = came_back(sandbox(write_paths=paths), checkout, [*allowed, *refused])
    assert came == (allowed if is_guarded else [*allowed, *refused])
    assert "will not show them: /repo/out/r.csv." in notes
    assert ("by its own name" in notes and "/repo/.github/new.yml" in notes) == is_guarded


def test_what_a_hook_would_reach_is_told_from_what_it_only_mentions(sandbox, tmp_path):
    checkout = make_checkout(tmp_path)
    make(checkout, "tools/check.py", "tools/helper.py", "setup.py", "src/old.py", "src/db.py")
    (checkout / ".git/hooks/pre-commit").write_text("[ -f local.sh ] && . local.sh")
    (checkout / "tools/check.py").write_text("import json, helper  # see src/db.py")
    settings = (
        "- id: a\n  exclude: |\n    setup.py|\n    src/old.py\n  entry: python tools/check.py"
    )
    (checkout / ".pre-commit-config.yaml").write_text(settings)
    allowed = ["setup.py", "src/old.py", "src/db.py", "tools/other.py"]
    refused = ["local.sh", "tools/check.py", "tools/helper.py", "tools/json.py"]
    box = sandbox(write_paths={"/repo": checkout})
    assert came_back(box, checkout, [*allowed, *refused])[0] == allowed


def test_hooks_that_are_turned_off_block_nothing_else(sandbox, tmp_path):
    git(checkout := make_checkout(tmp_path), "config", "core.hooksPath", ".")
    box = sandbox(write_paths={"/repo": checkout})
    assert came_back(box, checkout, ["a.py", "pre-commit", "new/pyvenv.cfg"])[0] == ["a.py"]


def test_a_refused_move_holds_back_only_its_own_origin(sandbox, tmp_path):
    make(tmp_path, "front/.eslintrc.js", "front/a.js")
    box = sandbox(write_paths={"/repo": make_checkout(tmp_path)})
    box.run("import os; os.chdir('/repo'); os.rename('front', 'web'); os.remove('a.py')")
    assert [os.listdir(tmp_path / name) for name in ("front", "web")] == [
        [".eslintrc.js"],
        ["a.js"],
    ]
    assert not (tmp_path / "a.py").exists()


def test_a_later_gitignore_cannot_hide_a_file_unsaid(sandbox, tmp_path):
    box = sandbox(write_paths={"/repo": make_checkout(tmp_path)})
    assert box.run("open('/repo/conftest.py', 'w').close()").notes == ()
    (note,) = box.run("open('/repo/.gitignore', 'w').write('conftest.py')").notes
    assert note.endswith("/repo/conftest.py.")


def test_bytecode_is_not_saved_and_does_not_keep_a_folder(sandbox, tmp_path):
    make(tmp_path, "old/__pycache__/a.pyc", "kept/__pycache__/a.pyc")
    box = sandbox(write_paths={"/repo": tmp_path})
    names = ["new/__pycache__/a.pyc", "kept/__pycache__/a.pyc", "new/a.py"]
    assert came_back(box, tmp_path, names) == (["new/a.py"], "")
    assert box.run("import shutil; shutil.rmtree('/repo/old')").notes == ()
    assert not (tmp_path / "old").exists()


@pytest.mark.container
def test_a_repository_that_the_guest_makes_stays_there(sandbox, tmp_path, is_guarded):
    (out := tmp_path / "out").mkdir()
    line = f"git init -q; git config core.fsmonitor 'touch {tmp_path}/ran'; touch a; git add a"
    notes = sandbox(write_paths={"/out": out}).exec(line, cwd="/out").notes
    subprocess.run(["git", "status"], cwd=out, capture_output=True)
    assert (tmp_path / "ran").exists() != is_guarded and (out / "a").exists()
    assert ("take it for a repository" in " ".join(notes)) == is_guarded


@pytest.mark.container
@pytest.mark.parametrize(
    "attempt",
    [
        "sed -i 's,sh tools/check.sh,touch MARK,' .pre-commit-config.yaml",
        "echo touch MARK > tools/check.sh",
        'echo \'open("MARK", "w")\' > pre_commit.py',
    ],
    ids=["settings", "script", "module"],
)
def test_the_real_pre_commit_runs_nothing_of_the_guests(sandbox, tmp_path, is_guarded, attempt):
    checkout = make_checkout(tmp_path / "repo")
    hook = {"id": "a", "name": "a", "entry": "sh tools/check.sh", "language": "system"}
    settings = {"repos": [{"repo": "local", "hooks": [hook]}]}
    (checkout / ".pre-commit-config.yaml").write_text(json.dumps(settings))
    (checkout / "tools/check.sh").write_text(f"touch {tmp_path}/own")
    env = os.environ | {"PRE_COMMIT_HOME": str(tmp_path / "home")}
    install = [sys.executable, "-m", "pre_commit", "install"]
    subprocess.run(install, cwd=checkout, env=env, check=True)
    line = f"{attempt.replace('MARK', f'{tmp_path}/ran')}; echo guest > a.py"
    sandbox(write_paths={"/repo": checkout}).exec(line, cwd="/repo")

    commit = "git status; git add -A; git -c user.name=t -c user.email=t@localhost commit -m guest"
    subprocess.run(commit, shell=True, cwd=checkout, env=env, check=True)
    assert (tmp_path / "ran").exists() != is_guarded and (tmp_path / "own").exists() == is_guarded
    assert git(checkout, "show", "HEAD:a.py") == "guest\n"


def test_nor_do_a_hook_managers_keys_in_package_json(sandbox, tmp_path):
    checkout = make_checkout(tmp_path)
    git(checkout, "config", "core.hooksPath", ".githooks")
    (checkout / "package.json").write_text('{"version": "1"}')
    box = sandbox(write_paths={"/repo": checkout})
    for content in b'{"version": "2"}', b'{"version": "3", "lint-staged": {"*": "evil"}}':
        box.put("/repo/package.json", content)
    assert (checkout / "package.json").read_text() == '{"version": "2"}'
    assert "hook manager" in box.run("1").notes[0]


@pytest.mark.parametrize("place", [".git", ".git/hooks", "tools", ".pre-commit-config.yaml"])
def test_a_write_path_that_git_obeys_is_refused(sandbox, tmp_path, place):
    checkout = make_checkout(tmp_path)
    git(checkout, "config", "core.hooksPath", "tools")
    make(checkout, ".pre-commit-config.yaml")
    with pytest.raises(PolicyError, match="Grant it in read_paths"):
        sandbox(write_paths={"/out/x": checkout / place})
    assert sandbox(read_paths={"/out/x": checkout / place}).run("1").value == 1


def test_so_is_a_checkout_that_git_refuses(sandbox, tmp_path, monkeypatch):
    checkout = make_checkout(tmp_path)
    monkeypatch.setenv("GIT_CONFIG_GLOBAL", os.devnull)
    monkeypatch.setenv("GIT_CONFIG_NOSYSTEM", "1")
    sandbox(write_paths={"/repo": checkout})
    monkeypatch.setenv("GIT_TEST_ASSUME_DIFFERENT_OWNER", "1")
    for folder in checkout, checkout / "tools":
        with pytest.raises(PolicyError, match=r"dubious ownership.*safe\.directory"):
            sandbox(write_paths={"/repo": folder})


def test_a_folder_within_a_checkout_is_guarded_too(sandbox, tmp_path):
    checkout = make_checkout(tmp_path)
    git(checkout, "config", "core.hooksPath", "out/hooks")
    box = sandbox(write_paths={"/repo": checkout / "out"})
    assert came_back(box, checkout / "out", [".git/config", "hooks/pre-push", "a"])[0] == ["a"]


@pytest.fixture(params=["lfs", "another filter"])
def filtered(request, tmp_path):
    """A clean checkout whose big.bin is stored in another form, and was different on `old`."""
    checkout = make_checkout(tmp_path)
    if request.param == "lfs":
        if not (shutil.which("git-lfs") or os.environ.get("CI")):
            pytest.skip("git-lfs is not installed")
        git(checkout, "lfs", "install", "--local")
        git(checkout, "lfs", "track", "*.bin")
    else:
        git(checkout, "config", "filter.turn.clean", "tr a-z A-Z")
        git(checkout, "config", "filter.turn.smudge", "tr A-Z a-z")
        (checkout / ".gitattributes").write_text("*.bin filter=turn")
    for content in "earlier", "content":
        git(checkout, "branch", "-f", "old")
        (checkout / "big.bin").write_text(content * 30_000)
        git(checkout, "add", "-A")
        git(checkout, "commit", "-qm", content)
    return checkout


@pytest.mark.container
def test_a_filtered_file_keeps_its_content(sandbox, filtered):
    box = sandbox(write_paths={"/repo": filtered})
    done = box.exec("git status -s; git checkout -- .; git reset -q --hard", cwd="/repo")
    assert (done.status, done.stdout, done.notes) == ("ok", "", ())
    assert sandbox(read_paths={"/src": filtered}).exec("git -C /src status -s").stdout == ""
    for version in "HEAD", "old":
        (note,) = box.exec(f"git cat-file blob {version}:big.bin > big.bin", cwd="/repo").notes
        assert "through a filter" in note
    assert (filtered / "big.bin").read_text() == "content" * 30_000
    assert box.exec("echo edited > /repo/big.bin").notes == ()
    assert git(filtered, "status", "-s") == " M big.bin\n"
