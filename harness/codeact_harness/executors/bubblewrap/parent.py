"""One warm parent, with the keeper and the bubblewrap around it."""

import contextlib
import errno
import json
import os
import select
import socket
import subprocess
import sys
import tempfile
import threading
from collections.abc import Sequence

from codeact_harness.common import logger, printable
from codeact_harness.errors import ConfigError, ExecutorError
from codeact_harness.executors.bubblewrap import cgroups, keeper, preflight, syscalls
from codeact_harness.executors.bubblewrap.plan import Plan, command
from codeact_proto.descriptors import send_descriptors
from codeact_proto.parent import MAX_MESSAGE, READY

_START_TIMEOUT = 300
_FORK_TIMEOUT = 30
_KEPT_STDERR = 2000
# For systemd-run, and for an interpreter that needs it.
_VARIABLES = ("XDG_RUNTIME_DIR", "DBUS_SESSION_BUS_ADDRESS", "LD_LIBRARY_PATH")


class ParentGone(Exception):
    """It has died or hangs. Another may do better."""


class Parent:
    """Its guests live in its namespaces, and so end with it."""

    def __init__(self, plan: Plan) -> None:
        self.group: dict[str, str] = {}
        """Its cgroups, in which those of its guests lie."""
        self.is_usable = True
        self._plan = plan
        self._asking = threading.Lock()
        self._keeper: subprocess.Popen[bytes] | None = None
        self._control, self._theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
        self._theirs.setblocking(True)  # whatever socket.setdefaulttimeout says
        self._stderr = tempfile.TemporaryFile(buffering=0)  # noqa: SIM115

    def start(self) -> None:
        """Return when it has preloaded. The caller closes it in any case."""
        with self._theirs, tempfile.TemporaryFile() as seccomp:
            descriptor = seccomp.fileno()
            os.pwrite(descriptor, syscalls.compiled(self._plan.allowed), 0)
            self._keeper = process = subprocess.Popen(
                [sys.executable, "-I", "-S", keeper.__file__, str(self._theirs.fileno())],
                bufsize=0,
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=self._stderr,
                pass_fds=(self._theirs.fileno(), descriptor),
                cwd="/",
                env={"PATH": preflight.SYSTEM_PATH}
                | {name: os.environ[name] for name in _VARIABLES if name in os.environ},
                start_new_session=True,
            )
        assert process.stdin and process.stdout
        with process.stdout:
            answer = select.poll()
            answer.register(process.stdout, select.POLLIN)
            if answer.poll(_START_TIMEOUT * 1000):
                self.group = json.loads(process.stdout.readline() or "{}")
            is_made = self.group and answer.poll(_START_TIMEOUT * 1000) and process.stdout.read(1)
        if not is_made:
            remedy = preflight.cgroup_remedy(
                v2=preflight.has_cgroup_v2(),
                is_root=os.geteuid() == 0,
                in_container=preflight.is_in_container(),
            )
            why = self._said() or "systemd did not answer"
            raise ExecutorError(f"Guests can have no cgroup ({why}). {remedy}")
        if "" in self.group:
            cgroups.admit_parent(self.group[""])
        process.stdin.write(
            json.dumps(command(self._plan, self.group, descriptor)).encode() + b"\n"
        )
        self._await_ready()
        logger.debug("a parent is ready, under keeper %d", process.pid)

    def _await_ready(self) -> None:
        self._control.settimeout(_START_TIMEOUT)
        try:
            said = self._control.recv(MAX_MESSAGE)
        except TimeoutError:
            said = f"it took over {_START_TIMEOUT} s".encode()
        if not said:
            remedy = preflight.start_remedy() or self._likely_remedy()
            last_words = self._said() or "nothing"
            raise ExecutorError(f"bubblewrap did not start. {remedy} It said:\n{last_words}")
        if said != READY:
            raise ConfigError(
                f"Cannot preload {printable(said.decode(errors='replace'))}. Check the name and "
                "that guests have that package, or let the steps import it."
            )
        self._control.settimeout(_FORK_TIMEOUT)

    def _likely_remedy(self) -> str:
        if modules := ", ".join(self._plan.preload):
            return f"Check that importing {modules} does not end Python."
        return "Guests must be able to run this Python with only the system's libraries."

    def fork(self, cgroup: str, descriptors: Sequence[int]) -> int:
        """Return a pidfd."""
        with self._asking:
            if not self.is_usable:
                raise ParentGone
            self.is_usable = False  # if this is cut short, the next reply would be for us
            try:
                send_descriptors(self._control, cgroup.encode(), descriptors)
                said, pidfds, flags, _ = socket.recv_fds(self._control, MAX_MESSAGE, 1)
            except (ConnectionError, TimeoutError):
                raise ParentGone from None
            if not said:
                raise ParentGone
            self.is_usable = True
        if flags & socket.MSG_CTRUNC:
            raise OSError(errno.EMFILE, os.strerror(errno.EMFILE))
        if not pidfds:
            remedy = preflight.start_remedy() or "Keep fewer sandboxes open, or raise that limit."
            why = printable(said.decode(errors="replace"))
            raise ExecutorError(f"Cannot fork a guest: {why}. {remedy}")
        os.set_inheritable(pidfds[0], False)
        return pidfds[0]

    def close(self) -> None:
        """Return when no process and no cgroup is left."""
        self.let_go()
        if self._keeper:
            self._keeper.terminate()
            with contextlib.suppress(subprocess.TimeoutExpired):
                self._keeper.wait(_FORK_TIMEOUT)
        keeper.remove(self.group.values())  # it may have been killed

    def let_go(self) -> None:
        """In a fork of the host too, which must not keep the parent alive."""
        self.is_usable = False
        for end in (self._control, self._theirs, self._stderr, self._keeper and self._keeper.stdin):
            if end:
                end.close()

    def _said(self) -> str:
        size = os.fstat(self._stderr.fileno()).st_size
        tail = os.pread(self._stderr.fileno(), _KEPT_STDERR, max(0, size - _KEPT_STDERR))
        return printable(tail.decode(errors="replace").strip())
