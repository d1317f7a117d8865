"""Swaps whole parts of an encoded value, so that it gets past the decoder's first check."""

import math
import random
import struct

from codeact_proto import codec
from codeact_proto.codec.format import SIZE

EDGES = [
    *(None, True, 0, 1, -1, 3, 64, 2**31, 2**63 - 1, -(2**63), 10**400, 1e308, math.nan),
    *("", "\ud800", "O", "V0", "U1", "M8", "m8[D]", "(2,)f8", "D", "10000000ns", "left", "python"),
    *("large_string", "date64[ms]", "time32[s]", "duration[s]", "period[D]", "Int8", "Flag"),
    *(b"", b"\xff" * 24, bytearray(), bytearray(b"\xff" * 24), (), [], {}, (0, 2**40), [None] * 3),
]


def parts(data):
    """Where each value within `data` starts and ends, as far as that can be told."""
    found = []

    def skip(start):
        tag, end = data[start : start + 1], start + 1
        if tag == b"r":
            end = skip(skip(end))
        elif tag not in (b"N", b"T", b"F"):
            size, end = SIZE.unpack_from(data, start)[1], start + SIZE.size
            if tag in b"Isba":
                end += size
            elif tag not in b"id":
                for _ in range(size * (2 if tag == b"m" else 1)):
                    end = skip(end)
        found.append((start, end))
        return end

    try:
        skip(0)
    except (struct.error, OverflowError, RecursionError):
        return []
    return found


def splicer(seeds):
    """Return a function from an input and a seed to the input with one part replaced."""
    donors = sorted({seed[start:end] for seed in seeds for start, end in parts(seed)})
    edges = [bytes(codec.encode(edge, 1000)) for edge in EDGES]

    def splice(data, seed):
        choose = random.Random(seed).choice
        start, end = choose(parts(data) or [(0, len(data))])
        return data[:start] + choose(choose([donors, edges])) + data[end:]

    return splice
