"""Compares an answer with its case, on the host."""

import codecs
import functools
import os
from pathlib import Path

from codeact.judge.case import Case, Data
from codeact.judge.comparing import is_same_value, output_difference
from codeact.judge.verdicts import ACCEPTED, Ruling
from codeact_harness.common import CancelScope, compute, without_numpy
from codeact_harness.errors import ConfigError

_REFUSED = Ruling("wrong_answer", "Its answer is not the expected one.")


def size_of(data: Data) -> int:
    """Raise ConfigError for a file that cannot be read."""
    if not isinstance(data, os.PathLike):
        return len(as_bytes(data))
    try:
        with open(data, "rb") as file:
            return os.fstat(file.fileno()).st_size
    except OSError as error:
        raise ConfigError(f"Cannot read a case's file: {error}.") from None


def as_bytes(data: Data) -> bytes:
    """A file is text, as any editor may have saved it."""
    if isinstance(data, os.PathLike):
        text = Path(data).read_text("utf-8-sig", "surrogateescape")
        return text.encode(errors="surrogateescape")
    return data.encode(errors="surrogatepass") if isinstance(data, str) else data


async def ruling_on_output(case: Case, output: bytes, scope: CancelScope) -> Ruling:
    if case.compare:
        return await _ask_user(case, output.decode(errors="replace"), scope)

    def find_difference() -> str | None:
        expected = as_bytes(case.expected).removeprefix(codecs.BOM_UTF8)
        return output_difference(output.removeprefix(codecs.BOM_UTF8), expected, case.tolerance)

    difference = await compute(find_difference)
    return Ruling("wrong_answer", difference) if difference else ACCEPTED


async def ruling_on_value(case: Case, value: object, scope: CancelScope) -> Ruling:
    if case.compare:
        return await _ask_user(case, value, scope)
    is_same = await compute(lambda: is_same_value(value, case.expected, case.tolerance))
    return ACCEPTED if is_same else _REFUSED


async def _ask_user(case: Case, got: object, scope: CancelScope) -> Ruling:
    """Any answer may come, and most comparisons raise for one of the wrong shape."""
    assert case.compare
    try:
        said = await scope.call(functools.partial(case.compare, got, case.expected))
        if not said:
            return _REFUSED
    except Exception as error:
        return Ruling("wrong_answer", f"compare raised {type(error).__name__}: {error}")
    if without_numpy(said) is not True:  # Even (False, "why") is true.
        raise ConfigError(f"compare must return True or False, not {said!r:.60}.")
    return ACCEPTED
