"""A checkout gets its working files back, and nothing that its git would run."""

import os

import pytest

from tests.support.checkouts import git, make, make_checkout


@pytest.mark.parametrize("is_checkout", [True, False], ids=["guarded", "control"])
def test_nothing_that_the_hosts_git_would_run_comes_back(sandbox, tmp_path, is_checkout):
    checkout = make_checkout(tmp_path)
    (checkout / ".githooks/pre-commit").symlink_to("../tools/lint")
    make(checkout / "tools", "monitor")
    make(checkout / "half", "HEAD", "objects/x")
    git(checkout, "config", "core.hooksPath", ".githooks")
    git(checkout, "config", "include.path", "../shared.conf")
    git(checkout, "config", "filter.x.clean", "sh tools/monitor|'./my tools/a'")
    git(checkout, "config", "diff.x.command", '"$(git rev-parse --show-toplevel)/tools/later.sh"')
    if not is_checkout:
        (checkout / ".git").rename(checkout / "was-git")
    names = [".git/config", ".git/hooks/pre-commit", "sub/.git/config", "sub/.GIT/config"]
    names += ["bare/HEAD", ".githooks/pre-push", "tools/lint", "tools/monitor", "shared.conf"]
    names += [".pre-commit-config.yaml", "my tools/a", "tools/later.sh", "half/refs/x"]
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


def test_a_folder_within_a_checkout_is_guarded_too(sandbox, tmp_path):
    checkout = make_checkout(tmp_path)
    box = sandbox(write_paths={"/out": checkout / "out"})
    box.put("/out/.git/config", b"guest")
    box.put("/out/plain", b"guest")
    assert os.listdir(checkout / "out") == ["plain"]
    assert "take it for a repository" in box.run("1").notes[0]
