"""A policy as a TOML file."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from codeact_harness.common.user_files import expand_variables, lower_keys, path_beside

FORMAT_VERSION = 1


def policy_fields(table: Mapping[str, Any], file: Path) -> dict[str, Any]:
    """Return Policy's arguments, from a table in `file`."""
    fields = lower_keys(table)
    for name in ("read_paths", "write_paths"):
        paths = fields.get(name)
        if isinstance(paths, dict):
            fields[name] = {guest: path_beside(file, host) for guest, host in paths.items()}
    if "credentials" in fields:
        if _depth(fields["credentials"]) > 2:
            raise ValueError(
                'credentials: put the host in quotes: [credentials."api.example.com"].'
            )
        try:
            fields["credentials"] = expand_variables(fields["credentials"])
        except ValueError as error:
            raise ValueError(f"credentials: {error}") from None
    return fields


def _depth(value: Any) -> int:
    return 1 + max(map(_depth, value.values()), default=0) if isinstance(value, dict) else 0
