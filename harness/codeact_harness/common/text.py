"""Checks on text that came from outside."""

import keyword
import re
import unicodedata

# Control characters other than tab and newline, and the overrides that reorder a line.
_CONTROLS = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")


def printable(text: str) -> str:
    """Make a model's or a guest's text safe to print, by spelling out terminal escapes.

    Args:
        text: Any text.
    """
    return _CONTROLS.sub(lambda match: ascii(match[0])[1:-1], text.replace("\r\n", "\n"))


def as_python_reads(name: str) -> str:
    """In source code, the micro sign and the Greek mu are one name."""
    return unicodedata.normalize("NFKC", name)


def is_variable_name(name: object) -> bool:
    return (
        isinstance(name, str)
        and name.isidentifier()
        and not keyword.iskeyword(name)
        and as_python_reads(name) != "final_answer"
    )
