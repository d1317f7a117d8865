"""What a sandbox may use. The defaults, the bounds and the reference are this one class."""

import re
from collections.abc import Callable, Mapping
from typing import Annotated, Any, NoReturn, Self, TypeVar

import pydantic
from pydantic import AfterValidator, BeforeValidator, Field

from codeact_harness.errors import PolicyError, suggest
from codeact_harness.units import format_size, parse_duration, parse_size

_KIB, _MIB, _GIB = 2**10, 2**20, 2**30
_MONTH = 30 * 24 * 3600
_MAX_ENV_SIZE = 128 * _KIB  # it travels in the handshake, and must fit in execve's limit

Key = TypeVar("Key")
Value = TypeVar("Value")


class FrozenDict(dict[Key, Value]):
    """Keeps a policy from being widened after it was checked."""

    def _refuse(self, *_: Any, **__: Any) -> NoReturn:
        raise TypeError("a Policy cannot be changed; make a new one")

    __setitem__ = __delitem__ = __ior__ = _refuse
    clear = pop = popitem = setdefault = update = _refuse

    def __hash__(self) -> int:  # type: ignore[override]
        return hash(frozenset(self.items()))

    def __reduce__(self) -> tuple[Any, ...]:
        return FrozenDict, (dict(self),)


def _within(low: float, high: float, show: Callable[[Any], str] = str) -> AfterValidator:
    def check(value: float) -> float:
        if not low <= value <= high:
            hint = "; zero does not mean unlimited" if value == 0 else ""
            raise ValueError(
                f"must be between {show(low)} and {show(high)}, not {show(value)}{hint}"
            )
        return value

    return AfterValidator(check)


def _no_bool(value: object) -> object:
    if isinstance(value, bool):
        raise ValueError(f"must be a number, not {value}")
    return value


def _check_env(env: Mapping[str, str]) -> Mapping[str, str]:
    for name, value in env.items():
        if not re.fullmatch(r"[A-Za-z_]\w*", name, re.ASCII):
            raise ValueError(f"{name!r:.60} is not a variable name; use letters, digits and _")
        if re.search("[\0\ud800-\udfff]", value):
            raise ValueError(f"the value of {name} has a NUL or a byte that is not UTF-8")
    if sum(len(name) + len(value.encode()) for name, value in env.items()) > _MAX_ENV_SIZE:
        raise ValueError(f"holds more than {format_size(_MAX_ENV_SIZE)}; pass a file instead")
    return FrozenDict(env)


_Size = Annotated[int, BeforeValidator(parse_size)]
_Count = Annotated[int, BeforeValidator(_no_bool)]
_Seconds = Annotated[
    float, BeforeValidator(parse_duration), _within(0.001, _MONTH, "{:g} s".format)
]


class Policy(pydantic.BaseModel):
    """Limits and permissions for one sandbox.

    Sizes are bytes or text such as "512m". Durations are seconds or text such as "30s".
    """

    model_config = pydantic.ConfigDict(frozen=True, extra="forbid", hide_input_in_errors=True)

    timeout: _Seconds = 30
    """Wall-clock time for a step, tool time included."""

    lifetime: _Seconds = 3600
    """Wall-clock time for the whole sandbox."""

    # Two interpreters and gRPC need about half of the lower bound before any step runs.
    memory: Annotated[_Size, _within(48 * _MIB, 4096 * _GIB, format_size)] = 512 * _MIB
    """There is no swap, and scratch files count."""

    cpus: Annotated[float, BeforeValidator(_no_bool), _within(0.01, 1024)] = 1
    """Processor time, in cores."""

    # gRPC's threads count, and it starts more of them on a larger machine.
    processes: Annotated[_Count, _within(32, 4_000_000)] = 128
    """Processes and threads together."""

    disk: Annotated[_Size, _within(_MIB, 4096 * _GIB, format_size)] = 256 * _MIB
    """All scratch space together."""

    max_output: Annotated[_Size, _within(16, _GIB, format_size)] = 64 * _KIB
    """Kept per stream per step: the head and the tail."""

    max_transfer: Annotated[_Size, _within(_KIB, 4096 * _GIB, format_size)] = 256 * _MIB
    """One value or file, either way."""

    max_tool_calls: Annotated[_Count, _within(0, 10**9)] = 10_000
    """Per step. Zero allows none."""

    env: Annotated[Mapping[str, str], AfterValidator(_check_env)] = Field(
        default_factory=FrozenDict, repr=False
    )
    """The only variables that the guest receives."""

    def __init__(self, **fields: Any) -> None:
        try:
            super().__init__(**fields)
        except pydantic.ValidationError as error:
            problems = "; ".join(map(_explain, error.errors()))
            raise PolicyError(f"Invalid policy: {problems}") from None

    def model_copy(self, *, update: Mapping[str, Any] | None = None, deep: bool = False) -> Self:
        """Return a copy with some fields changed. Unlike pydantic's, it checks them."""
        fields = {name: getattr(self, name) for name in self.model_fields_set}
        return type(self)(**{**fields, **(update or {})})


def _explain(problem: Any) -> str:
    field = ".".join(map(str, problem["loc"]))
    if problem["type"] == "extra_forbidden":
        return f"there is no field {field!r}. {suggest(field, Policy.model_fields)}"
    message = problem["msg"].removeprefix("Value error, ")
    return f"{field}: {message}" if field else str(message)


def as_policy(policy: Policy | Mapping[str, Any] | None) -> Policy:
    if policy is None or isinstance(policy, Mapping):
        return Policy(**(policy or {}))
    if not isinstance(policy, Policy):
        raise PolicyError(f"policy must be a Policy(...), not a {type(policy).__name__}.")
    return policy
