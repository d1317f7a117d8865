"""Reads the `mcpServers` JSON file that desktop clients and editors use."""

import json
import os
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from codeact_harness.common import decode_text, read_file
from codeact_harness.errors import ConfigError, require

_SHAPE = 'Write {"mcpServers": {"NAME": {"command": "...", "args": [...]}}}.'
_VARIABLE = re.compile(r"\$\{(?:env:)?([^{}:]*)(:-?[^{}]*)?\}")
_TRANSPORTS = ("stdio", "http", "streamablehttp")
# Other clients' names for the same things.
_SYNONYMS = {
    **dict.fromkeys(["serverurl", "httpurl"], "url"),
    **dict.fromkeys(["transport", "transporttype"], "type"),
    "allowedtools": "includetools",
    "disabledtools": "excludetools",
    "servers": "mcpservers",
}


@dataclass(frozen=True)
class ServerEntry:
    address: str | list[str]
    name: str = ""
    options: Mapping[str, Any] = field(default_factory=dict)
    """For `Tool.from_mcp_server`."""
    included: list[str] | None = None
    excluded: list[str] = field(default_factory=list)


def load_servers(path: str) -> list[ServerEntry]:
    """An entry that starts us on this very file is left out, or that would never end."""
    file = Path(path).expanduser()
    try:
        document = _parse(decode_text(read_file(file)))
        servers = _table(document, "it").get("mcpservers")
        if not servers or not isinstance(servers, dict):
            raise ValueError(f"it lists no servers. {_SHAPE}")
        entries = [_entry(name, _table(one, name), file) for name, one in servers.items()]
    except ValueError as error:
        raise ConfigError(f"Invalid MCP file {path}: {error}") from None
    return [entry for entry in entries if entry]


def _parse(text: str) -> Any:
    """With the comments and trailing commas that editors allow."""
    rapidjson = require("rapidjson", extra="mcp")

    class Decoder(rapidjson.Decoder):  # type: ignore[misc,name-defined]
        start_object = list
        end_object = staticmethod(_once_each)

    try:
        return Decoder(parse_mode=rapidjson.PM_COMMENTS | rapidjson.PM_TRAILING_COMMAS)(text)
    except (rapidjson.JSONDecodeError, RecursionError) as error:
        raise ValueError(
            f"it is not valid JSON: {str(error).rstrip('.')}. It takes straight double quotes."
        ) from None


def _entry(name: str, table: dict[str, Any], file: Path) -> ServerEntry | None:
    def value(key: str, kind: type) -> Any:
        if (found := table.get(key)) is None:
            return None
        if isinstance(found, kind):
            if isinstance(found, dict):
                return {label: _expanded(one, name, key) for label, one in found.items()}
            if isinstance(found, list):
                return [_expanded(one, name, key) for one in found]
            return _expanded(found, name, key) if kind is str else found
        wanted = {str: "text", list: "a list", dict: "an object", bool: "true or false"}[kind]
        raise ValueError(f"{key} of {name} must be {wanted}.")

    if value("disabled", bool) or value("enabled", bool) is False:
        return None
    command = value("command", str)
    url = value("url", str)
    arguments = value("args", list) or []
    if bool(command) == bool(url):
        raise ValueError(f"{name} needs either a command or a url. {_SHAPE}")
    if url and not url.strip().lower().startswith(("http://", "https://")):
        raise ValueError(f"the url of {name} must begin with http:// or https://.")
    kind = value("type", str) or "stdio"
    if _plain(kind) not in _TRANSPORTS:
        raise ValueError(
            f'{name} has the type {kind!r:.40}. Use stdio or http, or give it "disabled": true.'
        )
    cwd = value("cwd", str)
    cwd = cwd and file.absolute().parent / os.path.expanduser(cwd)
    if "mcp" in arguments and any(_is_file(one, file, cwd) for one in arguments):
        return None
    options = {"env": value("env", dict), "headers": value("headers", dict), "cwd": cwd}
    included = value("includetools", list)
    excluded = value("excludetools", list) or []
    return ServerEntry(url or [command.strip(), *arguments], name, options, included, excluded)


def _expanded(value: Any, name: str, key: str) -> str:
    def variable(match: re.Match[str]) -> str:
        default = match[2][2:] if match[2] and match[2].startswith(":-") else None
        found = os.environ.get(match[1]) if default is not None or not match[2] else None
        if found is None and default is None:
            raise ValueError(
                f"{key} of {name} uses {match[0][:60]}, which is not set here. Set it, or write "
                "the value."
            )
        return found or default or ""

    if isinstance(value, int | float):
        return json.dumps(value)
    if not isinstance(value, str):
        raise ValueError(f"{key} of {name} may hold only text.")
    return _VARIABLE.sub(variable, value)


def _table(value: Any, name: str) -> dict[str, Any]:
    if not isinstance(value, dict):
        raise ValueError(f"{name} must be an object. {_SHAPE}")
    return _once_each([(_SYNONYMS.get(_plain(key), _plain(key)), value[key]) for key in value])


def _once_each(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    table: dict[str, Any] = {}
    for key, value in pairs:
        if key in table:
            raise ValueError(f"{key!r:.60} is given twice. Remove one.")
        table[key] = value
    return table


def _plain(word: str) -> str:
    return re.sub(r"[\s_-]", "", word.lower())


def _is_file(argument: str, file: Path, cwd: Path | None) -> bool:
    path = os.path.expanduser(argument.partition("=")[2] if argument[:2] == "--" else argument)
    try:
        return file.samefile(os.path.join(cwd or "", path))
    except (OSError, ValueError):
        return False
