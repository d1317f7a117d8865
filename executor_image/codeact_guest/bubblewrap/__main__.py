"""The warm parent: `python -m codeact_guest.bubblewrap [MODULE ...]`.

All that it holds is in every guest. So it reads nothing from the host but the names of cgroups.
"""

import gc
import marshal
import os
import signal
import socket
import sys
import traceback
from typing import NoReturn

# The supervisor would import these when it needs them, in each guest.
import codeact_guest.supervisor.services.watcher  # noqa: F401
from codeact_guest import manifest, worker
from codeact_guest.bubblewrap import isolation, libc, preloading, seeding
from codeact_guest.kernel.warmup import warm_up
from codeact_guest.launcher import script
from codeact_guest.linux import confinement, seccomp
from codeact_guest.supervisor import startup
from codeact_guest.supervisor.steps.processes import Processes
from codeact_guest.supervisor.transport import framed
from codeact_proto.descriptors import send_descriptors
from codeact_proto.parent import CGROUPS, MAX_MESSAGE, READY, Layout

# Three streams, and a file for each hierarchy of cgroups.
_MAX_DESCRIPTORS = 7


def main() -> None:
    if os.getpid() != 1:
        sys.exit("The parent must be PID 1, like the guests that take over its idea of itself.")
    os.umask(0o022)
    startup.add_user_programs()
    host = socket.socket(fileno=os.dup(0))
    null = os.open(os.devnull, os.O_RDONLY)
    os.dup2(null, 0)
    os.close(null)
    if problem := preloading.preload(sys.argv[1:]):
        host.send(problem[:1000].encode(errors="replace"))
        os._exit(1)
    _warm_up()
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)  # Linux reaps the guests
    host.send(READY)
    while True:
        cgroup, descriptors, _, _ = socket.recv_fds(host, MAX_MESSAGE, _MAX_DESCRIPTORS)
        if not cgroup:
            os._exit(0)
        try:
            _fork(host, os.fsdecode(cgroup), descriptors)
        except OSError as error:
            host.send(str(error).encode())
        finally:
            for descriptor in descriptors:
                os.close(descriptor)


def _warm_up() -> None:
    """What is done here no guest has to do, and no page of it is copied for a guest."""
    manifest.introduction()
    confinement.measure(has_own_user=False)
    seccomp.own_filter()
    seccomp.trial_filter()
    script.warm_up()
    warm_up()
    gc.collect()
    gc.freeze()
    libc.release_free_memory()


def _fork(host: socket.socket, name: str, descriptors: list[int]) -> None:
    streams = descriptors[:3]
    tasks_files = descriptors[3:]
    cgroup = None if tasks_files else os.open(f"{CGROUPS}/{name}", os.O_PATH)
    try:
        pidfd = libc.clone(isolation.AT_FORK, cgroup)
    finally:
        if cgroup is not None:
            os.close(cgroup)
    if pidfd is None:
        host.close()
        _become_guest(streams, tasks_files)
    try:
        send_descriptors(host, READY, [pidfd])
    finally:
        os.close(pidfd)


def _become_guest(streams: list[int], tasks_files: list[int]) -> NoReturn:
    try:
        for number, descriptor in enumerate(streams):
            os.dup2(descriptor, number)
            os.close(descriptor)
        os.setsid()
        isolation.isolate(Layout(*marshal.loads(os.read(2, MAX_MESSAGE))), tasks_files)
        startup.protect_self()
        found = startup.confine(has_own_user=False)
        framed.serve(Processes(found.memory, seeding.reseed), found, _become_worker)
    except BaseException:
        traceback.print_exc()
    finally:
        os._exit(1)


def _become_worker(oom_score: int) -> None:
    seeding.reseed()
    worker.main(oom_score)


main()
