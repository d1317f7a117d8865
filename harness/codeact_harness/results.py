"""What steps and programs give back. Everything here came from the guest, as plain data."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, Literal

from codeact_harness.common import off_loop
from codeact_harness.common.html import media_html, text_html
from codeact_harness.errors import TransferError

Status = Literal["ok", "error", "timeout", "out_of_memory", "crashed"]
ExecStatus = Literal["ok", "error", "timeout", "cpu_timeout", "out_of_memory", "crashed"]
State = Literal["kept", "rolled_back", "lost"]
SandboxStatus = Literal["empty", "starting", "running", "parked", "lost", "closed"]

MAGIC = {"image/png": b"\x89PNG\r\n\x1a\n", "image/jpeg": b"\xff\xd8\xff"}


@dataclass(frozen=True)
class StepError:
    """An exception in a step, as text.

    Attributes:
        type: The name of its class.
        message: Its message.
        traceback: Its traceback, with only the frames of the step's own code.
    """

    type: str
    message: str
    traceback: str = ""


@dataclass(frozen=True)
class Answer:
    """The arguments that the step passed to `final_answer`."""

    args: tuple[Any, ...]
    kwargs: Mapping[str, Any]


@dataclass(frozen=True)
class Artifact:
    """A plot, an image or a table that a step showed. Treat its data as untrusted.

    Attributes:
        mime: Its media type, such as "image/png" or "text/html".
        data: Its bytes. Text is UTF-8.
        is_value: Whether it shows the step's last expression. A record does not keep this.
    """

    mime: str
    data: bytes = field(repr=False)
    is_value: bool = field(default=False, repr=False, compare=False)

    @property
    def is_picture(self) -> bool:
        """Whether it begins as the PNG or JPEG that it claims to be."""
        return self.data.startswith(MAGIC.get(self.mime, ()))


@dataclass(frozen=True)
class Display:
    text: str
    is_image: bool = False


@dataclass(frozen=True)
class Screen:
    """A step as a notebook would leave it, where that differs from its streams."""

    output: tuple[str | Display, ...]
    """The pieces of stdout and the displays between them."""
    stderr: str
    hides_value: bool = False
    assigned: tuple[str, ...] = ()
    """Of an agent's step: a line about each of the last variables that it set."""


@dataclass(frozen=True, kw_only=True)
class StepResult:
    """How a step ended, what is left of the variables, and all that it showed.

    Attributes:
        step: The step's number, from 1.
        status: "ok", "error", "timeout", "out_of_memory" or "crashed".
        state: What became of the variables: "kept", "rolled_back" or "lost".
        restored_step: After a roll-back, the step at whose end the variables now stand.
        ran: False if the step ended before its code began.
        exit_code: What the code passed to `sys.exit` or `os._exit`, or None.
        stdout: What it printed. Past `max_output`: the start, a count of dropped bytes and the end.
        stderr: The same for stderr.
        truncated: Whether either stream was cut.
        text: The `repr` of the last expression, cut at `max_output`. Empty for None.
        error: A `StepError`, or None.
        artifacts: Its plots and tables, as `Artifact`s.
        answer: The `args` and `kwargs` of its first call of `final_answer`, or None.
        notes: Sentences on what was lost or refused.
        duration: Seconds, with the saving of its changes to `write_paths`.
        screen: The step as a notebook would show it, if that is more than `stdout` and `stderr`.
    """

    step: int
    status: Status
    state: State
    restored_step: int | None = None
    ran: bool = True
    exit_code: int | None = None
    stdout: str = ""
    stderr: str = ""
    truncated: bool = False
    text: str = ""
    error: StepError | None = None
    artifacts: tuple[Artifact, ...] = ()
    answer: Answer | None = None
    notes: tuple[str, ...] = ()
    duration: float = 0.0
    screen: Screen | None = field(default=None, repr=False, compare=False)
    _load_value: Callable[[], Any] | None = field(default=None, repr=False, compare=False)

    @property
    def value(self) -> Any:
        """The last expression. One over 1 MiB is fetched when you read it, so read it before the
        next step.

        Raises:
            TransferError: A value of its type cannot leave the guest, or it is too late to fetch
                it.
        """
        if self._load_value is None:
            if self.text:
                raise TransferError("A record keeps only the `text` of a step's last expression.")
            return None
        if "_value" not in vars(self):  # cached_property would hold one lock for all results
            vars(self).setdefault("_value", self._load_value())
        return vars(self)["_value"]

    async def avalue(self) -> Any:
        """The async form of `value`."""
        return await off_loop(lambda: self.value)

    def _repr_html_(self) -> str:
        error = self.error and (self.error.traceback or f"{self.error.type}: {self.error.message}")
        is_shown = any(artifact.mime == "text/html" for artifact in self.artifacts)
        texts = [self.stdout, self.stderr, "" if is_shown else self.text, error, *self.notes]
        parts = [text_html(text) for text in texts if text]
        parts += [media_html(artifact.mime, artifact.data) for artifact in self.artifacts]
        head = f"<small>Step {self.step}: {self.status}, state {self.state}</small>"
        return f"<div>{head}{''.join(parts)}</div>"


@dataclass(frozen=True, kw_only=True)
class ExecResult:
    """How a program ended, what it printed and what it used.

    Attributes:
        status: "ok"; "error" for an exit code other than 0; "timeout", "cpu_timeout" or
            "out_of_memory"; or "crashed" for a signal or a lost guest.
        exit_code: As a shell gives it: 127 for a missing program, 126 for one that cannot start or
            a missing `cwd`, and 128 plus a signal's number. None if it is not known.
        signal: The signal that ended it, or None.
        stdout: What it printed. Past `max_output`: the start, a count of dropped bytes and the end.
        stderr: The same for stderr.
        stdout_bytes: The exact bytes, up to `max_output`.
        stderr_bytes: The same for stderr.
        truncated: Whether either stream was cut.
        duration: Wall-clock seconds.
        cpu_time: Processor seconds, of all its processes together.
        peak_memory: Bytes, of all its processes together.
        notes: Sentences on which limit it met, what it left running, and what was not saved.
        errno: Why it could not be started, such as "ENOENT".
        guest_lost: Whether the whole guest has ended, and its files with it.
    """

    status: ExecStatus
    exit_code: int | None
    signal: int | None = None
    stdout: str = ""
    stderr: str = ""
    stdout_bytes: bytes = field(default=b"", repr=False)
    stderr_bytes: bytes = field(default=b"", repr=False)
    truncated: bool = False
    duration: float = 0.0
    cpu_time: float = 0.0
    peak_memory: int = 0
    notes: tuple[str, ...] = ()
    errno: str | None = field(default=None, repr=False)
    guest_lost: bool = field(default=False, repr=False)


@dataclass(frozen=True)
class Stats:
    """What a sandbox's guest uses. Without a guest, all is 0.

    A Linux guest measures itself, so a hostile one can lie.

    Attributes:
        memory: Bytes, with those of its scratch files.
        peak_memory: The most that `memory` has been seen to be, or that any one process has had.
        cpu_time: Seconds, of all its processes together.
        processes: How many there are, with our own.
    """

    memory: int = 0
    peak_memory: int = 0
    cpu_time: float = 0.0
    processes: int = 0


@dataclass(frozen=True)
class FileInfo:
    """A file in a guest.

    Attributes:
        size: In bytes.
        modified: In seconds since 1970.
    """

    size: int
    modified: float
