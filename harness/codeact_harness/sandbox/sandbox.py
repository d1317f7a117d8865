"""A Python session in a guest, with the host's tools and under a policy."""

from __future__ import annotations

import asyncio
import os
from collections.abc import Mapping
from types import MappingProxyType
from typing import Any, Self, overload

from codeact_harness.audit import AuditTarget
from codeact_harness.common import (
    CancelScope,
    block_on,
    callers_scope,
    compute,
    io_loop,
    parse_duration,
    positive,
)
from codeact_harness.errors import ConfigError
from codeact_harness.identity import Identity
from codeact_harness.policy import Policy
from codeact_harness.results import ExecResult, FileInfo, SandboxStatus, Stats, StepResult
from codeact_harness.sandbox.core import SandboxCore
from codeact_harness.sandbox.file_access import GuestPath
from codeact_harness.sandbox.files.transfers import Destination, Source
from codeact_harness.sandbox.output import OnBytes, OnOutput, calling
from codeact_harness.sandbox.process import OnLiveOutput, Process, spawn
from codeact_harness.sandbox.programs.request import Command, request
from codeact_harness.sandbox.programs.stdin import StdinSource
from codeact_harness.sandbox.snapshots.snapshot import Snapshot, restorable
from codeact_harness.session.environment import Environment
from codeact_harness.session.source import ExecutorLike, choose
from codeact_harness.skills import SkillPaths, Skills
from codeact_harness.tools.catalog import Catalog
from codeact_harness.tools.tool import Tool
from codeact_harness.tools.toolbox import Toolbox, Tools, as_tools


