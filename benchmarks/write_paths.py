"""What a write path adds to a step."""

import contextlib
import functools
import tempfile
import time
from pathlib import Path

from benchmarks.measure import interleave, report, timed
from benchmarks.steps import DATA_STACK, after_a_pause, step
from codeact import Policy, Sandbox

CREATE = """
import os
for n in range(count):
    if n % 500 == 0:
        os.mkdir(folder := f"{top}/{n}")
    with open(f"{folder}/{n}.txt", "w") as file:
        file.write(f"This is file {n}.\\n")
"""
EDIT = "with open('/out/0/0.txt', 'a') as file: file.write('.')\n"


def create_locally(folder: str, count: int) -> None:
    exec(CREATE, {"top": folder, "count": count})


def locally(count: int) -> float:
    with tempfile.TemporaryDirectory() as folder:
        return timed(lambda: create_locally(folder, count))()


def in_a_sandbox(count: int, **policy: str) -> float:
    """Until the files are on the host."""
    with (
        tempfile.TemporaryDirectory() as folder,
        Sandbox("container", policy=Policy(write_paths={"/out": folder}, **policy)) as box,
    ):
        box.run("pass")
        started = time.perf_counter()
        result = box.run(CREATE, {"top": "/out", "count": count})
        seconds = time.perf_counter() - started
        assert (result.status, result.notes) == ("ok", ()), result
        assert sum(1 for _ in Path(folder).glob("*/*.txt")) == count
    return seconds


def paced_steps() -> None:
    with contextlib.ExitStack() as stack:

        def sandbox(files: int | None, first: str = "pass") -> Sandbox:
            paths = {}
            if files is not None:
                paths["/out"] = stack.enter_context(tempfile.TemporaryDirectory())
                create_locally(paths["/out"], files)
            box = stack.enter_context(Sandbox("container", policy=Policy(write_paths=paths)))
            assert box.run(first).status == "ok"
            return box

        large = sandbox(10_000)
        steps = {
            "no write path": functools.partial(step, sandbox(None)),
            "an empty one": functools.partial(step, sandbox(0)),
            "an empty one, with the data stack": functools.partial(step, sandbox(0, DATA_STACK)),
            "10,000 unchanged files": functools.partial(step, large),
            "10,000 files, and it changes one": functools.partial(step, large, EDIT),
        }
        paced = {name: functools.partial(after_a_pause, timed(one)) for name, one in steps.items()}
        report("Step with a write path, 50 ms apart", interleave(paced, rounds=10, turn=0.6))


def main() -> None:
    paced_steps()
    contenders = {
        "5,000, locally": lambda: locally(5000),
        "5,000, in a write path": lambda: in_a_sandbox(5000),
        "50,000, locally": lambda: locally(50_000),
        # Each takes a page of the guest's memory, however small it is.
        "50,000, in a write path": lambda: in_a_sandbox(50_000, disk="512m", memory="1g"),
    }
    report("Creating small files", interleave(contenders, rounds=5))
