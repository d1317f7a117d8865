"""An agent fixes a failing test in a small repository that is made here, and returns a patch."""

import subprocess
import tempfile
from pathlib import Path

from _model import model

from codeact import CodeAct, Policy, printable

FILES = {
    "stats.py": "def median(xs):\n    return xs[len(xs) // 2]\n",
    "test_stats.py": (
        "import unittest\nfrom stats import median\n\n\nclass Median(unittest.TestCase):\n"
        "    def test_unsorted(self):\n        self.assertEqual(median([3, 1, 2]), 2)\n"
    ),
    ".gitignore": "__pycache__/\n",
}
TEST = "python -B -m unittest"
DIFF = "git add -A && git diff --cached --binary $(git -C /src rev-parse HEAD)"
SCRIPT = [
    f"```python\n!git clone -q /src repo && cd repo && git log --oneline && {TEST}\n```",
    f"```python\n!cd repo && sed -i 's/return xs/return sorted(xs)/' stats.py && {TEST}\n```",
    "```python\nfinal_answer('median did not sort its input')\n```",
]


def main(checkout: Path) -> None:
    for name, text in FILES.items():
        (checkout / name).write_text(text)
    git = ["git", "-C", str(checkout), "-c", "user.name=example", "-c", "user.email=a@localhost"]
    for arguments in "init -q", "add .", "commit -qm Start":
        subprocess.run([*git, *arguments.split()], check=True)

    policy = Policy(read_paths={"/src": checkout}, timeout=120)
    agent = CodeAct("task -> cause", lm=model(*SCRIPT), executor="container", policy=policy)
    with agent.conversation() as chat:
        answer = chat(task=f"Clone /src to ./repo, and make `{TEST}` pass there.")
        tests = chat.sandbox.exec(TEST, cwd="repo")
        patch = chat.sandbox.exec(DIFF, cwd="repo", max_output="16m")
    if patch.status != "ok" or patch.truncated:
        raise SystemExit(printable(f"There is no whole patch. {patch.stderr}"))
    print(printable(f"Cause: {answer.cause}\nTests: {tests.status}\n{patch.stdout}"))
    subprocess.run([*git, "apply", "--check"], input=patch.stdout_bytes, check=True)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        main(Path(folder))
