"""A policy as a TOML file."""

import os
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from codeact_harness.common.user_files import lower_keys, path_beside

FORMAT_VERSION = 1


def policy_fields(table: Mapping[str, Any], file: Path) -> dict[str, Any]:
    """Return Policy's arguments, from a table in `file`."""
    fields = lower_keys(table)
    for name in ("read_paths", "write_paths"):
        if isinstance(paths := fields.get(name), dict):
            fields[name] = {guest: path_beside(file, host) for guest, host in paths.items()}
    if "credentials" in fields:
        if _depth(fields["credentials"]) > 2:
            raise ValueError(
                'credentials: put the host in quotes: [credentials."api.example.com"].'
            )
        fields["credentials"] = _expand(fields["credentials"])
    return fields


def _depth(value: Any) -> int:
    return 1 + max(map(_depth, value.values()), default=0) if isinstance(value, dict) else 0


def _expand(value: Any) -> Any:
    """Fill in ${NAME}, so that the file need not hold the secret."""
    if isinstance(value, dict):
        return {key: _expand(item) for key, item in value.items()}

    def variable(match: re.Match[str]) -> str:
        if not os.environ.get(match[1]):
            raise ValueError(f"credentials: the variable {match[1]} is not set. Export it.")
        return os.environ[match[1]]

    for name in re.findall(r"\$([A-Za-z_]\w+)", str(value)):
        if name in os.environ:
            raise ValueError(f"credentials: write ${{{name}}}, with braces, to use that variable.")
    return re.sub(r"\$\{(\w+)\}", variable, value) if isinstance(value, str) else value
