"""`codeact exec` and `codeact tool test`."""

import argparse
import base64
import json
import sys
from collections import defaultdict
from pathlib import Path
from typing import Any

from codeact.cli import options
from codeact.cli.display import Screen, print_json
from codeact.cli.leftovers import Leftovers
from codeact.cli.stdin import own_stdin
from codeact.script_tools import scripts
from codeact.script_tools.tool import ScriptTool
from codeact_harness.common import block_on, printable
from codeact_harness.errors import CodeActError, ConfigError
from codeact_harness.executors import to_stderr
from codeact_harness.results import StepResult
from codeact_harness.sandbox import MAX_CODE_SIZE, SandboxCore, as_sandbox, calling, choose
from codeact_harness.tools import Toolbox

# No model has to read it, so the usual cap would only get in the way.
_MAX_OUTPUT = "64m"


def execute(arguments: argparse.Namespace) -> int:
    name = arguments.file
    policy = options.policy_from(arguments)
    if arguments.code is not None:
        name = "-c"
        code = arguments.code
    elif name != "-":
        code = scripts.read_script(Path(name).expanduser())
    else:
        try:
            code = scripts.decode_script(sys.stdin.buffer.read(MAX_CODE_SIZE + 1))
        except ValueError as error:
            raise ConfigError(f"Cannot read the script: {error}") from None
    if "max_output" not in policy.model_fields_set:
        policy = policy.model_copy(update={"max_output": _MAX_OUTPUT})
    # There is no next step to roll back for.
    policy = policy.model_copy(update={"checkpoints": False})
    streams = _Streams()
    leftovers = Leftovers(arguments.plots, Screen(sys.stderr))
    captured = defaultdict[str, bytearray](bytearray)

    async def on_bytes(name: str, data: bytes, final: bool) -> None:
        if arguments.json:
            captured[name] += data
        else:
            await streams.write(name, data, final)

    variables: dict[str, Any] = {"__argv__": [name, *arguments.arguments]}
    if arguments.code is None:
        variables["__file__"] = Path(name).name
    else:
        name = "<string>"
    source, policy = choose(options.executor_from(arguments), policy)
    core = SandboxCore(source, policy, Toolbox({}))
    with as_sandbox(core) as sandbox:
        stdin = None if name == "-" else own_stdin()
        result = block_on(core.steps.run_script(code, variables, on_bytes, stdin))
        if not arguments.json:
            streams.show("stderr", scripts.error_text(result, name), final=True)
        leftovers.save_plots(result)
        leftovers.collect_files(sandbox)
    status = scripts.exit_code(result)
    if arguments.json:
        exact = {
            f"{name}_base64": base64.b64encode(data).decode()
            for name, data in captured.items()
            if _is_binary(data)
        }
        print_json({**_result_fields(result, name), **exact, **leftovers.fields})
        return status
    if result.error and result.error.type == "FileNotFoundError":
        to_stderr("the script sees only the paths that --read and --write grant")
    if streams.passed > policy.max_output and not sys.stdout.isatty():
        to_stderr("the output is not whole: it passed max_output. Raise that in a --policy file.")
        return status or 1
    return status


def test_tool(arguments: argparse.Namespace) -> int:
    executor = options.executor_from(arguments)
    tool = ScriptTool.load(arguments.file, executor=executor, vault=arguments.vault)
    try:
        given = json.loads(arguments.args)
    except (ValueError, RecursionError):
        given = None
    if not isinstance(given, dict):
        raise ConfigError("""--args must be a JSON object, such as --args '{"city": "Oslo"}'.""")
    try:
        result = tool.test(**given)
    except CodeActError:
        raise
    except (TypeError, ValueError) as error:
        raise ConfigError(f"{error}. Its parameters are {json.dumps(tool.args)}.") from None
    if arguments.json:
        print_json(_result_fields(result, tool.name))
    else:
        screen = Screen(sys.stdout)
        screen.line(f"exit code: {scripts.exit_code(result)}", "bold")
        stderr = result.stderr + scripts.error_text(result, tool.name)
        for title, text in (("stdout", result.stdout), ("stderr", stderr)):
            screen.line(f"{title}:", "bold")
            screen.output(text if text.endswith("\n") or not text else text + "\n")
    return scripts.exit_code(result)


def _result_fields(result: StepResult, name: str) -> dict[str, Any]:
    return {
        "exit_code": scripts.exit_code(result),
        "status": result.status,
        "stdout": result.stdout,
        "stderr": result.stderr + scripts.error_text(result, name),
        "truncated": result.truncated,
        "duration": result.duration,
    }


def _is_binary(data: bytes | bytearray) -> bool:
    return data.decode(errors="replace").encode() != data


class _Streams:
    """Passes on a guest's output: exactly, or to a terminal as inert text in which a CRLF stays."""

    def __init__(self) -> None:
        self.passed = 0
        """Bytes of stdout."""
        self._held = {"stdout": "", "stderr": ""}
        self._as_text = calling(self.show)

    async def write(self, name: str, data: bytes, final: bool) -> None:
        stream = getattr(sys, name)
        if name == "stdout":
            self.passed += len(data)
        if stream.isatty() or not hasattr(stream, "buffer"):
            await self._as_text(name, data, final)
            self.show(name, "", final=final)
        elif data:
            stream.buffer.write(data)
            stream.buffer.flush()

    def show(self, name: str, text: str, *, final: bool = False) -> None:
        text = self._held[name] + text
        self._held[name] = "\r" if text.endswith("\r") and not final else ""
        lines = text.removesuffix(self._held[name]).split("\r\n")
        print("\r\n".join(map(printable, lines)), end="", file=getattr(sys, name), flush=True)
