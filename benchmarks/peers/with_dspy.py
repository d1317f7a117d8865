"""DSPy's PythonInterpreter."""

import contextlib
import json
import os
import re
import subprocess
import sys
from pathlib import Path

HERE = Path(sys.prefix)
os.environ.update(
    DENO_DIR=str(HERE / "deno"),
    DENO_TLS_CA_STORE="system,mozilla",
    DENO_NO_UPDATE_CHECK="1",
    DSPY_CACHEDIR=str(HERE / "dspy"),
    LITELLM_MODE="PRODUCTION",
    LITELLM_LOCAL_MODEL_COST_MAP="True",
)

import deno  # noqa: E402
import dspy  # noqa: E402

LINE_READER = """
export async function* readLines(reader) {
  const buffer = new Uint8Array(65536), decoder = new TextDecoder();
  let rest = "";
  for (let size; (size = await reader.read(buffer)) !== null; ) {
    const lines = (rest + decoder.decode(buffer.subarray(0, size), { stream: true })).split("\\n");
    rest = lines.pop();
    yield* lines;
  }
}
"""


def offline_flags() -> list[str]:
    """Its runner imports a line reader from the web. A local one lets this run anywhere."""
    runner = (Path(dspy.__file__).parent / "primitives/runner.js").read_text()
    package, url = (re.search(f'from "({start}[^"]*)"', runner)[1] for start in ("npm:", "https:"))
    (HERE / "lines.js").write_text(LINE_READER)
    (HERE / "imports.json").write_text(json.dumps({"imports": {url: "./lines.js"}}))
    fetch = [deno.find_deno_bin(), "cache", "--quiet", "--no-config", "--no-lock", package]
    subprocess.run(fetch, check=True, cwd=HERE)
    return [f"--import-map={HERE / 'imports.json'}", "--cached-only", "--no-remote"]


FLAGS = offline_flags()


@contextlib.contextmanager
def started(image: str):
    # The default command is kept, and with it DSPy's byte-compiled standard library.
    made = dspy.PythonInterpreter(tools={"echo": lambda n: n}, sandbox_cache=True)
    made.deno_command[2:2] = FLAGS
    made._deno_run[2:2] = FLAGS
    with made:
        yield made.execute
        assert any("--dspy-stdlib" in argument for argument in made.deno_command)
