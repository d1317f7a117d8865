"""How a submission is compiled and run."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

from codeact_harness.errors import ConfigError, suggest
from codeact_proto import LARGEST_STACK
from codeact_proto.judging import SCRIPT

_STACK_MARGIN = 2 << 20
# Node queues what a full pipe does not take, and `process.exit` would drop that.
_RUN_JAVASCRIPT = """
process.stdout._handle.setBlocking(true);
process.argv[1] = require("path").resolve(process.argv[1]);
require("module").runMain();
"""


@dataclass(frozen=True, kw_only=True)
class Language:
    """A language of your own, for a judge. Each command runs in the folder that has the source.

        rust = Language(file="main.rs", compile=["rustc", "-O", "main.rs"], run=["./main"])

    Args:
        file: The name that the source is saved under.
        run: The program and its arguments, for each case.
        compile: A command to run once, before the cases. If it fails, the verdict is
            "compile_error". Each case finds the files that it has made.
    """

    file: str
    run: Sequence[str]
    compile: Sequence[str] | None = None

    def __post_init__(self) -> None:
        if not (isinstance(self.file, str) and re.fullmatch(r"\w[\w.+-]{0,60}", self.file)):
            raise ConfigError(f'file must be a name such as "main.rs", not {self.file!r:.60}.')
        object.__setattr__(self, "run", _command("run", self.run))
        if self.compile is not None:
            object.__setattr__(self, "compile", _command("compile", self.compile))


def _command(name: str, words: object) -> tuple[str, ...]:
    command = tuple(words) if isinstance(words, list | tuple) else ()
    is_text = all(isinstance(word, str) and "\0" not in word for word in command)
    if not (command and command[0] and is_text):
        raise ConfigError(f'{name} must be a list such as ["ruby", "main.rb"], not {words!r:.60}.')
    return command


@dataclass(frozen=True, kw_only=True)
class Toolchain:
    """A language, with what we know about ours beyond that."""

    language: Language
    syntax_check: Sequence[str] | None = None
    """An interpreter's. It is run only when the first case has failed."""
    sample: str | None = None
    """It compiles wherever the compiler is whole."""
    packages: Sequence[str] = ()
    """Debian's, that have its tools."""
    stack_option: str | None = None
    """For an interpreter that limits its own stack. It takes kibibytes."""

    def command(self, memory: int) -> Sequence[str]:
        if self.stack_option is None:
            return self.language.run
        program, *arguments = self.language.run
        size = min(memory, LARGEST_STACK) - _STACK_MARGIN
        return [program, f"{self.stack_option}={size >> 10}", *arguments]


PYTHON = Toolchain(
    language=Language(file="solution.py", run=["python3", "solution.py"]),
    syntax_check=["python3", SCRIPT, "syntax", "solution.py"],
)
_BASH = Toolchain(
    language=Language(file="solution.sh", run=["bash", "solution.sh"]),
    syntax_check=["bash", "-O", "extglob", "-n", "solution.sh"],
    packages=["bash"],
)
_C = Toolchain(
    language=Language(
        file="solution.c",
        compile=["gcc", "-O2", "-pipe", "-std=gnu17", "-o", "solution", "solution.c", "-lm"],
        run=["./solution"],
    ),
    sample='#include <stdio.h>\nint main(void) { return puts("") < 0; }\n',
    packages=["gcc", "libc6-dev"],
)
_CPP = Toolchain(
    language=Language(
        file="solution.cpp",
        compile=["g++", "-O2", "-pipe", "-std=gnu++20", "-o", "solution", "solution.cpp"],
        run=["./solution"],
    ),
    sample='#include <cstdio>\nint main() { return std::puts("") < 0; }\n',
    packages=["g++"],
)
_JAVASCRIPT = Toolchain(
    language=Language(file="solution.js", run=["node", "-e", _RUN_JAVASCRIPT, "solution.js"]),
    stack_option="--stack-size",
    syntax_check=["node", "--check", "solution.js"],
    packages=["nodejs"],
)
BY_NAME = {
    "python": PYTHON,
    "bash": _BASH,
    "c": _C,
    "cpp": _CPP,
    "c++": _CPP,
    "javascript": _JAVASCRIPT,
    "js": _JAVASCRIPT,
    "nodejs": _JAVASCRIPT,
}


def toolchain_of(language: object) -> Toolchain:
    if isinstance(language, Language):
        return Toolchain(language=language)
    if not isinstance(language, str):
        raise ConfigError(
            f'language must be a name such as "cpp", or a Language, not {language!r:.60}.'
        )
    if language.lower() not in BY_NAME:
        hint = suggest(language, BY_NAME)
        raise ConfigError(f"There is no language {language!r:.60}. {hint} Or pass a Language.")
    return BY_NAME[language.lower()]


def how_to_install(toolchain: Toolchain) -> str:
    names = ", ".join(f'"{name}"' for name in toolchain.packages) or "..."
    return (
        f"Use Container(system_packages=[{names}]). For bubblewrap, install the same with your "
        "system's package manager."
    )
