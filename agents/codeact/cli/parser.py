"""The commands and their flags."""

import argparse
import difflib
from collections.abc import Sequence
from typing import Any, NoReturn

from codeact_harness.errors import suggest

_SERVERS_EXECUTORS = ["auto", "container", "bubblewrap", "pyodide", "kubernetes"]
_URL_HELP = "default: $CODEACT_URL; its token is $CODEACT_TOKEN"


class _Version(argparse.Action):
    def __call__(self, parser: argparse.ArgumentParser, *_: Any) -> None:
        import importlib.metadata

        print(f"codeact {importlib.metadata.version('codeact-harness')}")
        parser.exit()


class _Parser(argparse.ArgumentParser):
    """Its errors point to the nearest command, choice or flag."""

    def _check_value(self, action: argparse.Action, value: Any) -> None:
        if action.choices is not None and value not in action.choices:
            what = action.option_strings[0] if action.option_strings else "command"
            self.error(f"there is no {what} {value!r:.60}. {suggest(value, action.choices)}")

    def refuse(self, word: str, remedy: str = "") -> NoReturn:
        if not word.startswith("-"):
            self.error(
                f"{word!r:.60} is one argument too many. Put quotes around text with spaces."
            )
        flag = word.partition("=")[0]
        flags = [one for action in self._actions for one in action.option_strings]
        begun = [one for one in flags if one.startswith(flag)]
        close = begun or difflib.get_close_matches(flag.lower(), flags, 1, 0.7)
        hint = f" Did you mean {close[0]}?" if close else ""
        self.error(f"there is no flag {flag!r:.60}.{hint}{remedy}".replace("'", "", 2))


def parse(argv: Sequence[str]) -> argparse.Namespace:
    if len(argv) > 1 and argv[0] in ("-v", "--verbose"):
        return argparse.Namespace(**{**vars(parse(argv[1:])), "verbose": True})
    first = argv[0] if argv else ""
    own = ("-h", "-v", "--help", "--verbose", "--version")
    if first.startswith("-") and not any(flag.startswith(first) for flag in own):
        make_parser().refuse(first, " A command's flags go after the command.")
    if first == "exec":
        return _parse_exec(argv)
    arguments, more = make_parser().parse_known_args(argv)
    for word in sorted(more, key=lambda word: not word.startswith("-")):
        arguments.parser.refuse(word)
    return arguments


def _parse_exec(argv: Sequence[str]) -> argparse.Namespace:
    # argparse cannot resume a list of positionals after a flag.
    end = argv.index("--") if "--" in argv else len(argv)
    arguments, more = make_parser().parse_known_args(argv[:end])
    for flag in (word for word in more if word.startswith("-") and word != "-"):
        arguments.parser.refuse(flag, " If it is the script's, put -- before it.")
    at = next((at for at, word in enumerate(argv[:end]) if word.startswith("-c")), None)
    if at and make_parser().parse_known_args(argv[:at])[0].file is not None:
        arguments.parser.error("-c comes after a FILE. If it is the script's, put -- before it.")
    first = [] if arguments.file is None else [arguments.file]
    arguments.arguments = [*first, *arguments.arguments, *more]
    if arguments.code is None:
        if not arguments.arguments:
            arguments.parser.error("give a FILE, - for standard input, or -c CODE")
        arguments.file = arguments.arguments.pop(0)
    arguments.arguments += argv[end + 1 :]
    return arguments


