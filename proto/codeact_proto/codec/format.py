"""The byte format. Each value is a one-byte tag and then:

N T F        nothing: None, True, False
i d          8 bytes: an int, a float
I s b a      a size and that many bytes: a long int, str, bytes, bytearray
l t S Z      a count and that many values: list, tuple, set, frozenset
m            a count and that many keys and values, alternating: dict
r            a str that names an entry of `records`, and a tuple of its fields
"""

import struct

SIZE = struct.Struct("<cQ")
INT = struct.Struct("<cq")
FLOAT = struct.Struct("<cd")

COLLECTIONS: dict[type, bytes] = {list: b"l", tuple: b"t", set: b"S", frozenset: b"Z"}

# Deeper than real data, and far from the recursion limit of either side.
MAX_DEPTH = 100

# The limit applies to what a value occupies once decoded. Otherwise a few megabytes of empty
# sets would become gigabytes on the host.
ITEM_COST = 32
CONTAINER_COST = 128


class CodecError(ValueError):
    """A value cannot be encoded, or bytes cannot be decoded."""


class TooLargeError(CodecError):
    def __init__(self, limit: int) -> None:
        super().__init__(
            f"the value is larger than max_transfer ({limit} bytes); send less, or raise that limit"
        )


def type_name(kind: type) -> str:
    module = getattr(kind, "__module__", None)
    return kind.__name__ if module in ("builtins", "__main__") else f"{module}.{kind.__name__}"
