"""From a judge's limits to those of its guests and their trials. No I/O."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from codeact_harness.common import format_size, parse_size, positive
from codeact_harness.errors import ConfigError
from codeact_harness.policy import Policy, checked_seconds
from codeact_harness.sandbox import Trial
from codeact_proto import WORKDIR

_MIB = 1 << 20
LEAST_MEMORY = 16 * _MIB
# For the guest's own processes, and so that a submission meets its limit before the guest's.
_OVERHEAD = 128 * _MIB
_BUILD_MEMORY = 896 * _MIB
_BUILD_TIME = 30
_CHECK_TIME = 10
# A machine that is slower than this gives no verdict at all.
_WORST_SLOWDOWN = 30
_MOST_OUTPUT = 1 << 30


def guest_memory(memory: int, input_size: int, *, builds: bool) -> int:
    """With so much, a guest cannot run out of memory before a program passes `memory`."""
    needed = memory + 2 * input_size + _OVERHEAD
    return max(needed, _BUILD_MEMORY + _OVERHEAD) if builds else needed


@dataclass(frozen=True)
class Limits:
    cpu_time: float
    memory: int
    max_output: int
    policy: Policy

    @classmethod
    def read(cls, cpu_time: object, memory: object, max_output: object, policy: Policy) -> "Limits":
        if not (cpu_time and memory and max_output):
            raise ConfigError(
                "A judge always has cpu_time, memory and max_output, each more than 0."
            )
        seconds = checked_seconds("cpu_time", cpu_time)
        size = positive("memory", memory, parse_size)
        output = positive("max_output", max_output, parse_size)
        assert seconds and size and output
        if size < LEAST_MEMORY:
            raise ConfigError(f'memory must be at least "16m", not {format_size(size)}.')
        if not 16 <= output <= _MOST_OUTPUT:
            raise ConfigError(f'max_output must be between 16 and "1g", not {format_size(output)}.')
        if policy.write_paths:
            raise ConfigError("A submission may not change your files. Drop write_paths.")
        limits = cls(seconds, size, output, policy)
        limits.with_room(0, builds=False)  # For its error.
        return limits

    def with_room(self, stdin_size: int, *, builds: bool) -> "Limits":
        """With a policy whose guests cannot run out of memory before a submission does."""
        policy = self.policy
        needed = guest_memory(self.memory, stdin_size, builds=False)
        wanted = guest_memory(self.memory, stdin_size, builds=builds)
        if wanted <= policy.memory:
            return self
        if "memory" not in policy.model_fields_set:
            return replace(self, policy=policy.model_copy(update={"memory": wanted}))
        if needed > policy.memory:
            raise ConfigError(
                f"The policy's memory is {format_size(policy.memory)}, and these limits and cases "
                f"need {format_size(needed)}. Raise it, or leave it unset."
            )
        return self

    @property
    def idle_time(self) -> float:
        return self.cpu_time + 1

    def for_case(self, command: Sequence[str], *, as_script: bool) -> Trial:
        return Trial(
            command=command,
            cpu_time=self.cpu_time,
            memory=self.memory,
            max_output=self.max_output,
            idle_time=self.idle_time,
            timeout=self._timeout(self.cpu_time + self.idle_time),
            as_script=as_script and self._may_be_warm,
        )

    def for_build(self, command: Sequence[str], *, as_script: bool) -> Trial:
        return Trial(
            command=command,
            cpu_time=_BUILD_TIME,
            memory=self.policy.memory - _OVERHEAD,
            max_output=self.policy.max_output,
            idle_time=self.idle_time,
            timeout=self._timeout(_BUILD_TIME),
            builds=True,
            as_script=as_script and self._may_be_warm,
        )

    def for_check(self, command: Sequence[str]) -> Trial:
        cpu_time = max(_CHECK_TIME, 2 * self.cpu_time)
        return Trial(
            command=command,
            cpu_time=cpu_time,
            memory=self.policy.memory - _OVERHEAD,
            max_output=min(self.policy.max_transfer, _MOST_OUTPUT),
            timeout=self._timeout(cpu_time + self.cpu_time + self.idle_time),
            as_script=self._may_be_warm,
        )

    @property
    def _may_be_warm(self) -> bool:
        """Python and its libraries read some variables only as they start."""
        return not self.policy.env and self.policy.home == WORKDIR

    def _timeout(self, seconds: float) -> float:
        return max(self.policy.timeout, _WORST_SLOWDOWN * seconds / min(1, self.policy.cpus))
