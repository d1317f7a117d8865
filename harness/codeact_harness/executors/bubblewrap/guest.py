"""One fork of a parent, with framed messages on its stdin and stdout, and stops on its stderr."""

import contextlib
import ctypes
import marshal
import os
import secrets
import select
import signal
import socket
from collections.abc import Iterator, Sequence

from codeact_harness.common.forks import keep_from_forks
from codeact_harness.common.stream import Stream
from codeact_harness.errors import ExecutorError, PolicyError
from codeact_harness.executors.bubblewrap import keeper, parents, preflight
from codeact_harness.executors.bubblewrap.cgroups import Cgroup
from codeact_harness.executors.bubblewrap.parent import ParentGone
from codeact_harness.executors.bubblewrap.plan import Plan
from codeact_harness.executors.framed import FramedGuest
from codeact_harness.executors.linux import rules
from codeact_harness.executors.linux.layout import scratch_sizes
from codeact_harness.executors.linux.mounts import check_mounts
from codeact_harness.policy import PathGrant, Policy
from codeact_harness.results import Stats
from codeact_proto import CHUNK_SIZE
from codeact_proto.parent import MAX_MESSAGE, Layout
from codeact_proto.v1.executor_pb2 import Ready, StopRequest

_PIDFD_SEND_SIGNAL = 424  # conda's Python has no function for it
_syscall = ctypes.CDLL(None).syscall
_DYING_TIME_MS = 30_000
_KEPT_STDERR = 4096
_MAX_LINES = 200


class ForkedGuest(FramedGuest):
    """If it cannot be started, nothing of it is left when the error is raised."""

    def __init__(self, plan: Plan, policy: Policy, grants: Sequence[PathGrant]) -> None:
        self.name = f"codeact-{secrets.token_hex(8)}"
        self.grants = grants
        self._policy = policy
        self._stderr = b""
        self._has_answered = False
        with contextlib.ExitStack() as cleanup:
            self._shared = parents.join(plan, self.name)
            cleanup.callback(self._shared.leave, self.name)
            self._cgroup = Cgroup(self._shared.parent.group, self.name)
            cleanup.callback(self._cgroup.remove)
            try:
                self._pidfd = self._fork(cleanup)
            except (ParentGone, OSError) as error:
                group = self._shared.parent.group.values()
                if isinstance(error, ParentGone) or not all(
                    os.path.isdir(f"{folder}/{keeper.PARENT}") for folder in group
                ):
                    self._shared.retire()
                    raise ParentGone from None
                raise ExecutorError(
                    f"Cannot set up a guest: {error}. Linux must have that limit, and it must lie "
                    "within those of this process's own cgroup."
                ) from None
            cleanup.callback(self._kill)
            super().__init__(Stream(self._stdout, self._stdin))
            self._cleanup = cleanup.pop_all()

    def _fork(self, cleanup: contextlib.ExitStack) -> int:
        self._cgroup.make(self._policy)
        with contextlib.ExitStack() as theirs:
            # One for each way, since a reader wakes whoever waits at the other end of its socket.
            ours = []
            given = []
            for kind in (socket.SOCK_STREAM, socket.SOCK_STREAM, socket.SOCK_SEQPACKET):
                our_end, their_end = socket.socketpair(type=kind)
                ours.append(cleanup.enter_context(our_end))
                given.append(theirs.enter_context(their_end))
            for end in (*ours, *given):
                keep_from_forks(end)
                end.setblocking(True)  # whatever socket.setdefaulttimeout says
                end.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, CHUNK_SIZE)
            self._stdin, self._stdout, self._stops = ours
            self._stops.setblocking(False)
            self._stops.send(marshal.dumps(tuple(self._layout())))
            tasks = [theirs.enter_context(open(one, "wb", 0)) for one in self._cgroup.tasks_files()]
            descriptors = [end.fileno() for end in given] + [file.fileno() for file in tasks]
            return self._shared.parent.fork(self.name, descriptors)

    def _layout(self) -> Layout:
        return Layout(
            scratch_sizes(self._policy, self.grants),
            [grant.guest for grant in self.grants if not grant.why_copied],
            list(filter(None, self._cgroup.folders)),
            rules.OPEN_FILES,
        )

    @property
    def pid(self) -> int:
        """The supervisor's, as the host sees it."""
        return int(_fields(f"/proc/self/fdinfo/{self._pidfd}")["Pid"])

    def check(self, ready: Ready) -> None:
        self._has_answered = True
        check_mounts(self.grants, ready)
        problems = rules.unmet(self._policy, self.grants, ready.confinement)
        try:
            problems += self._seen_from_outside()
        except OSError:
            raise ExecutorError("The guest stopped while starting. Try again.") from None
        if problems:
            self._shared.retire()
            raise PolicyError(
                f"bubblewrap did not enforce the policy, so nothing ran: {'; '.join(problems)}. "
                "Run `codeact doctor --executor bubblewrap`."
            )

    def _seen_from_outside(self) -> Iterator[str]:
        """From inside, root looks like any user, and any cgroup like one's own."""
        pid = self.pid
        status = _fields(f"/proc/{pid}/status")
        if "0" in status["Uid"].split():
            yield "the guest is the machine's root"
        if not self._cgroup.holds(pid):
            yield "the guest is not in its cgroup"

    def stop_step(self, step: int, *, kill: bool) -> None:
        self._stop(StopRequest(step=step, kill=kill))

    def stop_program(self, program: int) -> None:
        self._stop(StopRequest(program=program))

    def measure(self) -> Stats | None:
        try:
            return self._cgroup.measure()
        except OSError:
            return Stats()

    def disconnect(self) -> None:
        super().disconnect()
        self._send_kill()

    def close(self) -> None:
        self._cleanup.close()

    def stderr_tail(self) -> str:
        return self._stderr.decode(errors="replace")

    def start_remedy(self) -> str:
        return preflight.start_remedy() or "Check the policy's memory and processes."

    def _stop(self, request: StopRequest) -> None:
        if self._is_disconnected:  # A thread is closing the socket.
            return
        with contextlib.suppress(OSError):
            self._stops.send(request.SerializeToString())

    def _send_kill(self) -> None:
        _syscall(_PIDFD_SEND_SIGNAL, self._pidfd, signal.SIGKILL.value, None, 0)

    def _kill(self) -> None:
        """Linux ends all in a namespace with its PID 1, and reports that one last."""
        self._send_kill()
        ended = select.poll()
        ended.register(self._pidfd, select.POLLIN)
        ended.poll(_DYING_TIME_MS)
        os.close(self._pidfd)
        # Neither a reset nor an empty message is the end of what it said.
        for _ in range(0 if self._has_answered else _MAX_LINES):
            with contextlib.suppress(OSError):
                self._stderr = (self._stderr + self._stops.recv(MAX_MESSAGE))[-_KEPT_STDERR:]


def _fields(path: str) -> dict[str, str]:
    return dict(line.partition(":")[::2] for line in keeper.read(path).splitlines())
