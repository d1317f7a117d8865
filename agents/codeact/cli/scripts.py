"""`codeact exec` and `codeact tool test`."""

import argparse
import json
import sys
from pathlib import Path

from codeact.cli import options
from codeact.cli.display import Screen, print_json
from codeact.script_tools import scripts
from codeact.script_tools.tool import ScriptTool
from codeact_harness.common import printable
from codeact_harness.errors import ConfigError
from codeact_harness.executors import to_stderr
from codeact_harness.results import StepResult
from codeact_harness.sandbox import MAX_CODE_SIZE, Sandbox

# No model has to read it, so the usual cap would only get in the way.
_MAX_OUTPUT = "64m"
_SET_UP = "__import__('sys').argv = globals().pop('argv')"


def execute(arguments: argparse.Namespace) -> int:
    name, policy = arguments.file, options.policy_from(arguments)
    if name != "-":
        code = scripts.read_script(Path(name).expanduser())
    else:
        try:
            code = scripts.decode_script(sys.stdin.buffer.read(MAX_CODE_SIZE + 1))
        except ValueError as error:
            raise ConfigError(f"Cannot read the script: {error}") from None
    if "max_output" not in policy.model_fields_set:
        policy = policy.model_copy(update={"max_output": _MAX_OUTPUT})
    streams = _Streams()
    with Sandbox(options.executor_from(arguments), policy=policy) as sandbox:
        sandbox.run(_SET_UP, {"argv": [name, *arguments.arguments], "__file__": Path(name).name})
        result = sandbox.run(code, on_output=None if arguments.json else streams.write)
    if arguments.json:
        _print_result(result, name)
    else:
        streams.write("stdout", "", final=True)
        streams.write("stderr", scripts.error_text(result, name), final=True)
        if result.error and result.error.type == "FileNotFoundError":
            to_stderr("the script sees only the paths that --read and --write grant")
    return scripts.exit_code(result)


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
        tool._bind((), given)
    except (TypeError, ValueError) as error:
        raise ConfigError(f"{error}. Its parameters are {json.dumps(tool.args)}.") from None
    result = tool.test(**given)
    if arguments.json:
        _print_result(result, tool.name)
    else:
        screen = Screen(sys.stdout)
        screen.line(f"exit code: {scripts.exit_code(result)}", "bold")
        stderr = result.stderr + scripts.error_text(result, tool.name)
        for title, text in (("stdout", result.stdout), ("stderr", stderr)):
            screen.line(f"{title}:", "bold")
            screen.output(text if text.endswith("\n") or not text else text + "\n")
    return scripts.exit_code(result)


def _print_result(result: StepResult, name: str) -> None:
    print_json(
        {
            "exit_code": scripts.exit_code(result),
            "status": result.status,
            "stdout": result.stdout,
            "stderr": result.stderr + scripts.error_text(result, name),
            "truncated": result.truncated,
            "duration": result.duration,
        }
    )


class _Streams:
    """Passes on a guest's output. A CRLF, as in a CSV file, is harmless and stays."""

    def __init__(self) -> None:
        self._held = {"stdout": "", "stderr": ""}

    def write(self, name: str, text: str, *, final: bool = False) -> None:
        text = self._held[name] + text
        self._held[name] = "\r" if text.endswith("\r") and not final else ""
        lines = text.removesuffix(self._held[name]).split("\r\n")
        print("\r\n".join(map(printable, lines)), end="", file=getattr(sys, name), flush=True)
