"""From the flags that name tools to those tools, with their approvals."""

import argparse
import contextlib
import functools
from collections import Counter
from collections.abc import Sequence
from fnmatch import fnmatchcase

from codeact.cli.mcp_config import ServerEntry, load_servers
from codeact_harness.common import in_thread, parse_duration, positive, printable
from codeact_harness.errors import ConfigError, suggest
from codeact_harness.executors import Executor, to_stderr
from codeact_harness.policy import Policy
from codeact_harness.tools import Approve, Tool, python_name

_WORDS = ("destructive", "all", "none")


def tools_from(
    arguments: argparse.Namespace, executor: Executor, servers: contextlib.ExitStack
) -> list[Tool]:
    """`servers` will stop the ones that are started."""
    own = [_load(file, executor) for file in arguments.tool]
    for flag in arguments.mcp:
        if flag.lower().endswith(".json") and len(flag.split()) == 1 and "://" not in flag:
            raise ConfigError(f"--mcp takes a command or a URL. Did you mean --mcp-config {flag}?")
    entries = [ServerEntry(one) for one in arguments.mcp]
    entries += (entry for file in arguments.mcp_config for entry in load_servers(file))
    starts = [in_thread(functools.partial(_start, entry, servers)) for entry in entries]
    for start in starts:  # so that none is still starting when another's error is raised
        start.exception()
    return own + _named_apart(own, entries, [start.result() for start in starts])


def with_time_to_approve(policy: Policy, arguments: argparse.Namespace) -> Policy:
    """There is no flag for the lifetime, so the usual one makes room for a long wait."""
    timeout = _approve_timeout(arguments)
    if not timeout or "lifetime" in policy.model_fields_set:
        return policy
    return policy.model_copy(update={"lifetime": policy.lifetime + timeout})


def _approve_timeout(arguments: argparse.Namespace) -> float | None:
    return positive("--approve-timeout", arguments.approve_timeout, parse_duration)


def gated(tools: Sequence[Tool], arguments: argparse.Namespace, approve: Approve) -> list[Tool]:
    timeout = _approve_timeout(arguments)
    wanted = arguments.ask or ["destructive"]
    if "none" in wanted and len(set(wanted)) > 1:
        raise ConfigError("--ask none cannot go with another --ask. Drop one.")
    for word in wanted:
        if word not in _WORDS and not any(_is_meant(word, tool) for tool in tools):
            hint = suggest(word, [*_WORDS, *(tool.name for tool in tools)])
            raise ConfigError(f"--ask {word:.60} matches no tool. {hint[:500]}")
    return [
        tool.replace(approve=approve, approve_timeout=timeout)
        if any(_is_meant(word, tool) for word in wanted)
        else tool
        for tool in tools
    ]


def _load(file: str, executor: Executor) -> Tool:
    from codeact.script_tools.tool import ScriptTool  # it is slow to import

    return ScriptTool.load(file, executor=executor)


def _is_meant(word: str, tool: Tool) -> bool:
    if word == "destructive":
        return tool.is_destructive
    return word == "all" or (word != "none" and _matches(tool, [word]))


def _matches(tool: Tool, patterns: Sequence[str]) -> bool:
    """By our name for it, or by its server's."""
    names = tool.name, tool.mcp_name or tool.name
    return any(fnmatchcase(name, pattern) for name in names for pattern in patterns)


def _start(entry: ServerEntry, servers: contextlib.ExitStack) -> list[Tool]:
    try:
        tools = servers.enter_context(Tool.from_mcp_server(entry.address, **entry.options))
    except ConfigError as error:
        raise ConfigError(f"{entry.name}: {error}" if entry.name else str(error)) from None
    for pattern in [*(entry.included or ()), *entry.excluded]:
        if not any(_matches(tool, [pattern]) for tool in tools):
            to_stderr(printable(f"{entry.name} has no tool that matches {pattern!r:.60}"))
    included = ["*"] if entry.included is None else entry.included
    return [one for one in tools if _matches(one, included) and not _matches(one, entry.excluded)]


def _named_apart(
    own: list[Tool], entries: list[ServerEntry], lists: list[list[Tool]]
) -> list[Tool]:
    """Where servers share a name, each tool of that name gets its server's before it."""
    counts = Counter(tool.name for tools in (own, *lists) for tool in tools)
    taken = set(counts)
    named = []
    for entry, tools in zip(entries, lists, strict=True):
        for tool in tools:
            if counts[tool.name] > 1:
                server = entry.name or tool.mcp_server or "mcp"
                name = python_name(f"{server}_{tool.name}")
                while name in taken:
                    name += "_"
                taken.add(name)
                tool = tool.replace(name=name)
            named.append(tool)
    return named
