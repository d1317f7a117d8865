"""What a sandbox with `max_idle` has when its guest comes back."""

import asyncio
import contextlib

import pytest

from codeact import CodeActError, Policy, Sandbox
from tests.support.waiting import eventually

pytestmark = [pytest.mark.any_linux, pytest.mark.container]


def is_parked(box):
    return eventually(lambda: box.status == "parked")


def test_files_are_listed_while_the_guest_is_on_its_way_back(executor):
    slow = "import time\nclass Slow:\n def __reduce__(self): return time.sleep, (0.5,)\ns = Slow()"

    async def leave_early(box):
        with contextlib.suppress(TimeoutError):
            await asyncio.wait_for(box.arun("1"), 0.05)

    with Sandbox(executor, max_idle=0.2) as box:
        box.run(f"open('f.txt', 'w').close()\n{slow}")
        assert is_parked(box)
        asyncio.run(leave_early(box))
        assert [path.rpartition("/")[2] for path in box.list_files()] == ["f.txt"]


def test_a_large_value_that_went_with_its_guest_says_so(executor):
    with Sandbox(executor, max_idle=0.1) as box:
        result = box.run("'x' * 2_000_000")
        assert is_parked(box)
        with pytest.raises(CodeActError, match="parked"):
            _ = result.value
        assert box.status == "parked"


def test_a_value_that_crashes_an_idle_save_does_not_cost_the_files(executor):
    crash = "import os\nclass Crash:\n def __reduce__(self): os._exit(3)\nc = Crash()"
    with Sandbox(executor, max_idle=0.1, policy=Policy(checkpoints=False)) as box:
        box.run(f"open('f.txt', 'w').write('x')\n{crash}")
        assert eventually(lambda: box._core.work.state_notes.loss_for_caller)
        result = box.run("1")
        assert not result.ran and "Files are still there" in " ".join(result.notes)
        assert box.get("f.txt") == b"x"


@pytest.mark.parametrize("leaves_work", [False, True])
def test_only_a_renewal_that_leaves_work_in_the_write_paths_says_so(
    executor, tmp_path, leaves_work
):
    policy = Policy(write_paths={"/data": tmp_path}, exclude=["build"], lifetime=3, timeout=1)
    with Sandbox(executor, max_idle=0.1, policy=policy) as box:
        box.run("open('/data/build', 'w').close()" if leaves_work else "1")
        assert is_parked(box)
        notes = " ".join(box.run("1").notes)
        assert ("only what was saved for the user is back" in notes) == leaves_work


def test_a_renewal_names_the_loss_of_files_that_were_refused(executor, tmp_path):
    policy = Policy(write_paths={"/data": tmp_path}, lifetime=3, timeout=1)
    with Sandbox(executor, max_idle=0.1, policy=policy) as box:
        assert box.run("import os; os.symlink('/etc/passwd', '/data/link')").notes
        assert is_parked(box)
        assert "only what was saved for the user is back" in " ".join(box.run("1").notes)