class Sandbox:
    """Runs untrusted Python step by step, and programs, in a guest that keeps its variables.

        with Sandbox("container") as box:
            box.run("total = 40")
            assert box.run("total + 2").value == 42

    The guest starts on first use. Threads may share a sandbox: their steps run one after another.
    Any method that needs the guest raises `ExecutorError` if none can be started, and
    `SandboxClosedError` once the sandbox is closed.

    Args:
        executor: Where the guest runs: "auto", "container", "bubblewrap", "pyodide", "kubernetes",
            "remote", an executor such as `Container(...)`, or a `Pool`.
        tools: Your functions, which steps may call. They run on the host.
        policy: The guest's limits, and the hosts and files that it may use. None is `Policy()`.
        audit: A function or a file that gets each `AuditEvent`.
        snapshot: A state to start from.
        max_idle: After so long without use, such as "5m", the state is saved and the guest is given
            up. The next use restores it. Such a sandbox also outlives `Policy.lifetime`, and goes
            back to its last saved state if its guest crashes.
        labels: Up to 32 names and values of your own, such as {"user": "7"}. They go on its
            container, and into its audit events.
        skills: As for `CodeAct`. `code_tool` tells its model of them.

    Raises:
        ConfigError: An argument is wrong.
    """

    def __init__(
        self,
        executor: ExecutorLike = "auto",
        *,
        tools: Tools | Toolbox | None = None,
        policy: Policy | None = None,
        audit: AuditTarget | None = None,
        snapshot: Snapshot | None = None,
        max_idle: float | str | None = None,
        labels: Mapping[str, str] | None = None,
        skills: SkillPaths | None = None,
    ) -> None:
        source, policy = choose(executor, policy)
        own_skills = Skills(skills)
        policy = own_skills.added_to_policy(policy)
        toolbox = tools if isinstance(tools, Toolbox) else Toolbox(_checked(tools))
        toolbox.tools = own_skills.added_to_tools(toolbox.tools)
        self._has_agents_tools = False
        self._core = SandboxCore(
            source,
            policy,
            toolbox,
            audit=audit,
            identity=Identity.new(labels),
            max_idle=positive("max_idle", max_idle, parse_duration),
            snapshot=None if snapshot is None else restorable(snapshot, policy),
            skills=own_skills,
        )

    # What it is.

    @property
    def id(self) -> str:
        """Its id, which is also on its container, in its audit events and in a run's record."""
        return self._core.identity.id

    @property
    def labels(self) -> Mapping[str, str]:
        """The labels that it was given."""
        return MappingProxyType(self._core.identity.labels)

    @property
    def policy(self) -> Policy:
        """Its limits and grants."""
        return self._core.policy

    @property
    def tools(self) -> Mapping[str, Tool]:
        """Its tools, by name."""
        return MappingProxyType(self._core.toolbox.tools)

    @property
    def status(self) -> SandboxStatus:
        """One of "empty", "starting", "running", "parked", "lost" and "closed".

        It is "lost" from the death of a guest until the next use deals with that.
        """
        return self._core.status

    @property
    def closed(self) -> bool:
        """Whether it was closed, or has reached its lifetime."""
        return self.status == "closed"

    @property
    def runs_programs(self) -> bool:
        """Whether `exec` works. On Pyodide it does not."""
        return self._core.source.executor.resolve().capabilities.linux

    @property
    def environment(self) -> Environment:
        """The guest's Python, packages and limits. It starts a guest if there has been none."""
        lifecycle = self._core.lifecycle
        if lifecycle.environment is None:
            self.start()
        assert lifecycle.environment is not None
        return lifecycle.environment

    def stats(self) -> Stats:
        """Return what the guest uses, even in mid-step. This starts no guest, and is not a use."""
        return block_on(self._core.stats())

    async def astats(self) -> Stats:
        """The async form of `stats`."""
        return await self._core.stats()

    def __repr__(self) -> str:
        return f"Sandbox({self.id!r}, {self.status})"

    # Steps.

    def run(
        self,
        code: str,
        variables: Mapping[str, Any] | None = None,
        *,
        on_output: OnOutput | None = None,
        timeout: float | str | None = None,
    ) -> StepResult:
        """Run code like a notebook cell. Code that fails gives a result, and raises nothing.

        Args:
            code: Up to 1 MiB of Python.
            variables: Values to set first, by name.
            on_output: It is called as `on_output(stream, text)` while the step prints.
            timeout: For this step, in place of the policy's. It may be longer.

        Raises:
            TransferError: A variable is too large, or of a type that cannot enter the guest.
        """
        return block_on(self._run(code, variables, on_output, timeout))

    async def arun(
        self,
        code: str,
        variables: Mapping[str, Any] | None = None,
        *,
        on_output: OnOutput | None = None,
        timeout: float | str | None = None,
    ) -> StepResult:
        """The async form of `run`. Async tools run on your loop, and cancelling stops the step."""
        return await self._run(code, variables, on_output, timeout)

    async def _run(
        self,
        code: str,
        variables: Mapping[str, Any] | None,
        on_output: OnOutput | None,
        timeout: float | str | None,
    ) -> StepResult:
        self._core.toolbox.check_not_blocked()
        given = dict(variables) if isinstance(variables, Mapping) else variables
        return await self._core.steps.run(
            code, given, callers_scope(), _on_bytes(on_output), timeout
        )

    def set_inputs(self, variables: Mapping[str, Any]) -> None:
        """Set variables with the next step, and again whenever a crash or a reset has lost them.

        Args:
            variables: The values, by name.
        """
        self._core.work.inputs.update(variables, self.policy)

    def set_tools(self, tools: Tools | None) -> None:
        """Replace the tools, from the next step on. The variables stay.

        Args:
            tools: The new tools.
        """
        if self._has_agents_tools:
            raise ConfigError("A conversation has its agent's tools. Resume it with another agent.")
        block_on(self._core.set_tools(_checked(tools)))

    def interrupt(self) -> None:
        """Stop the running step and all calls of `exec`, as deadlines would, from any thread."""
        self._core.interrupt()

    # Programs.

    def exec(
        self,
        command: Command,
        *,
        stdin: StdinSource | None = None,
        cwd: str | os.PathLike[str] | None = None,
        env: Mapping[str, str] | None = None,
        timeout: float | str | None = None,
        cpu_time: float | str | None = None,
        memory: int | str | None = None,
        max_output: int | str | None = None,
        on_output: OnOutput | None = None,
    ) -> ExecResult:
        """Run a program and wait for it. A program that fails gives a result, and raises nothing.

        Args:
            command: A list of the program and its arguments, each taken literally. Or a line for
                bash, or for sh in an image without it.
            stdin: Text, bytes, a `Path` or a binary file, up to `max_transfer`. None is no input.
            cwd: The working folder. The default is the policy's `home`, where a relative path
                starts too.
            env: Variables on top of the policy's. What a step did to `os.environ` does not count.
            timeout: Wall-clock time, in place of the policy's. It may be longer.
            cpu_time: Processor time, of all its processes together.
            memory: Resident memory of all its processes together, from "16m" to the policy's.
            max_output: How much of each stream is kept, in place of the policy's.
            on_output: It is called as `on_output(stream, text)` while the program prints.

        Raises:
            ConfigError: An argument is wrong, or the executor is Pyodide.
            TransferError: `stdin` could not be sent whole. The program has been killed.
        """
        asked = request(self.policy, command, cwd, env, timeout, cpu_time, memory, max_output)
        check_runs_programs(self)
        return block_on(self._core.programs.run(asked, stdin, CancelScope(), _on_bytes(on_output)))

    async def aexec(
        self,
        command: Command,
        *,
        stdin: StdinSource | None = None,
        cwd: str | os.PathLike[str] | None = None,
        env: Mapping[str, str] | None = None,
        timeout: float | str | None = None,
        cpu_time: float | str | None = None,
        memory: int | str | None = None,
        max_output: int | str | None = None,
        on_output: OnOutput | None = None,
    ) -> ExecResult:
        """The async form of `exec`. Cancelling kills the program."""
        asked = request(self.policy, command, cwd, env, timeout, cpu_time, memory, max_output)
        await self._check_runs_programs()
        return await self._core.programs.run(asked, stdin, CancelScope(), _on_bytes(on_output))

    def spawn(
        self,
        command: Command,
        *,
        cwd: str | os.PathLike[str] | None = None,
        env: Mapping[str, str] | None = None,
        timeout: float | str | None = None,
        max_output: int | str | None = None,
        on_output: OnLiveOutput | None = None,
        text: bool = True,
    ) -> Process:
        """Start a program in the background, with its stdin open. Steps and programs go on.

        Args:
            command: As for `exec`.
            cwd: As for `exec`.
            env: As for `exec`.
            timeout: Wall-clock time. None lets it run for as long as its guest lives.
            max_output: How much of each stream its result keeps, in place of the policy's.
            on_output: It is called as `on_output(stream, text)` with all that the program prints,
                whatever `max_output` is, one call at a time on a thread of ours. It may be async.
                While it is slow, the program waits.
            text: False gives `on_output` bytes.

        Raises:
            ConfigError: An argument is wrong, the executor is Pyodide, or the policy's
                `max_programs` run in the background already.
        """
        starting = self.aspawn(
            command,
            cwd=cwd,
            env=env,
            timeout=timeout,
            max_output=max_output,
            on_output=on_output,
            text=text,
        )
        return block_on(starting)

    async def aspawn(
        self,
        command: Command,
        *,
        cwd: str | os.PathLike[str] | None = None,
        env: Mapping[str, str] | None = None,
        timeout: float | str | None = None,
        max_output: int | str | None = None,
        on_output: OnLiveOutput | None = None,
        text: bool = True,
    ) -> Process:
        """The async form of `spawn`. `on_output` is called on your loop."""
        longest = self.policy.lifetime if timeout is None else timeout
        asked = request(self.policy, command, cwd, env, longest, None, None, max_output)
        await self._check_runs_programs()
        return await spawn(self._core, asked, on_output, callers_scope().loop, text=text)

    async def _check_runs_programs(self) -> None:
        if self._core.lifecycle.environment:
            check_runs_programs(self)
        else:  # "auto" may have yet to choose.
            await compute(lambda: check_runs_programs(self))

    # Files.

    def put(self, path: GuestPath, source: Source) -> None:
        """Write a file in the guest, whole or not at all. Missing folders are made.

        Args:
            path: Its path there. A relative one starts at the policy's `home`.
            source: Bytes, a `Path` on the host, or a binary file.

        Raises:
            TransferError: It is too large, or cannot be written.
        """
        block_on(self._core.files.put(path, source, CancelScope()))

    async def aput(self, path: GuestPath, source: Source) -> None:
        """The async form of `put`."""
        await self._core.files.put(path, source, CancelScope())

    @overload
    def get(self, path: GuestPath, *, max_size: int | str | None = None) -> bytes: ...

    @overload
    def get(
        self, path: GuestPath, to: Destination, *, max_size: int | str | None = None
    ) -> None: ...

    def get(
        self, path: GuestPath, to: Destination | None = None, *, max_size: int | str | None = None
    ) -> bytes | None:
        """Return the bytes of a file in the guest.

        Args:
            path: Its path there. A relative one starts at the policy's `home`.
            to: A path on the host or a binary file. The content is then streamed there, and None is
                returned.
            max_size: A larger file is refused, as is one over the policy's `max_transfer`.

        Raises:
            TransferError: It is too large, or cannot be read. This is also the builtin error that
                `open` would raise, such as `FileNotFoundError`.
        """
        return block_on(self._core.files.get(path, to, max_size, CancelScope()))

    async def aget(
        self, path: GuestPath, to: Destination | None = None, *, max_size: int | str | None = None
    ) -> bytes | None:
        """The async form of `get`."""
        return await self._core.files.get(path, to, max_size, CancelScope())

    def list_files(self) -> dict[str, FileInfo]:
        """Return the files in the guest's working folder, apart from those of granted paths."""
        return block_on(self._core.files.list_scratch_files(CancelScope()))

    async def alist_files(self) -> dict[str, FileInfo]:
        """The async form of `list_files`."""
        return await self._core.files.list_scratch_files(CancelScope())

    def undo(self) -> dict[str, str]:
        """Take back all that this sandbox changed in `write_paths`. It works after `close` too.

        Returns:
            The files that stay as they are, and why. That is so for one that you have changed
            since.
        """
        return block_on(self._core.undo())

    async def aundo(self) -> dict[str, str]:
        """The async form of `undo`."""
        return await self._core.undo()

    # State.

    def snapshot(self) -> Snapshot:
        """Save the variables, imports, settings and scratch files. The guest goes on.

        Raises:
            TransferError: Nothing could be saved. A single value that cannot be saved is only
                named, in the snapshot's `skipped`.
        """
        return Snapshot(block_on(self._core.snapshot(CancelScope())))

    async def asnapshot(self) -> Snapshot:
        """The async form of `snapshot`."""
        return Snapshot(await self._core.snapshot(CancelScope()))

    def restore(self, snapshot: Snapshot) -> dict[str, str]:
        """Replace the whole state with a snapshot's, in a new guest.

        Args:
            snapshot: The state.

        Returns:
            Each thing that is missing from it, and why.

        Raises:
            TransferError: The snapshot cannot be restored here.
        """
        return block_on(self._core.start_over(restorable(snapshot, self.policy), CancelScope()))

    async def arestore(self, snapshot: Snapshot) -> dict[str, str]:
        """The async form of `restore`."""
        data = restorable(snapshot, self.policy)
        return await self._core.start_over(data, CancelScope())

    def fork(self) -> Sandbox:
        """Start another sandbox with this one's state, tools and policy. Close it as any other.

        Its changes to `write_paths` stay in it.
        """
        return as_sandbox(block_on(self._core.fork(CancelScope())))

    async def afork(self) -> Sandbox:
        """The async form of `fork`."""
        return as_sandbox(await self._core.fork(CancelScope()))

    def reset(self) -> None:
        """Start clean, in a new guest. The lifetime and the network's budget run on."""
        block_on(self._core.start_over(None, CancelScope()))

    # Its start and its end.

    def start(self) -> Self:
        """Start the guest now, and not on first use. `with` and `async with` call this."""
        block_on(self._core.start(CancelScope()))
        return self

    def close(self) -> None:
        """Destroy the guest, even in mid-step, and return when it is gone.

        A step or a program that was cancelled first gets to save its changes to `write_paths`.
        """
        if io_loop.is_current():  # Garbage collection may run the caller's `__del__` there.
            self._core.close_in_background()
        else:
            block_on(self._core.close())

    def __enter__(self) -> Self:
        return self.start()

    def __exit__(self, *_: object) -> None:
        self.close()

    async def __aenter__(self) -> Self:
        try:
            await self._core.start(CancelScope())
        except asyncio.CancelledError:
            self._core.close_in_background()
            raise
        return self

    async def __aexit__(self, *_: object) -> None:
        await self._core.close()


def as_sandbox(core: SandboxCore, *, has_agents_tools: bool = False) -> Sandbox:
    """The user's view of a sandbox that we have put together."""
    sandbox = object.__new__(Sandbox)
    sandbox._core = core
    sandbox._has_agents_tools = has_agents_tools
    return sandbox


def skills_of(sandbox: Sandbox) -> Skills:
    return sandbox._core.skills  # noqa: SLF001


def check_runs_programs(sandbox: Sandbox) -> None:
    if not sandbox.runs_programs:
        raise ConfigError(
            'Pyodide has no programs and no shell. Use executor="container", after `codeact build`.'
        )


def _on_bytes(on_output: OnOutput | None) -> OnBytes | None:
    return calling(on_output) if on_output else None


def _checked(tools: Tools | None) -> Catalog:
    catalog = as_tools(tools)
    catalog.check_needs_no_store()
    return catalog