def make_parser() -> _Parser:
    parser = _Parser(
        prog="codeact", description="Run model-written Python in a locked-down sandbox."
    )
    parser.add_argument("--version", action=_Version, nargs=0, help="show the version")
    commands = parser.add_subparsers(required=True, metavar="COMMAND")

    run = _command(commands, "run", "ask.run", "have an agent answer a question")
    run.add_argument("question", nargs="?", help="without one: from a pipe, or a conversation")
    run.add_argument("--model", help="a litellm name; default: $CODEACT_MODEL")
    run.add_argument("--record", metavar="FILE", help="save the run, for report and replay")
    run.add_argument("--resume", metavar="FILE", help="go on with a conversation that /save wrote")
    run.add_argument("--max-iters", type=int, default=10, metavar="N", help="default: %(default)s")
    run.add_argument("--max-time", metavar="DURATION", help="a budget, such as 5m")
    run.add_argument("--max-tokens", type=int, metavar="N", help="a budget")
    run.add_argument("--max-cost", type=float, metavar="DOLLARS", help="a budget")
    run.add_argument(
        "--files",
        default="codeact-files",
        metavar="FOLDER",
        help="for what the agent writes outside --write; default: %(default)s",
    )

    script = _command(commands, "exec", "scripts.execute", "run a script in a sandbox")
    script.add_argument(
        "file", nargs="?", metavar="FILE", help="the script, or - for standard input"
    )
    script.add_argument(
        "-c", dest="code", metavar="CODE", help="the script itself, in place of FILE"
    )
    script.add_argument(
        "arguments", nargs="*", metavar="ARG", help="its arguments; put -- before any flags"
    )

    for command in (run, script):
        command.add_argument(
            "--plots", default="codeact-plots", metavar="FOLDER", help="default: %(default)s"
        )

    undo = _command(commands, "undo", "undo.undo", "take back what a sandbox did to your files")
    undo.add_argument("id", nargs="?", metavar="ID", help="or last; without one, they are listed")

    tool = commands.add_parser("tool", help="work with script tools")
    actions = tool.add_subparsers(required=True, metavar="ACTION")
    test = _command(actions, "test", "scripts.test_tool", "run a script tool once")
    test.add_argument("file", metavar="FILE", help="the tool, as TOML")
    test.add_argument("--args", default="{}", metavar="JSON", help="its arguments, as an object")
    test.add_argument("--vault", metavar="FOLDER", help="in place of the file's")

    report = _command(commands, "report", "records.report", "make a page of a run, or list runs")
    report.add_argument("-o", "--output", metavar="FILE", help="default: beside RUN; - for stdout")
    replay = _command(commands, "replay", "records.replay", "run a record's code again")
    for command in (report, replay):
        command.add_argument("record", metavar="RUN", help="a record, or a folder of them")
        command.add_argument("--id", help="which run of the file; default: the last")

    mcp = _command(commands, "mcp", "mcp.mcp", "serve a sandbox to an MCP client, over stdio")
    mcp.add_argument("--shell", action="store_true", help="also offer a tool for shell commands")
    for command in (run, mcp):
        _add_tools(command)
        command.add_argument(
            "--max-observation",
            type=int,
            default=20_000,
            metavar="N",
            help="characters of a step that the model reads; default: %(default)s",
        )
    build = _command(commands, "build", "setup.build", "prepare an executor ahead of time")
    build.add_argument("--tag", metavar="NAME", help="also name the image, for your registry")
    cluster = _command(commands, "manifests", "setup.manifests", "print what a cluster needs")
    cluster.add_argument("--namespace", metavar="NAME", help="for the pods; default: codeact")
    cluster.add_argument(
        "--service-account",
        default="codeact",
        metavar="[NAMESPACE:]NAME",
        help="the one that runs your agents; default: %(default)s",
    )
    cluster.add_argument("--server", metavar="IMAGE", help="also deploy a server, from this image")
    cluster.add_argument("--image", help="for the server's sandboxes; default: $CODEACT_IMAGE")
    cluster.add_argument("--behind-proxy", action="store_true", help="a proxy provides its TLS")
    _add_server_commands(commands)
    verify = _command(commands, "verify", "setup.verify", "try the security promises here")
    doctor = _command(commands, "doctor", "setup.doctor", "explain a broken set-up")

    for command in (run, script, test, replay, undo, verify):
        command.add_argument("--json", action="store_true", help="print the result as JSON")
    for command in (run, replay, mcp):
        _repeated(command, "--skills", "FOLDER", "an Agent Skill, or a folder of them")
    for command in (run, script, replay, mcp, verify, doctor):
        _add_policy(command)
    for command in (run, script, test, replay, mcp, verify, doctor):
        _add_executor(command, [*_SERVERS_EXECUTORS, "remote"])
    _add_executor(build, ["container", "bubblewrap", "pyodide"])
    return parser


def _add_server_commands(commands: Any) -> None:
    serve = _command(commands, "serve", "serve.serve", "run sandboxes for other machines")
    serve.add_argument("--host", default="127.0.0.1", help="default: %(default)s")
    serve.add_argument("--port", type=int, default=8700, metavar="N", help="default: %(default)s")
    serve.add_argument("--tls-cert", metavar="FILE", help="the certificate and its chain, as PEM")
    serve.add_argument("--tls-key", metavar="FILE", help="its key, unless that file has it")
    serve.add_argument("--behind-proxy", action="store_true", help="a proxy provides TLS")
    serve.add_argument("--policy", metavar="FILE", help="the ceiling for each sandbox, as TOML")
    serve.add_argument("--settings", metavar="FILE", help="tenants and limits, as TOML")
    serve.add_argument("--audit", metavar="FILE", help="append the audit log to it")
    serve.add_argument("--state", metavar="FOLDER", help="for E2B's paused sandboxes and snapshots")
    _add_executor(serve, _SERVERS_EXECUTORS)

    ps = _command(commands, "ps", "live.ps", "list a server's live sandboxes")
    ps.add_argument("--json", action="store_true", help="print them as JSON")
    kill = _command(commands, "kill", "live.kill", "end a server's sandboxes")
    kill.add_argument("ids", nargs="+", metavar="ID", help="as `codeact ps` shows it")
    for command in (ps, kill):
        command.add_argument("--url", help=f"the server's; {_URL_HELP}")


