"""A file as a value: an input, an output, or a tool's argument or result."""

from __future__ import annotations

import contextlib
import contextvars
import hashlib
import io
import mimetypes
import os
import posixpath
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, final

from pydantic_core import PydanticCustomError, core_schema

from codeact_harness.common import folder_below, format_size, media_html, replacing
from codeact_harness.errors import ConfigError, TransferError
from codeact_harness.policy import is_plain
from codeact_proto import HOME, codec

SCHEMA_FORMAT = "file-path"

_MAX_NAME = 255
_MAX_PIXELS = 25_000_000
# Python knows these only from a list that the system may lack.
_OFFICE = "application/vnd.openxmlformats-officedocument"
_TYPES = {
    ".xlsx": f"{_OFFICE}.spreadsheetml.sheet",
    ".docx": f"{_OFFICE}.wordprocessingml.document",
    ".pptx": f"{_OFFICE}.presentationml.presentation",
    ".parquet": "application/vnd.apache.parquet",
    ".md": "text/markdown",
    ".webp": "image/webp",
}

_fetch: contextvars.ContextVar[Callable[[str], File] | None] = contextvars.ContextVar(
    "fetch", default=None
)


@final
class File:
    """A file for an agent's input or output, or for a tool's argument or result.

        agent(data=File("sales.xlsx"))
        agent(data=File(name="a.csv", data=b"x,y"))

    In the sandbox it is the path of a copy. Give either `path`, or `name` and `data`.

    Args:
        path: A file on the host. It is read when it is used.
        name: The name, with no folder.
        data: The content.

    Raises:
        ConfigError: There is no such file, or the arguments do not go together.
    """

    __slots__ = ("_name", "_source")

    def __init__(
        self,
        path: str | os.PathLike[str] | None = None,
        *,
        name: str | None = None,
        data: bytes | bytearray | memoryview | None = None,
    ) -> None:
        self._source: Path | bytes
        if path is None and name is not None and isinstance(data, bytes | bytearray | memoryview):
            self._source = bytes(data)
        elif data is None and isinstance(path, str | os.PathLike):
            self._source = Path(path).expanduser().absolute()
            if not os.path.isfile(self._source):
                problem = "is not a regular file" if os.path.exists(self._source) else "is missing"
                raise ConfigError(
                    f"{str(self._source)!r:.300} {problem}. File takes one file; for a folder, use "
                    "Policy(read_paths=...)."
                )
            name = self._source.name if name is None else name
        else:
            raise ConfigError(
                'Write File("sales.csv"), or File(name="sales.csv", data=b"..."). For text, use '
                "text.encode()."
            )
        if not _is_name(name):
            raise ConfigError(
                f"A file cannot be called {name!r:.80}. Give it a printable name, with no folder."
            )
        self._name = name

    @property
    def name(self) -> str:
        """Its name, with no folder."""
        return self._name

    @property
    def data(self) -> bytes:
        """Its content."""
        with self._reading():
            return self._source if isinstance(self._source, bytes) else self._source.read_bytes()

    @property
    def size(self) -> int:
        """Its size in bytes."""
        with self._reading():
            source = self._source
            return len(source) if isinstance(source, bytes) else source.stat().st_size

    @property
    def mime(self) -> str:
        """Its media type, as its name suggests."""
        kind, packing = mimetypes.guess_type(f"/{self._name}")
        known = _TYPES.get(posixpath.splitext(self._name)[1].lower())
        return (
            known or (f"application/{packing}" if packing else kind) or "application/octet-stream"
        )

    def save(self, path: str | os.PathLike[str]) -> Path:
        """Write it to disk, whole or not at all, and return where.

        Args:
            path: A file, which is replaced. Or a folder, in which it takes its own name.

        Raises:
            TransferError: It cannot be written. Or, in a folder, the name is taken, hidden or
                obeyed by git: a guest may have chosen it.
        """
        target = Path(path).expanduser()
        if target.is_dir() or os.fspath(path).endswith("/"):
            target /= self._name
            # A guest chose the name, so it must not replace a file or make one that gets run.
            if os.path.lexists(target):
                raise TransferError(f"{target} exists. To replace it, pass its whole path.")
            if self._name.startswith(".") or not is_plain(self._name):
                raise TransferError(
                    f"{target} would be hidden, or git would obey it. To save it all the same, "
                    "pass its whole path."
                )
        data = self.data
        parent, name = os.path.split(os.path.realpath(target))
        try:
            os.makedirs(parent, exist_ok=True)
            with folder_below(parent, ()) as folder, replacing(folder, name) as file:
                file.write(data)
        except OSError as error:
            raise TransferError(
                f"Cannot save {target}: {error.strerror}. Choose another path."
            ) from None
        return target

    def __eq__(self, other: object) -> bool:
        return isinstance(other, File) and (other.name, other.data) == (self.name, self.data)

    def __hash__(self) -> int:
        return hash(self._name)

    def __repr__(self) -> str:
        size = "unreadable"
        with contextlib.suppress(TransferError):
            size = format_size(self.size)
        return f"File({self._name!r}, {size})"

    def _repr_html_(self) -> str | None:
        return media_html(self.mime, self.data) if self.mime.startswith("image/") else None

    def _as_image(self) -> Any:
        """For a figure that is given where a PIL image is wanted."""
        from PIL import Image

        image = Image.open(io.BytesIO(self.data), formats=["PNG"])
        if image.width * image.height > _MAX_PIXELS:
            raise ValueError(f"the image has more than {_MAX_PIXELS} pixels")
        return image.copy()

    @property
    def guest_path(self) -> str:
        """The path at which a step finds it."""
        return _guest_path(self._name, self.data)

    @contextlib.contextmanager
    def _reading(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise TransferError(
                f"Cannot read {error.filename}: {error.strerror}. A File is read when it is used, "
                "so keep it until then, or give its data."
            ) from None

    @classmethod
    def __get_pydantic_core_schema__(cls, *_: object) -> core_schema.CoreSchema:
        summary = core_schema.plain_serializer_function_ser_schema(
            lambda file: {"name": file.name, "size": file.size, "mime": file.mime}, when_used="json"
        )
        return core_schema.no_info_plain_validator_function(_validate, serialization=summary)

    @classmethod
    def __get_pydantic_json_schema__(cls, *_: object) -> dict[str, str]:
        return {"type": "string", "format": SCHEMA_FORMAT}


def fetching(get: Callable[[str], bytes], limit: int) -> contextlib.AbstractContextManager[None]:
    """Meanwhile, text that is validated as a File is a path that `get` fetches from a guest."""
    fetched: dict[str, File] = {}
    room = limit

    def fetch(path: str) -> File:
        nonlocal room
        name = posixpath.basename(path)
        if not _is_name(name) or "\0" in path or len(path) > 4096:
            raise ValueError(f"{path!r:.80} is not a file's path; write a file, and give its path")
        if path not in fetched:
            data = get(path) if room >= 0 else b""
            room -= len(data)
            if room < 0:
                raise ValueError(f"the files are larger than max_transfer ({format_size(limit)})")
            fetched[path] = File(name=name, data=data)
        return fetched[path]

    return _with_paths_given_to(fetch)


def in_a_models_call() -> contextlib.AbstractContextManager[None]:
    """The guest has sent each file that it could. For a path that is left, a model is told why."""

    def refuse(path: str) -> File:
        raise ValueError("it cannot take a path, as only a named argument of files alone can")

    return _with_paths_given_to(refuse)


@contextlib.contextmanager
def _with_paths_given_to(fetch: Callable[[str], File]) -> Iterator[None]:
    token = _fetch.set(fetch)
    try:
        yield
    finally:
        _fetch.reset(token)


def from_image(image: Any, stem: str = "image") -> File:
    """As PNG, or as TIFF where that would change the pixels."""
    if usual := {"HSV": "RGB", "La": "LA", "RGBa": "RGBA"}.get(image.mode):
        image = image.convert(usual)
    kind = "png" if image.mode in ("1", "L", "LA", "I;16", "P", "RGB", "RGBA") else "tiff"
    buffer = io.BytesIO()
    image.save(buffer, kind)
    return File(name=f"{stem}.{kind}", data=buffer.getvalue())


def _validate(value: object) -> File:
    """It never opens a path of the host's: only `File(path)` does."""
    if isinstance(value, File):
        return value
    if type(value).__module__.startswith("PIL.") and hasattr(value, "save"):
        return from_image(value)
    if (fetch := _fetch.get()) is None:
        raise ValueError('it must be a File, as in File("sales.csv"); a path alone grants nothing')
    if not isinstance(value, str | os.PathLike):
        raise ValueError("it must be the path of a file that you wrote, or a figure")
    try:
        return fetch(os.fspath(value))
    except ValueError as error:  # or it would read as if the path had the wrong type
        raise PydanticCustomError("missing", "{problem}", {"problem": str(error)}) from None


def _is_name(name: object) -> bool:
    return (
        isinstance(name, str)
        and name not in ("", ".", "..")
        and not any(sign in name for sign in "/\\")
        and "".join(" " if one.isspace() and one > "~" else one for one in name[:256]).isprintable()
        and len(name.encode(errors="replace")) <= _MAX_NAME
    )


def _guest_path(name: str, data: bytes) -> str:
    """Below HOME, which is never written back. Two files of one name get a folder each."""
    return f"{HOME}/files/{hashlib.sha256(data).hexdigest()[:12]}/{name}"


def _take_apart(file: File, _: bool, check_room: Callable[[int], None]) -> tuple[str, bytes]:
    try:
        check_room(file.size)
        data = file.data
        return _guest_path(file.name, data), data
    except TransferError as error:
        raise codec.CodecError(str(error).rstrip(".")) from None


def _put_together(path: str, data: memoryview, _: bool) -> File:
    name = posixpath.basename(path)
    if not _is_name(name):
        raise codec.CodecError("a file has an invalid name")
    return File(name=name, data=data)


codec.register(codec.Extension("File", (File,), _take_apart, _put_together))
