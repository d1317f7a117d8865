"""What a model reads of a step, in our agents and in every integration."""

import itertools
import re
from dataclasses import dataclass

from codeact.prompting import terminal
from codeact_harness.errors import ConfigError
from codeact_harness.results import Display, ExecResult, Screen, StepError, StepResult

MAX_OBSERVATION = 20_000
_LEAST = 1000
_GAP = "\n[... {} characters left out: print less at a time ...]\n"
_PADDING = re.compile(" {17,}")


@dataclass(frozen=True)
class Observer:
    """An observation has at most `limit` characters. Its parts share them evenly."""

    limit: int = MAX_OBSERVATION
    images: str = "kept for the user"
    """What becomes of them."""

    def __post_init__(self) -> None:
        if type(self.limit) is not int or self.limit < _LEAST:
            raise ConfigError(
                f"max_observation must be a number of characters, {_LEAST} at least, and not "
                f"{self.limit!r:.40}."
            )

    def whole(self, result: StepResult) -> str:
        return self.join(self.shown(result), warned(result), value(result), *problems(result))

    def without_traceback(self, result: StepResult) -> str:
        """What the step itself gave. A traceback also repeats the model's code."""
        message = result.error.message if result.error else ""
        return "\n".join([self.shown(result), warned(result), value(result), message])

    def beside_streams(self, result: StepResult) -> str:
        """For someone who has seen stdout and stderr as they came."""
        return self.join(self.shown(result, printed=False), value(result), *problems(result))

    def of_program(self, done: ExecResult) -> str:
        stderr = _seen(done.stderr)
        code = f"Exit code: {done.exit_code}" if done.exit_code else ""
        return self.join(
            _seen(done.stdout), stderr and f"stderr:\n{stderr}", code, "\n".join(done.notes)
        )

    def shown(self, result: StepResult, *, printed: bool = True) -> str:
        """What the step printed and displayed, in order."""
        parts: list[str] = []
        for kind, group in itertools.groupby(screen(result).output, _kind):
            pieces = list(group)
            if kind == "image":
                noun = "images" if len(pieces) > 1 else "image"
                parts.append(f"[{len(pieces)} {noun} {self.images}]")
            elif kind == "display" or printed:
                parts += (_seen(one if isinstance(one, str) else one.text) for one in pieces)
        return "\n".join(filter(None, parts))

    def join(self, *parts: str) -> str:
        given = list(filter(None, parts))
        room = self.limit - len(given)
        shares = {}
        for done, at in enumerate(sorted(range(len(given)), key=lambda at: len(given[at]))):
            shares[at] = cut(given[at], room // (len(given) - done))
            room -= len(shares[at])
        return "\n".join(shares[at] for at in range(len(given)))


def screen(result: StepResult) -> Screen:
    return result.screen or Screen((result.stdout,), result.stderr)


def warned(result: StepResult) -> str:
    text = terminal.without_repeats(_seen(screen(result).stderr)).strip("\n")
    return text and f"stderr:\n{text}"


def value(result: StepResult) -> str:
    if not result.text or screen(result).hides_value:
        return ""
    text = _seen(result.text)
    return f"Value:\n{text}" if "\n" in text else f"Value: {text}"  # or a table's head would shift


def problems(result: StepResult) -> tuple[str, str]:
    return _seen(failure(result.error)) if result.error else "", "\n".join(result.notes)


def failure(error: StepError) -> str:
    return error.traceback.rstrip() or f"{error.type}: {error.message}"


def cut(text: str, limit: int) -> str:
    """Keep the head and the tail, in whole lines where those are short."""
    if len(text) > limit:  # one long cell pads every row of its table
        text = _PADDING.sub(" " * 16, text)
    if len(text) <= limit:
        return text
    half = max(1, (limit - len(_GAP.format(len(text)))) // 2)
    head = text[:half]
    tail = text[-half:]
    end = head.rfind("\n")
    head = head[:end] if end > half * 0.8 else head
    start = tail.find("\n")
    tail = tail[start + 1 :] if 0 <= start < half * 0.2 else tail
    return head + _GAP.format(len(text) - len(head) - len(tail)) + tail


def _kind(piece: str | Display) -> str:
    if isinstance(piece, str):
        return "print"
    return "image" if piece.is_image else "display"


def _seen(text: str) -> str:
    return terminal.without_our_frames(terminal.final_state(text)).rstrip("\n")
