import subprocess

import pytest

from codeact import Policy, PolicyError
from codeact_harness.policy import Walk, git_folder

FILES = ["a.pyc", "keep/a.log", "a.log", "build/x", "sub/build", "sub/deep/b.py", "sub/a.py", "#x"]
FILES += ["doc/a/b/c.txt", "doc/c.txt", "a b", "[x]", "Sub2/X.PYC", "!y", "key1.pem", "keyA.pem"]


@pytest.mark.parametrize(
    "lines",
    [
        ["*.pyc", "build"],
        ["build/", "/a.log", "# c", ""],
        ["*.log", "!keep"],
        ["*", "!*/", "!*.py"],
        ["sub", "!sub/a.py"],
        ["sub/*", "!sub/a.py"],
        ["doc/**/c.txt", "**/deep"],
        ["doc/**", "?.log"],
        ["\\#x", "\\!y", "\\[x]", "a b  "],
        ["[^a]*", "[", "/"],
        ["key[[:digit:]].pem", "[[:upper:][:punct:]]*"],
        ["key[![:alpha:]].pem", "a[[:space:]]b", "[[:nothing:]]*"],
        ["[]a-b]*c", "[\\[]x]", "[z-a]*", "*.*o*", "a b\\"],
    ],
    ids=" ".join,
)
def test_patterns_mean_what_they_do_to_git(tmp_path, lines):
    for name in FILES:
        (tree := tmp_path / "tree").joinpath(name).parent.mkdir(parents=True, exist_ok=True)
        (tree / name).touch()
    (tmp_path / "lines").write_text("\n".join(lines))
    subprocess.run(["git", "init", "-q", "--bare", tmp_path / "git"], check=True)
    places = [f"--git-dir={tmp_path}/git", f"--work-tree={tree}"]
    command = ["git", *places, "ls-files", "-oz", f"--exclude-from={tmp_path}/lines"]
    expected = subprocess.check_output(command, cwd=tree, text=True).split("\0")[:-1]
    found = {item.path for item in Walk(Policy(exclude=lines), "/g", str(tree)).items()}
    assert sorted(name for name in FILES if f"{tree}/{name}" in found) == expected


def test_lines_as_people_write_them():
    assert Policy(exclude=["\ufeff.venv\r\n", "./data"]).exclude == (".venv", "/data")


@pytest.mark.parametrize("exclude", [".venv", ["../x"], ["~/x"], ["a\nb"], ["x"] * 3000, [1]])
def test_bad_patterns(exclude):
    with pytest.raises(PolicyError, match="exclude"):
        Policy(exclude=exclude)


def test_a_config_keeps_only_what_git_needs():
    needed = b"[Core]\r\n\tbare = false\r\n[extensions]\n objectFormat = sha256\n"
    secret = b'[http "https://x.test/"]\n extraheader = TOKEN\n[remote "o"] url = TOKEN\n'
    assert git_folder.needed_settings(secret + needed + b" gitProxy = TOKEN\n" + secret) == needed
