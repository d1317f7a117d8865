"""What steps and programs give back. Everything here came from the guest, as plain data."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, Literal

from codeact_harness.common import await_thread
from codeact_harness.common.html import media_html, text_html
from codeact_harness.errors import TransferError

Status = Literal["ok", "error", "timeout", "out_of_memory", "crashed"]
ExecStatus = Literal["ok", "error", "timeout", "cpu_timeout", "out_of_memory", "crashed"]
State = Literal["kept", "rolled_back", "lost"]
SandboxStatus = Literal["empty", "starting", "running", "parked", "lost", "closed"]

MAGIC = {"image/png": b"\x89PNG\r\n\x1a\n", "image/jpeg": b"\xff\xd8\xff"}


@dataclass(frozen=True)
class StepError:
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
    """A plot, an image or a rich repr. Text is UTF-8."""

    mime: str
    data: bytes = field(repr=False)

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
    """How a step ended, what it left of the state, and all that it showed."""

    step: int
    status: Status
    state: State
    restored_step: int | None = None
    """When `state` is "rolled_back": the step at whose end the variables now stand."""
    ran: bool = True
    """False if the step ended before its code began."""
    exit_code: int | None = None
    """What the code passed to `sys.exit` or `os._exit`, as a shell would see it."""
    stdout: str = ""
    stderr: str = ""
    truncated: bool = False
    text: str = ""
    """The last expression's repr, cut at `Policy.max_output`. Empty for None."""
    error: StepError | None = None
    artifacts: tuple[Artifact, ...] = ()
    answer: Answer | None = None
    notes: tuple[str, ...] = ()
    """What the host knows and the code's author should: what was lost, what was refused."""
    duration: float = 0.0
    """In seconds, with the saving of its changes to `write_paths`."""
    screen: Screen | None = field(default=None, repr=False, compare=False)
    """How a notebook would show it, if that is more than `stdout` and `stderr`."""
    _load_value: Callable[[], Any] | None = field(default=None, repr=False, compare=False)

    @property
    def value(self) -> Any:
        """The last expression.

        One over 1 MiB is fetched on first use, which must come before the next step. Raises
        TransferError, naming the type, for a value that cannot travel.
        """
        if self._load_value is None:
            if self.text:
                raise TransferError("A record keeps only the `text` of a step's last expression.")
            return None
        if "_value" not in vars(self):  # cached_property would hold one lock for all results
            vars(self).setdefault("_value", self._load_value())
        return vars(self)["_value"]

    async def avalue(self) -> Any:
        """Like `value`, but fetched and decoded off the event loop."""
        return await await_thread(lambda: self.value)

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
    """How a program ended, what it printed and what it used."""

    status: ExecStatus
    exit_code: int | None
    """As a shell gives it: for a signal, 128 plus its number. None if it is not known."""
    signal: int | None = None
    stdout: str = ""
    stderr: str = ""
    stdout_bytes: bytes = field(default=b"", repr=False)
    """Exact. Past `max_output` it is only the start, while `stdout` has the start and the end."""
    stderr_bytes: bytes = field(default=b"", repr=False)
    truncated: bool = False
    duration: float = 0.0
    cpu_time: float = 0.0
    """Seconds, of all its processes together."""
    peak_memory: int = 0
    """Bytes, of all its processes together."""
    notes: tuple[str, ...] = ()
    errno: str | None = field(default=None, repr=False)
    """Why it could not be started, such as "ENOENT"."""
    guest_lost: bool = field(default=False, repr=False)
    """The whole guest has ended, and its files with it."""


@dataclass(frozen=True)
class Stats:
    """What a sandbox's guest uses. Without a guest, all is 0."""

    memory: int = 0
    """Bytes, with those of its scratch files."""
    peak_memory: int = 0
    """The most that `memory` has been seen to be, or that any one process has had."""
    cpu_time: float = 0.0
    """Seconds, of all its processes together."""
    processes: int = 0
    """With our own."""


@dataclass(frozen=True)
class FileInfo:
    """A file in a guest."""

    size: int
    """In bytes."""
    modified: float
    """In seconds since 1970."""
