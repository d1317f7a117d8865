"""A start, transfers, tool calls and write-backs, each of which must be true or say that it failed.

Run as a module, it is a host to be killed.
"""

import sys
import time
from pathlib import Path

from codeact import CodeActError, Policy, Sandbox
from codeact_harness.executors import BY_NAME
from tests.support.executors import labelled

OLD, WHOLE = b"old", bytes(range(256)) * 40_000
DEADLINE = 10
STEP = """
import shutil
marker = sum(double(n) for n in range(100))
shutil.copy("in", "/out/saved")
marker
"""


def prepare(folder):
    (folder / "out").mkdir(parents=True)
    for name in ("fetched", "out/saved"):
        (folder / name).write_bytes(OLD)


def assert_no_half_file(folder, *, host_was_killed=False):
    found = {str(p.relative_to(folder)): p.read_bytes() for p in folder.rglob("*") if p.is_file()}
    # To replace a file takes a link and a rename, and the host may die between the two.
    spare = {name for name in found if host_was_killed and ".codeact-" in name}
    assert found.keys() - spare == {"fetched", "out/saved"} and len(spare) <= 1
    assert all(content in (OLD, WHOLE) for content in found.values())


def work(executor, folder):
    """Return the stage that told of a failure, or "none"."""
    policy = Policy(write_paths={"/out": folder / "out"}, timeout=DEADLINE)
    box = Sandbox(executor, tools={"double": lambda n: 2 * n}, policy=policy)

    def step():
        result = box.run(STEP)
        if result.status != "ok" or result.state != "kept":
            assert result.state == "lost" and result.notes, result
            assert result.status == "crashed" or result.value == 9900, result
            return False
        assert result.value == 9900 and (folder / "out/saved").read_bytes() == WHOLE
        return True

    def get():
        box.get("in", folder / "fetched")
        assert (folder / "fetched").read_bytes() == WHOLE

    stages = {"start": box.start, "put": lambda: box.put("in", WHOLE), "step": step, "get": get}
    try:
        for name, stage in stages.items():
            if not _passes(stage):
                return name
        return "none"
    finally:
        _passes(box.close)


def _passes(stage):
    started = time.monotonic()
    try:
        return stage() is not False
    except CodeActError:
        return False
    finally:
        assert time.monotonic() - started < DEADLINE + 5


if __name__ == "__main__":
    name, folder = sys.argv[1:]
    executor = BY_NAME[name]() if name in BY_NAME else labelled(name)
    executor.build()
    print("ready", flush=True)
    sys.exit(work(executor, Path(folder)) != "none")
