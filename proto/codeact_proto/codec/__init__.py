"""The value codec: a value arrives equal and of the same type, or the error names the type.

Decoding treats its input as hostile. It builds only the types listed in `format` and `records`,
raises only `CodecError`, and its memory and time are bounded by the limit that it is given.
"""

from codeact_proto.codec.decoder import decode, decode_plain
from codeact_proto.codec.encoder import encode
from codeact_proto.codec.format import CodecError, Extension, Kept, TooLargeError, register

__all__ = [
    "CodecError",
    "Extension",
    "Kept",
    "TooLargeError",
    "decode",
    "decode_plain",
    "encode",
    "register",
]
