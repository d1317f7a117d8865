"""One Deno process, with framed messages on its stdin and stdout."""

import asyncio
import contextlib
import os
import secrets
import signal
import subprocess
import tempfile
from collections.abc import Callable, Sequence

import psutil

from codeact_harness.common import io_loop, logged, logger, off_loop
from codeact_harness.common.forks import keep_from_forks
from codeact_harness.common.stream import Stream
from codeact_harness.errors import ExecutorError, PolicyError
from codeact_harness.executors.framed import FramedGuest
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
_BUSY_POLL = 0.01
_IDLE_POLL = 0.25
_KEPT_STDERR = 4096


class DenoGuest(FramedGuest):
    """Its process group dies with the host, and a watchdog keeps its memory and thread limits."""

    def __init__(
        self,
        arguments: Callable[[str], list[str]],
        policy: Policy,
        grants: Sequence[PathGrant],
        packages: Sequence[str],
    ) -> None:
        """`arguments` makes the command line from the path of the stop flag."""
        self.grants = grants
        self._policy = policy
        self._packages = packages
        self._frames_sent = 0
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
        assert self._host_watcher.stdin
        keep_from_forks(self._host_watcher.stdin)
        super().__init__(Stream(self.process.stdout, self.process.stdin))
        self._stderr_pipe = self.process.stderr.fileno()
        os.set_blocking(self._stderr_pipe, False)
        io_loop.spawn(self._watch())

    async def receive(self) -> GuestMessage | None:
        message = await super().receive()
        if message is None and not self._is_disconnected:
            await off_loop(self._read_exit_status)
        return message

    def send(self, message: HostMessage) -> None:
        self._write(message.SerializeToString())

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
        if self._is_disconnected:
            return
        if kill:
            self._kill()
            return
        self._set_flag(step, offset=0)
        self._write(b"")  # It wakes a step that is waiting for the host.

    def stats(self) -> Stats:
        try:
            process = psutil.Process(self.process.pid)
            memory = process.memory_info().rss
            cpu_time = sum(process.cpu_times()[:2])
        except psutil.Error:
            return Stats()
        return Stats(memory, max(memory, self._peak_memory), cpu_time, processes=1)

    def disconnect(self) -> None:
        super().disconnect()
        self._kill()

    def close(self) -> None:
        self._kill()
        self._read_stderr()
        with logged(f"clean up after guest {self.name}", OSError):
            self._cleanup.close()

    def stderr_tail(self) -> str:
        return self._stderr.decode(errors="replace")

    def _write(self, message: bytes) -> None:
        if self._is_disconnected:
            return
        self._frames_sent += 1
        self._set_flag(self._frames_sent, offset=8)  # The guest's event loop cannot poll its stdin.
        self._stream.write(frame(message))

    def _set_flag(self, number: int, offset: int) -> None:
        with contextlib.suppress(OSError):
            os.pwrite(self._flag.fileno(), number.to_bytes(8, "big"), offset)

    async def _watch(self) -> None:
        """The wasm limit does not see in-memory files, or what JavaScript allocates."""
        pause = _BUSY_POLL
        cpu_time = 0.0
        with contextlib.suppress(psutil.Error):
            process = psutil.Process(self.process.pid)
            while not self._is_disconnected:
                before = cpu_time
                with process.oneshot():
                    self._keep_limits(process.memory_info().rss, process.num_threads())
                    cpu_time = sum(process.cpu_times()[:2])
                self._read_stderr()
                pause = _BUSY_POLL if cpu_time != before else min(pause * 2, _IDLE_POLL)
                await asyncio.sleep(pause)

    def _keep_limits(self, memory: int, threads: int) -> None:
        self._peak_memory = max(self._peak_memory, memory)
        if memory > self._policy.memory + RUNTIME_MEMORY:
            self.out_of_memory = True
        if self.out_of_memory or threads > self._policy.processes:
            logger.debug("guest %s has %d bytes, %d threads", self.name, memory, threads)
            self._kill()

    def _read_exit_status(self) -> None:
        with contextlib.suppress(subprocess.TimeoutExpired):
            self.out_of_memory |= self.process.wait(1) == command.OUT_OF_MEMORY_STATUS
            logger.debug("guest %s: Deno exited with %d", self.name, self.process.returncode)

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
