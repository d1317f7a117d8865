"""What a model that writes code is told of its tools, and of what its setup defines."""

from collections.abc import Container, Mapping

from codeact_harness.common import printable
from codeact_harness.errors import ConfigError
from codeact_harness.policy import Policy
from codeact_harness.tools import SEARCH_NAMES, Catalog
from codeact_proto.preview import shorten

MAX_STUBS = 8000
# However small the setting, an index needs some room.
_LEAST_INDEX = 2000
_MAX_INDEX = 8000

_CALLING = (
    "Call them directly, at most {calls} times a step. To make calls at the same time, import "
    "asyncio and write `await asyncio.gather(*[tool(x) for x in xs], return_exceptions=True)`; "
    "{at_once} run at once{unless}. Keep results in variables, and print only what you need."
)
_TYPES = (
    "A class only describes data, and is not defined: pass a dict for one, or an Enum's value. The "
    "comment beside it shows how to read a field of a result."
)
_SEARCH = (
    "{count} functions are already defined, too many to show. Before you first use one, read its "
    'stub with print({search}("what you want to do")), or search for its name. Any can be called, '
    "whether you have searched for it or not."
)
_SETUP = "These are already defined, in every step. Use them by name, and do not import them."


def checked_size(max_stubs: object) -> int:
    if type(max_stubs) is not int or max_stubs < 0:
        raise ConfigError(f"max_stubs must be a number of characters, not {max_stubs!r:.40}.")
    return max_stubs


def describe_tools(
    tools: Catalog,
    policy: Policy,
    max_stubs: int,
    taken: Container[str] = (),
    *,
    as_python: bool = False,
) -> str:
    """It depends on nothing that happens in a run. `taken` are the names of variables.

    A docstring has the stubs `as_python`, as `help` and a search do.
    """
    if not tools:
        return ""
    calling = _calling(tools, policy)
    search = next((one for one in SEARCH_NAMES if one not in tools and one not in taken), None)
    said = sum(len(server.instructions) for server in tools.servers)
    if search is None or len(tools.stubs) + said <= max_stubs:
        about = f" {_TYPES}" * tools.has_types
        listed = _fenced(tools.stubs, "python") if as_python else _fenced(tools.entries, "text")
        parts = [f"You are given these functions. {calling}{about}", listed]
        return "\n\n".join([*parts, *_instructions(tools, said, "")])
    room = min(max(max_stubs, _LEAST_INDEX), _MAX_INDEX)
    instructions = _instructions(tools, room * 3 // 8, search)
    opening = f"{_SEARCH.format(count=len(tools), search=search)} {calling} {_TYPES}"
    return "\n\n".join([opening, tools.index(room * 5 // 8), *instructions])


def describe_setup(definitions: Mapping[str, str], max_stubs: int) -> str:
    if not definitions:
        return ""
    stubs = "\n".join(definitions.values())
    room = max(max_stubs, _LEAST_INDEX)
    if len(stubs) <= room:
        return f"{_SETUP}\n\n{_fenced(stubs, 'text')}"
    names = shorten(", ".join(definitions), room)
    return f"{_SETUP} Before you first use one, read help(name).\n\n{_fenced(names, 'text')}"


def brief_index(tools: Catalog, policy: Policy, room: int) -> str:
    """How to find and call the tools, and their names, in about `room` characters."""
    search = next((one for one in SEARCH_NAMES if one not in tools), SEARCH_NAMES[0])
    opening = f"{_SEARCH.format(count=len(tools), search=search)} {_calling(tools, policy)}"
    servers = ", ".join(repr(one.name[:40]) for one in tools.servers[:5] if one.instructions)
    if servers:
        opening += printable(f" Search for a server's name to read its instructions: {servers}.")
    return f"{opening}\n\n{tools.index(room - len(opening))}"


def _calling(tools: Catalog, policy: Policy) -> str:
    return _CALLING.format(
        calls=policy.max_tool_calls,
        at_once=policy.max_tool_concurrency,
        unless=", unless a function states its own number" if tools.concurrency else "",
    )


def _instructions(tools: Catalog, room: int, search: str) -> list[str]:
    """The shortest first, so that the longer ones share what those leave."""
    servers = [one for one in tools.servers if one.instructions]
    servers.sort(key=lambda server: len(server.instructions))
    parts = []
    for done, server in enumerate(servers):
        share = room // (len(servers) - done) if search else room
        text = server.instructions[:share]
        name = server.name[:100]
        if search:
            room -= len(text)
        more = f" [... {search}({name!r}) has the rest]" if text != server.instructions else ""
        parts.append(printable(f"The MCP server {name!r} says of its tools:\n{text}{more}"))
    return parts


def _fenced(text: str, language: str) -> str:
    """Frameworks that parse a docstring leave alone what is in a fence."""
    inert = text.replace("```", "'''")
    return f"```{language}\n{inert}\n```"
