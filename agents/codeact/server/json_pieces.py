"""Writes JSON a piece at a time.

Escaping can make a guest's output 24 times as large in memory, and holds Python's lock meanwhile.
"""

import codecs
import json
from collections.abc import Iterator, Mapping

_SLICE = 64 << 10


def json_pieces(value: object) -> Iterator[tuple[bytes, bool]]:
    """Yield each piece, and whether it is the last. Bytes stand for their text, as UTF-8."""
    piece = bytearray()
    for part in _parts(value):
        if len(piece) >= _SLICE:
            yield bytes(piece), False
            piece.clear()
        piece += part.encode()
    yield bytes(piece), True


def _parts(value: object) -> Iterator[str]:
    if isinstance(value, bytes):
        slices = (value[start : start + _SLICE] for start in range(0, len(value), _SLICE))
        yield '"'
        for text in codecs.iterdecode(slices, "utf-8", "replace"):
            yield json.dumps(text)[1:-1]
        yield '"'
    elif isinstance(value, Mapping):
        yield "{"
        for number, (key, item) in enumerate(value.items()):
            yield f"{', ' if number else ''}{json.dumps(key)}: "
            yield from _parts(item)
        yield "}"
    else:
        yield json.dumps(value)
