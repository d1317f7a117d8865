"""`codeact run` at a terminal: a conversation."""

import contextlib
import os
import re
import shlex
import sys
from collections.abc import Callable, Iterator

from codeact.cli.display import Screen
from codeact.conversations.conversation import Conversation
from codeact_harness.common import cache_folder
from codeact_harness.errors import CodeActError, ConfigError, suggest

_DEFAULT_FILE = "codeact-chat.bin"
_HISTORY_LENGTH = 1000
_HELP = """\
Ask a question, and follow up. Variables and files stay from one to the next.
/save [FILE]  save the conversation, for codeact run --resume FILE
/help         show this
/exit         leave, as Ctrl-D does. Ctrl-C stops a question."""
# A question may begin with a path, such as /data/sales.csv.
_COMMAND = re.compile(r"/(\w*)(?:\s+(.*))?")


def converse(
    chat: Conversation, ask: Callable[..., object], screen: Screen, resumed: str | None
) -> bool:
    """Return whether all of it has been saved."""
    screen.line("Ask a question. /help lists the commands, and Ctrl-D leaves.", "faint")
    file = resumed
    is_saved = True
    with _line_editing():
        while True:
            try:
                line = _read().strip()
                command = _COMMAND.fullmatch("/exit" if line in ("exit", "quit") else line)
                match command and command[1].lower():
                    case None if line:
                        is_saved = False
                        ask(question=line)
                    case "exit" | "quit":
                        return is_saved
                    case "help" | "":
                        screen.line(_HELP)
                    case "save" if command:
                        file = _save(chat, (command[2] or "").strip("'\"") or file, screen)
                        is_saved = True
                    case str(other):
                        hint = suggest(f"/{other}", ["/save", "/help", "/exit"])
                        screen.line(f"There is no command /{other[:40]}. {hint}", "red")
            except EOFError:
                screen.line("")
                return is_saved
            except KeyboardInterrupt:
                screen.line("\nStopped.", "faint")
            except CodeActError as error:
                screen.line(f"codeact: {error}", "red")


def _read() -> str:
    if sys.stdout.isatty():
        return input("? ")
    print("? ", end="", file=sys.stderr, flush=True)
    return input()


def _save(chat: Conversation, file: str | None, screen: Screen) -> str:
    if file is None and os.path.lexists(_DEFAULT_FILE):
        raise ConfigError(f"{_DEFAULT_FILE} exists. Name a file: /save FILE.")
    file = file or _DEFAULT_FILE
    for name, why in chat.save(file).items():
        screen.line(f"not saved: {name} ({why})", indent="  ")
    screen.line(f"Saved. Go on with: codeact run --resume {shlex.quote(file)}")
    return file


@contextlib.contextmanager
def _line_editing() -> Iterator[None]:
    try:
        import readline
    except ImportError:
        yield
        return
    path = cache_folder() / "history"
    readline.set_history_length(_HISTORY_LENGTH)
    with contextlib.suppress(OSError):
        path.parent.mkdir(parents=True, exist_ok=True)
        path.touch(0o600)
        readline.read_history_file(path)
    try:
        yield
    finally:
        with contextlib.suppress(OSError):
            readline.write_history_file(path)
