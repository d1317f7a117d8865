"""Asks the person at the terminal."""

import asyncio
import os
import sys
import termios
from typing import Any

from codeact.cli.display import Screen
from codeact_harness.tools import MAX_SHOWN, TOO_LONG, show_call

_NO_TERMINAL = (
    "there is no terminal on which to ask the user, who can allow such calls with --ask none"
)


class Terminal:
    """One question at a time, with nothing else written meanwhile."""

    def __init__(self, screen: Screen) -> None:
        self._screen = screen
        self._turn = asyncio.Lock()
        # With data piped in, stderr is still the terminal, and can be read.
        ends = (stream.fileno() for stream in (sys.stdin, sys.stderr) if stream.isatty())
        self._descriptor = next(ends, None)
        self._refused: set[str] = set()

    async def approve(self, name: str, arguments: dict[str, Any]) -> bool | str:
        if (descriptor := self._descriptor) is None:
            self._say_once(name)
            return _NO_TERMINAL
        call = show_call(name, arguments)
        if len(call) > MAX_SHOWN:
            return TOO_LONG
        async with self._turn:
            await asyncio.sleep(0.05)  # it may be about to end as the one before it did
            with self._screen.held():
                termios.tcflush(descriptor, termios.TCIFLUSH)  # what was typed before is no answer
                self._write(f"\n{call}\nRun this call of {name}? [y, n, or a reason why not] ")
                try:
                    answer = await _read_line(descriptor)
                except asyncio.CancelledError:
                    termios.tcflush(descriptor, termios.TCIFLUSH)
                    self._write("\nIt was not run.\n")
                    raise
        if answer.lower() in ("y", "yes"):
            return True
        return (
            "the user said no" if answer.lower() in ("", "n", "no") else f"the user said: {answer}"
        )

    def _say_once(self, name: str) -> None:
        """Under --json, the user does not see what the model is told."""
        if name not in self._refused:
            self._refused.add(name)
            self._screen.line(
                f"codeact: {name} needs approval, and there is no terminal to ask on. To let it "
                "run unasked, pass --ask none."
            )

    def _write(self, text: str) -> None:
        assert self._descriptor is not None
        # Opened anew, since stdin may be open only for reading, and stderr redirected.
        target = sys.stderr.fileno() if sys.stderr.isatty() else os.ttyname(self._descriptor)
        options: dict[str, Any] = {"errors": "backslashreplace", "closefd": isinstance(target, str)}
        with open(target, "w", **options) as terminal:
            terminal.write(text)


async def _read_line(descriptor: int) -> str:
    """A thread left in `input()` by a question that expired would take the next answer."""
    loop = asyncio.get_running_loop()
    is_typed = asyncio.Event()
    loop.add_reader(descriptor, is_typed.set)
    try:
        await is_typed.wait()
    finally:
        loop.remove_reader(descriptor)
    return os.read(descriptor, 4096).decode(errors="replace").strip()