def _command(commands: Any, name: str, function: str, summary: str) -> argparse.ArgumentParser:
    # An abbreviation that works today would break when a flag is added.
    parser: argparse.ArgumentParser = commands.add_parser(
        name, help=summary, description=summary, allow_abbrev=False
    )
    parser.set_defaults(command=function, parser=parser)
    parser.add_argument("-v", "--verbose", action="store_true", help="log each guest's life")
    return parser


def _repeated(parser: Any, flag: str, metavar: str, summary: str) -> None:
    summary += "; may be repeated"
    parser.add_argument(flag, action="append", default=[], metavar=metavar, help=summary)


def _add_tools(parser: argparse.ArgumentParser) -> None:
    tools = parser.add_argument_group("tools for the code")
    _repeated(tools, "--mcp", "COMMAND", "an MCP server's command or URL")
    _repeated(tools, "--mcp-config", "FILE", "a JSON file of mcpServers")
    _repeated(tools, "--tool", "FILE", "a script tool")
    _repeated(
        tools,
        "--ask",
        "TOOLS",
        "those to approve: destructive (the default), all, none, or a name such as 'drop_*'",
    )
    tools.add_argument("--approve-timeout", metavar="DURATION", help="default: 10m")
    tools.add_argument(
        "--max-stubs",
        type=int,
        default=8000,
        metavar="N",
        help="characters of stubs, past which the model searches for them; default: %(default)s",
    )


def _add_policy(parser: argparse.ArgumentParser) -> None:
    policy = parser.add_argument_group("policy")
    policy.add_argument("--policy", metavar="FILE", help="as TOML; the other flags add to it")
    _repeated(policy, "--read", "PATH", "a file or folder to read, or GUEST=HOST")
    _repeated(policy, "--write", "PATH", "a file or folder to read and write, or GUEST=HOST")
    _repeated(policy, "--exclude", "PATTERN", "what to leave out of those folders, such as .venv")
    _repeated(policy, "--allow", "HOST", "a host to reach")
    policy.add_argument("--timeout", metavar="DURATION", help="for each step; default: 30s")
    policy.add_argument("--memory", metavar="SIZE", help="default: 512m")
    policy.add_argument("--cpus", type=float, metavar="N", help="default: 1")
    policy.add_argument("--disk", metavar="SIZE", help="for all files; default: 256m")
    _repeated(policy, "--env", "NAME[=VALUE]", "a variable for the guest, by default with yours")


def _add_executor(command: argparse.ArgumentParser, choices: list[str]) -> None:
    parser = command.add_argument_group("executor")
    parser.add_argument(
        "--executor",
        choices=choices,
        type=str.lower,
        default=choices[0],
        help="default: %(default)s",
    )
    _repeated(parser, "--package", "REQUIREMENT", "a pip requirement for the sandbox")
    _repeated(parser, "--host-package", "NAME", "for bubblewrap: one more of yours, or all")
    _repeated(parser, "--preload", "MODULE", "for bubblewrap: what to import once, for all guests")
    container = command.add_argument_group("for the container")
    container.add_argument(
        "--variant",
        choices=["data", "slim"],
        type=str.lower,
        help="data (the default) has pandas and its kin; slim has the standard library alone",
    )
    _repeated(container, "--system-package", "NAME", "a Debian package to add")
    container.add_argument("--image", help="your own image, in place of a variant")
    container.add_argument("--runtime", help="the engine's runtime, such as runsc for gVisor")
    container.add_argument("--platform", help="linux/amd64 or linux/arm64; default: the engine's")
    if "kubernetes" in choices:
        pod = command.add_argument_group("for Kubernetes, where --runtime is a runtime class")
        pod.add_argument("--namespace", metavar="NAME", help="default: codeact")
        pod.add_argument("--context", metavar="NAME", help="of your kubeconfig")
    if "remote" in choices:
        remote = command.add_argument_group("for a server")
        remote.add_argument("--url", help=_URL_HELP)
