"""A policy as a TOML file."""

import codecs
import os
import re
import tomllib
from pathlib import Path
from typing import Any

from codeact_harness.errors import PolicyError

FORMAT_VERSION = 1

_MAX_SIZE = 1 << 20
_QUOTES = 'Text needs straight quotes, as in memory = "512m".'
_PASTED = {"\xa0": "Replace its non-breaking spaces.", "```": "Remove the Markdown fence."}
_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
)


def read_fields(path: Path) -> dict[str, Any]:
    """Return Policy's arguments. Host paths are taken from the file's own folder."""
    fields: dict[str, Any] = {}
    for key, value in _parse(path).items():
        name = key.strip().lower().replace("-", "_")
        if name in fields:
            raise PolicyError(f"{name} is given twice. Remove one.")
        fields[name] = value
    if not fields:
        raise PolicyError("it is empty. For the default policy, write `version = 1`.")
    version = fields.pop("version", FORMAT_VERSION)
    if str(version) != str(FORMAT_VERSION):
        raise PolicyError(
            f"it has version {version!r:.20}, and only {FORMAT_VERSION} is known. Upgrade codeact."
        )
    for name in ("read_paths", "write_paths"):
        if isinstance(paths := fields.get(name), dict):
            fields[name] = {guest: _beside(path, host) for guest, host in paths.items()}
    if "credentials" in fields:
        fields["credentials"] = _expand(fields["credentials"])
    return fields


def _parse(path: Path) -> dict[str, Any]:
    try:
        with path.open("rb") as file:
            data = file.read(_MAX_SIZE + 1)
    except OSError as error:
        raise PolicyError(f"{error.strerror}. Check the path.") from None
    if len(data) > _MAX_SIZE:
        raise PolicyError("it is larger than 1 MiB. Check that it is the right file.")
    encoding = next((name for mark, name in _MARKS if data.startswith(mark)), "utf-8-sig")
    try:
        text = re.sub(r"\r+\n?", "\n", data.decode(encoding))
        return tomllib.loads(text)
    except UnicodeError:
        raise PolicyError("it is not UTF-8 or UTF-16. Save it as UTF-8.") from None
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        remedy = next((advice for mark, advice in _PASTED.items() if mark in text), _QUOTES)
        raise PolicyError(f"it is not valid TOML: {error}. {remedy}") from None


def _beside(file: Path, host: object) -> object:
    if not isinstance(host, str) or not host.strip():
        return host
    return file.absolute().parent / os.path.expanduser(host)


def _expand(value: Any) -> Any:
    """Fill in ${NAME}, so that the file need not hold the secret."""
    if isinstance(value, dict):
        return {key: _expand(item) for key, item in value.items()}

    def variable(match: re.Match[str]) -> str:
        if not os.environ.get(match[1]):
            raise PolicyError(f"credentials: the variable {match[1]} is not set. Export it.")
        return os.environ[match[1]]

    return re.sub(r"\$\{(\w+)\}", variable, value) if isinstance(value, str) else value
