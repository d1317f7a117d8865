"""One Deno process, with framed messages on its stdin and stdout."""

import contextlib
import os
import secrets
import signal
import subprocess
import tempfile
import threading
from collections.abc import Callable, Iterator, Sequence

import psutil

from codeact_harness.common import logged, logger, spawn
from codeact_harness.errors import ExecutorError, PolicyError
from codeact_harness.executors.base import Guest
from codeact_harness.executors.framed import read_messages
from codeact_harness.executors.pyodide import command
from codeact_harness.policy import PathGrant, Policy
from codeact_harness.results import Stats
from codeact_proto.framing import frame
from codeact_proto.v1.executor_pb2 import GuestMessage, HostMessage, Ready

# Leads the process group. Its stdin ends when the host does, however that happens, and Deno in a
# busy loop would never notice. Its argument is the stop flag, which has a name until the handshake.
_HOST_WATCHER = ["/bin/sh", "-c", 'read _; command -p rm -f -- "$0"; kill -9 0']

# Deno and the code that it compiles, which come on top of Policy.memory.
RUNTIME_MEMORY = 256 << 20
_BUSY_POLL, _IDLE_POLL = 0.01, 0.25
_KEPT_STDERR = 4096


class DenoGuest(Guest):
    """Its process group dies with the host, and a watchdog keeps its memory and thread limits."""

    def __init__(
        self,
        arguments: Callable[[str], list[str]],
        policy: Policy,
        grants: Sequence[PathGrant],
        packages: Sequence[str],
    ) -> None:
        """`arguments` makes the command line from the path of the stop flag."""
        self._policy, self.grants = policy, grants
        self._packages = packages
        self._writing, self._frames = threading.Lock(), 0
        self._closed = threading.Event()
        self._stderr = b""
        self._peak_memory = 0
        path = os.path.join(tempfile.gettempdir(), f"codeact-{secrets.token_hex(16)}")
        self._flag_path = path = os.path.realpath(path)
        with contextlib.ExitStack() as cleanup:
            try:
                self._host_watcher = cleanup.enter_context(_start([*_HOST_WATCHER, path], 0))
                descriptor = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600)
                self._flag = cleanup.enter_context(open(descriptor, "wb", buffering=0))
                cleanup.callback(self._unlink_flag)
                self.process = cleanup.enter_context(
                    _start(arguments(path), self._host_watcher.pid)
                )
            except OSError as error:
                raise ExecutorError(
                    f"Cannot start Deno: {error}. Check the temporary folder, or reinstall the "
                    "deno package."
                ) from None
            cleanup.callback(self._kill)
            self._cleanup = cleanup.pop_all()
        self.name = str(self.process.pid)
        assert self.process.stdin and self.process.stdout and self.process.stderr
        self._stdin, self._stdout = self.process.stdin, self.process.stdout
        self._stderr_pipe = self.process.stderr.fileno()
        os.set_blocking(self._stderr_pipe, False)
        self._watchdog = spawn("watchdog", self._watch)

    def exchange(self, outgoing: Iterator[HostMessage]) -> Iterator[GuestMessage]:
        spawn("writer", lambda: self._write_all(outgoing))
        try:
            yield from read_messages(self._stdout)
        except (OSError, ValueError):  # closed meanwhile
            return
        with contextlib.suppress(subprocess.TimeoutExpired):
            self.out_of_memory |= self.process.wait(1) == command.OUT_OF_MEMORY_STATUS
            logger.debug("guest %s: Deno exited with %d", self.name, self.process.returncode)

    def check(self, ready: Ready) -> None:
        self._unlink_flag()
        ready.packages.extend(self._packages)
        if held := ready.confinement.permissions:
            raise PolicyError(
                f"Deno kept the permission to {', '.join(held)}, so nothing ran. "
                "Reinstall the deno package."
            )

    def start_remedy(self) -> str:
        return (
            "Check that the policy's memory and processes are enough for Deno. If they are, this "
            "Deno may be one that we have not tested. `pip check` says whether the deno package "
            "is one that we have; to use it, leave out Pyodide(deno=...)."
        )

    def stop_step(self, step: int, *, kill: bool) -> None:
        if kill:
            self._kill()
            return
        with contextlib.suppress(OSError, ValueError):
            os.pwrite(self._flag.fileno(), step.to_bytes(8, "big"), 0)
        spawn("writer", lambda: self._write(b""))  # wakes a step that is waiting for the host

    def stats(self) -> Stats:
        try:
            process = psutil.Process(self.process.pid)
            memory = process.memory_info().rss
            cpu_time = sum(process.cpu_times()[:2])
        except psutil.Error:
            return Stats()
        return Stats(memory, max(memory, self._peak_memory), cpu_time, processes=1)

    def close(self) -> None:
        self._kill()
        self._closed.set()
        if self._watchdog is not threading.current_thread():
            self._watchdog.join()
        self._read_stderr()
        with logged(f"clean up after guest {self.name}", OSError):
            self._cleanup.close()

    def stderr_tail(self) -> str:
        return self._stderr.decode(errors="replace")

    def _write_all(self, outgoing: Iterator[HostMessage]) -> None:
        for message in outgoing:
            if not self._write(message.SerializeToString()):
                return

    def _write(self, message: bytes) -> bool:
        with self._writing, contextlib.suppress(OSError, ValueError):
            self._frames += 1  # the guest's event loop cannot poll its stdin
            os.pwrite(self._flag.fileno(), self._frames.to_bytes(8, "big"), 8)
            self._stdin.write(frame(message))
            self._stdin.flush()
            return True
        return False

    def _watch(self) -> None:
        """The wasm limit does not see in-memory files, or what JavaScript allocates."""
        pause, used = _BUSY_POLL, 0.0
        with contextlib.suppress(psutil.Error):
            process = psutil.Process(self.process.pid)
            while not self._closed.wait(pause):
                with process.oneshot():
                    memory, threads = process.memory_info().rss, process.num_threads()
                    used, before = sum(process.cpu_times()[:2]), used
                self._peak_memory = max(self._peak_memory, memory)
                if memory > self._policy.memory + RUNTIME_MEMORY:
                    self.out_of_memory = True
                if self.out_of_memory or threads > self._policy.processes:
                    logger.debug("guest %s has %d bytes, %d threads", self.name, memory, threads)
                    self._kill()
                pause = _BUSY_POLL if used != before else min(pause * 2, _IDLE_POLL)
                self._read_stderr()

    def _read_stderr(self) -> None:
        with contextlib.suppress(OSError):
            self._stderr = (self._stderr + os.read(self._stderr_pipe, 65536))[-_KEPT_STDERR:]

    def _kill(self) -> None:
        if self._host_watcher.returncode is None:  # until it is reaped, the group's number is ours
            with contextlib.suppress(OSError):
                os.killpg(self._host_watcher.pid, signal.SIGKILL)

    def _unlink_flag(self) -> None:
        with contextlib.suppress(FileNotFoundError):
            os.unlink(self._flag_path)


def _start(arguments: list[str], group: int) -> subprocess.Popen[bytes]:
    output = subprocess.PIPE if group else subprocess.DEVNULL
    return subprocess.Popen(
        arguments,
        stdin=subprocess.PIPE,
        stdout=output,
        stderr=output,
        env=command.ENVIRONMENT,
        cwd=os.path.dirname(arguments[-2]) if group else "/",  # that of runner.js
        process_group=group,
    )
