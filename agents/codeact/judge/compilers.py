"""Tells a program that does not compile from a compiler that does not work."""

from collections.abc import Callable

from codeact.judge.languages import Toolchain, how_to_install
from codeact.judge.limits import Limits
from codeact.judge.verdicts import failure_of
from codeact_harness.common import CancelScope, printable
from codeact_harness.errors import ExecutorError
from codeact_harness.sandbox import TrialBox


class MissingTools(ExecutorError):
    """The guests cannot run any program of some language."""

    def __init__(self, problem: str, toolchain: Toolchain, said: str = "") -> None:
        last_words = f" It said:\n{printable(said[-1000:])}" if said else ""
        super().__init__(f"{problem}. {how_to_install(toolchain)}{last_words}")


class Compilers:
    """Remembers those that are known to work."""

    def __init__(self) -> None:
        self._proven: set[str] = set()

    def is_in_doubt(self, toolchain: Toolchain) -> bool:
        return toolchain.sample is not None and toolchain.language.file not in self._proven

    async def prove(
        self,
        toolchain: Toolchain,
        limits: Limits,
        new_box: Callable[[bytes], TrialBox],
        scope: CancelScope,
    ) -> None:
        """One that lacks its headers or its linker would fail every program."""
        command = toolchain.language.compile
        assert command and toolchain.sample
        trial = limits.for_build(command, as_script=False)
        async with new_box(toolchain.sample.encode()) as box:
            built = await box.run(trial, scope)
        if failure_of(trial, built):
            problem = f"{command[0]} cannot compile even a right program in the sandbox"
            raise MissingTools(problem, toolchain, built.stderr.decode(errors="replace"))
        self._proven.add(toolchain.language.file)
