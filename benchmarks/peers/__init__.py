"""The peers. Each runs in an environment of its own, which `make bench` installs."""

import json
import os
import subprocess
import sys
from pathlib import Path
from typing import Self

from codeact import Container
from codeact_harness.executors.container.engine import connect

PEERS = {
    "Monty": "monty",
    "DSPy": "dspy",
    "Jupyter kernel": "jupyter",
    "llm-sandbox": "llm_sandbox",
    "llm-sandbox, interactive": "llm_sandbox_interactive",
}


def docker_environment() -> dict[str, str]:
    """Points other clients at the engine that we found."""
    with connect() as client:
        path = getattr(client.get_adapter(client.base_url), "socket_path", None)
    return {**os.environ, **({"DOCKER_HOST": f"unix://{path}"} if path else {})}


class Peer:
    def __init__(self, name: str) -> None:
        python, here = Path(sys.prefix) / "peers/bin/python", Path(__file__).parent
        image = Container(packages=["ipython"] if name.endswith("interactive") else [])
        command = [python, here / "serve.py", name, image.build()]
        self._process = subprocess.Popen(
            command, stdin=-1, stdout=-1, text=True, env=docker_environment()
        )

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._process.communicate()

    def step(self, code: str, output: str) -> float:
        return self._ask("step", code, output)

    def first_result(self, code: str, output: str, settle: float = 0) -> tuple[float, int]:
        return self._ask("first", code, output, settle)

    def _ask(self, *request: object):
        print(json.dumps(request), file=self._process.stdin, flush=True)
        return json.loads(self._process.stdout.readline())
