"""The text messages. Each end checks what it gets, since neither trusts the other."""

from typing import Annotated, Literal, Self, TypeVar

import pydantic
from pydantic import Field

from codeact_harness.common import format_size, printable
from codeact_harness.errors import PolicyError, ProtocolError
from codeact_harness.policy import Policy
from codeact_proto import WORKDIR

MAX_COPIES = 256
_MAX_CLIENT_TEXT = 256 << 10

Count = Annotated[int, Field(ge=0, lt=1 << 63)]
SandboxId = Annotated[str, Field(pattern=r"^[0-9a-f]{16}$")]
Text = Annotated[str, pydantic.AfterValidator(lambda text: printable(text[:8000]))]
Parsed = TypeVar("Parsed")


class Message(pydantic.BaseModel):
    model_config = pydantic.ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)


class Limits(Message):
    """The part of a policy that the server enforces. None stands for the policy's default."""

    memory: Count | None = None
    cpus: float | None = None
    processes: Count | None = None
    disk: Count | None = None
    lifetime: float | None = None

    @classmethod
    def of(cls, policy: Policy) -> Self:
        return cls(**{name: getattr(policy, name) for name in cls.model_fields})

    @classmethod
    def set_in(cls, policy: Policy) -> Self:
        """An executor may refuse a field that was set, and accept the same value as a default."""
        names = cls.model_fields.keys() & policy.model_fields_set
        return cls(**{name: getattr(policy, name) for name in names})

    def check_ceiling_of(self, policy: Policy) -> None:
        """Raise PolicyError, with each field of `policy` that is above these limits."""
        excesses = []
        for name, most in self:
            asked = getattr(policy, name)
            if most is not None and asked > most:
                excesses.append(f"{name} is {_shown(name, asked)}, and may be {_shown(name, most)}")
        if excesses:
            raise PolicyError(
                f"The policy is above the server's ceiling: {'; '.join(excesses)}. Lower it, or "
                "ask the server's operator to raise the ceiling."
            )


def _shown(name: str, value: float) -> str:
    if name in ("memory", "disk"):
        return format_size(int(value))
    return f"{value:.10g} s" if name == "lifetime" else f"{value:.10g}"


# From either end.


class Credit(Message):
    """So much of the window is free again. With 0, it is a heartbeat."""

    kind: Literal["credit"] = "credit"
    size: Count = 0


# From the client, about its guest.


class Copy(Message):
    """A granted path that the client will copy in, and that needs room."""

    path: Annotated[str, Field(max_length=4000)]
    writable: bool
    is_folder: bool
    size: Count


class Identify(Message):
    """A pool's guest gets this later than its `Start`."""

    kind: Literal["identify"] = "identify"
    id: SandboxId
    labels: dict[str, str]


class Start(Message):
    """The first message, which the guest's Hello follows. `Offer` and `Started` answer it."""

    kind: Literal["start"] = "start"
    limits: Limits = Limits()
    checkpoints: bool | None = None
    home: str = WORKDIR
    copies: Annotated[list[Copy], Field(max_length=MAX_COPIES)] = []
    identity: Identify | None = None


class Stop(Message):
    kind: Literal["stop"] = "stop"
    step: Count = 0
    kill: bool = False
    program: Count = 0


class End(Message):
    """The server destroys the guest, and then closes the connection."""

    kind: Literal["end"] = "end"


# From the server, about a guest.


class Offer(Message):
    """What the server has for this tenant."""

    kind: Literal["offer"] = "offer"
    executor: Text
    image: Text
    """It changes when the guests' packages do."""
    linux: bool
    checkpoints: bool
    ceiling: Limits
    heartbeat: Annotated[float, Field(ge=0.05, le=3600)]


class Started(Message):
    kind: Literal["started"] = "started"
    name: Text


class Refused(Message):
    """The last message, in place of a guest or an answer."""

    kind: Literal["refused"] = "refused"
    message: Text
    is_about_policy: bool = False


class Ended(Message):
    """The last message, once the guest is gone."""

    kind: Literal["ended"] = "ended"
    reason: Text
    """It completes "The guest ..."."""
    out_of_memory: bool = False


# Questions, each on a connection of its own, and their answers.


class Describe(Message):
    """`Offer` answers it."""

    kind: Literal["describe"] = "describe"


class ListSandboxes(Message):
    """`Listing` answers it."""

    kind: Literal["list"] = "list"


class Kill(Message):
    """`Listing` answers it, with the sandbox that is now gone."""

    kind: Literal["kill"] = "kill"
    id: Annotated[str, Field(max_length=1000)]


class LiveSandbox(Message):
    id: Text
    tenant: Text
    route: Text
    labels: dict[Text, Text]
    age: float
    memory: int | None
    cpu_time: float | None


class Listing(Message):
    kind: Literal["listing"] = "listing"
    sandboxes: list[LiveSandbox]


FromClient = Start | Identify | Stop | End | Credit | Describe | ListSandboxes | Kill
FromServer = Offer | Started | Refused | Ended | Credit | Listing

_FROM_CLIENT: pydantic.TypeAdapter[FromClient] = pydantic.TypeAdapter(
    Annotated[FromClient, Field(discriminator="kind")]
)
_FROM_SERVER: pydantic.TypeAdapter[FromServer] = pydantic.TypeAdapter(
    Annotated[FromServer, Field(discriminator="kind")]
)


def from_client(text: str) -> FromClient:
    if len(text) > _MAX_CLIENT_TEXT:
        raise ProtocolError("an oversized message")
    return _parse(_FROM_CLIENT, text)


def from_server(text: str) -> FromServer:
    return _parse(_FROM_SERVER, text)


def _parse(adapter: pydantic.TypeAdapter[Parsed], text: str) -> Parsed:
    try:
        return adapter.validate_json(text)
    except pydantic.ValidationError as error:
        problem = error.errors(include_input=False)[0]
        field = ".".join(map(str, problem["loc"][1:]))
        if problem["type"] == "extra_forbidden":
            raise ProtocolError(f"{field!r:.80}, which it may not name") from None
        raise ProtocolError(f"a malformed message ({field or 'kind'!r:.80})") from None
