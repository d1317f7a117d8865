"""From an upload's body to the pieces that `in_guest/files.py` reads. No I/O."""

import re
import zlib
from collections.abc import Iterator, Mapping

from python_multipart import MultipartParser
from python_multipart.multipart import parse_options_header

from codeact_harness.common import format_size
from codeact_harness.errors import ConfigError

_END = bytes(4)
_INFLATED_AT_ONCE = 1 << 20
_MAX_HEADER = 16 << 10
_GZIP = 16 + zlib.MAX_WBITS
_FILE_NAME = re.compile(r'; *filename="([^"\n]*)"', re.IGNORECASE)
# As browsers and the SDKs write them in a name.
_ESCAPES = {"%22": '"', "%0A": "\n", "%0D": "\r", "\\\\": "\\"}
_ESCAPE = re.compile("|".join(map(re.escape, _ESCAPES)))


def _piece(data: bytes) -> bytes:
    return len(data).to_bytes(4, "big") + data if data else b""


class Upload:
    """A file is ended only when its whole content has come, so half a file is never written."""

    def __init__(self, headers: Mapping[str, str], path: str | None, max_size: int) -> None:
        kind, options = parse_options_header(headers.get("content-type"))
        self._path = path
        self._max_size = max_size
        self._size = 0
        self._ready = bytearray()
        self._inflater = None
        self._parser = None
        self._is_whole = False
        self._files = 0
        self._part_headers = bytearray()

        encoding = headers.get("content-encoding", "identity").lower()
        if encoding not in ("identity", "gzip"):
            raise ConfigError("An upload can be compressed only with gzip.")
        if encoding == "gzip":
            self._inflater = zlib.decompressobj(_GZIP)
        if kind == b"multipart/form-data":
            self._parser = self._new_parser(options.get(b"boundary", b""))
        else:
            self._begin_file("")

    def feed(self, data: bytes) -> Iterator[bytes]:
        try:
            for plain in self._inflated(data):
                if self._parser:
                    self._parser.write(plain)
                else:
                    self._add(plain)
                yield bytes(self._ready)
                self._ready.clear()
        except (zlib.error, ValueError) as error:
            raise ConfigError(f"The upload cannot be read: {str(error).rstrip('.')}.") from None

    def finish(self) -> bytes:
        is_cut = (self._inflater and not self._inflater.eof) or (
            self._parser and not self._is_whole
        )
        if is_cut:
            raise ConfigError("The upload was cut short. Send it again.")
        return bytes(self._ready) + (_END if self._parser else 2 * _END)

    def _inflated(self, data: bytes) -> Iterator[bytes]:
        if self._inflater is None:
            yield data
            return
        while plain := self._inflater.decompress(data, _INFLATED_AT_ONCE):
            yield plain
            data = self._inflater.unconsumed_tail
        if self._inflater.unused_data:
            raise ValueError("there is more after its gzip stream")

    def _begin_file(self, name: str) -> None:
        path = name if self._path is None else self._path
        self._files += 1
        if not path or "\0" in path or (self._path and self._files > 1):
            raise ConfigError("Each file of an upload needs a path of its own.")
        self._ready += _piece(path.encode(errors="replace"))

    def _add(self, data: bytes) -> None:
        self._size += len(data)
        if self._size > self._max_size:
            raise ValueError(f"it is larger than max_transfer ({format_size(self._max_size)})")
        self._ready += _piece(data)

    def _new_parser(self, boundary: bytes) -> MultipartParser:
        def add_to_headers(data: bytes, start: int, end: int) -> None:
            self._part_headers += data[start:end]
            if len(self._part_headers) > _MAX_HEADER:
                raise ValueError("a part's headers are too long")

        def begin_part() -> None:
            # The library's own parser would cut a name that looks like a Windows path.
            found = _FILE_NAME.search(self._part_headers.decode(errors="replace"))
            self._part_headers.clear()
            self._begin_file(_ESCAPE.sub(lambda one: _ESCAPES[one[0]], found[1]) if found else "")

        def end() -> None:
            self._is_whole = True

        if not 0 < len(boundary) <= 200:
            raise ConfigError("The upload's boundary is missing or too long.")
        return MultipartParser(
            boundary,
            {
                "on_header_field": add_to_headers,
                "on_header_value": add_to_headers,
                "on_header_end": lambda: self._part_headers.extend(b"\n"),
                "on_headers_finished": begin_part,
                "on_part_data": lambda data, start, end: self._add(data[start:end]),
                "on_part_end": lambda: self._ready.extend(_END),
                "on_end": end,
            },
        )
