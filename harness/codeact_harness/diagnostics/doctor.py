"""Looks over the set-up, one part at a time, and says what to do about each that is broken."""

from collections.abc import Iterator
from dataclasses import dataclass

from codeact_harness.common.cache import cache_folder
from codeact_harness.errors import CodeActError, ExecutorError
from codeact_harness.executors.base import Executor
from codeact_harness.policy import Policy
from codeact_harness.sandbox.sandbox import Sandbox


@dataclass(frozen=True)
class Check:
    part: str
    ok: bool
    detail: str


def examine(executor: Executor, policy: Policy) -> Iterator[Check]:
    """Stop at the first broken part, since the rest depend on it. No image is built."""
    parts = {"cache": lambda: str(cache_folder()), **executor.checks()}
    parts["guest"] = lambda: _guest(executor, policy)
    for part, look in parts.items():
        try:
            yield Check(part, True, look())
        except CodeActError as error:
            yield Check(part, False, str(error))
            return


def _guest(executor: Executor, policy: Policy) -> str:
    with Sandbox(executor, policy=policy) as box:
        if error := box.run("pass").error:
            raise ExecutorError(
                f"An empty step failed: {error.message}. Raise the policy's limits."
            )
        return f"Python {box.environment.python} ran a step under the policy"
