"""Saves the interpreter's state and the scratch files as a stream, and restores them from one.

Users keep these streams, so later releases must read what `saving` writes.
"""

import contextlib
import shutil
import sys
from collections.abc import Iterator, Mapping, Sequence
from itertools import islice

from codeact_guest.kernel.calls import Calls
from codeact_guest.kernel.snapshot import restoring, saving
from codeact_guest.kernel.snapshot.job import GiveWay, Host, Job
from codeact_guest.kernel.snapshot.records import Reader, Writer
from codeact_proto import MAX_NAMED
from codeact_proto.v1.plain import Named, SnapshotDone, SnapshotTask

# The supervisor's memory and Linux's own.
_OTHERS = 40 << 20
# What a piece of a container and the chunks on their way need.
_LEAST_ROOM = 12 << 20


def carry_out(
    task: SnapshotTask, calls: Calls, tools: Mapping[str, object], host: Host
) -> SnapshotDone:
    job = Job(task, vars(sys.modules["__main__"]), calls, tools, host)
    if task.restores:
        restoring.restore(job, Reader(host.next_chunk))
        return SnapshotDone(task.number, skipped=_named(job.skipped))
    try:
        with _within(task.memory, task.folders):
            variables = saving.save(job, Writer(job))
    except GiveWay:
        return SnapshotDone(task.number, gave_way=True)
    return SnapshotDone(task.number, skipped=_named(job.skipped), variables=_named(variables))


@contextlib.contextmanager
def _within(memory: int, folders: Sequence[str]) -> Iterator[None]:
    """Meanwhile an allocation fails before Linux would kill us, which would cost the state."""
    with contextlib.ExitStack() as undo:
        with contextlib.suppress(ImportError, OSError, KeyError, ValueError):  # There is no Linux.
            import resource

            with open("/proc/self/status") as file:
                rows = [line.split() for line in file if "kB" in line]
            sizes = {row[0]: int(row[1]) << 10 for row in rows}
            files = sum(shutil.disk_usage(folder).used for folder in folders)
            room = max(memory - sizes["RssAnon:"] - files - _OTHERS, _LEAST_ROOM)
            limits = resource.getrlimit(resource.RLIMIT_DATA)
            resource.setrlimit(resource.RLIMIT_DATA, (sizes["VmData:"] + room, limits[1]))
            undo.callback(resource.setrlimit, resource.RLIMIT_DATA, limits)
        yield


def _named(texts: Mapping[str, str]) -> list[Named]:
    some = islice(texts.items(), MAX_NAMED - 1)
    named = [Named(_short(name), _short(text)) for name, text in some]
    if len(texts) > len(named):
        named.append(Named(f"{len(texts) - len(named)} more", "too many to name"))
    return named


def _short(text: str) -> str:
    return text[:300].encode("utf-8", "backslashreplace").decode()[:300]
