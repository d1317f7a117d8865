"""From a policy to Deno's command line and environment. No I/O."""

import json
import os
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from codeact_harness.common import format_size
from codeact_harness.errors import PolicyError
from codeact_harness.policy import Policy

OUT_OF_MEMORY_STATUS = 113

_WASM_PAGE = 64 * 1024
_WASM_MAX = 4 << 30
_MIN_MEMORY = 64 << 20  # the interpreter's own heap is over half of this

ENVIRONMENT = {
    # Beneath a file that is no folder. With a real one, localStorage and the Cache API would write
    # to it, with no permission at all, for the next guest to read.
    "DENO_DIR": "/dev/null/deno",
    "DENO_NO_UPDATE_CHECK": "1",
    "DENO_NO_PACKAGE_JSON": "1",
    "NO_COLOR": "1",
    "MALLOC_ARENA_MAX": "1",
}


def check(policy: Policy) -> None:
    if "cpus" in policy.model_fields_set:
        raise PolicyError(
            "Pyodide cannot enforce `cpus`. Leave it unset (Python runs on one thread), or use "
            'executor="container".'
        )
    if policy.memory < _MIN_MEMORY:
        raise PolicyError(f"Pyodide needs a `memory` of at least {format_size(_MIN_MEMORY)}.")


def command(
    deno: str,
    runner: Path,
    readable: Iterable[Path | str],
    memory: int,
    settings: Mapping[str, Any],
) -> list[str]:
    """Run it in the runner's folder."""
    # A flag that V8 has dropped is fatal, and a patch of Deno may bring a new V8. So none is
    # here for speed alone.
    v8_flags = [
        f"--wasm-max-mem-pages={min(memory, _WASM_MAX) // _WASM_PAGE}",
        "--disallow-code-generation-from-strings",
        "--stack-size=7000",  # in KiB: Python's recursion limit must come first
    ]
    return [
        deno,
        "run",
        *("--quiet", "--no-prompt", "--no-config", "--no-lock", "--no-code-cache"),
        *("--deny-import", "--no-remote", "--no-npm"),
        f"--v8-flags={','.join(v8_flags)}",
        # Relative to the runner's folder, since a comma in the cache's path would split it.
        *(f"--allow-read={os.path.relpath(path, runner.parent)}" for path in readable),
        str(runner),
        json.dumps(settings),
    ]
