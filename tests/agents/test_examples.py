"""The examples run."""

import subprocess
import sys


def run_example(name, *arguments):
    return subprocess.check_output([sys.executable, f"examples/{name}.py", *arguments], text=True)


def test_research_agent():
    model, allowed, refused, answer = run_example("research_agent").splitlines()
    assert "scripted" in model and allowed.startswith("step 1: allowed 127.0.0.1:")
    assert (refused, answer) == ("step 2: refused citations.invalid:80", "Answer: Salt marshes")
