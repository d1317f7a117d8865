"""A set of tools, and what a model and a guest are told of it."""

import dataclasses
import functools
import re
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from typing import TYPE_CHECKING, Any

from codeact_harness.common import printable
from codeact_harness.errors import ConfigError
from codeact_harness.policy import MAX_TOOL_CONCURRENCY
from codeact_harness.tools.approval import needs_a_store
from codeact_harness.tools.finished_calls import FINISHED_CALLS, finished_calls
from codeact_harness.tools.mcp import Server
from codeact_harness.tools.stubs import Stub, make_stubs
from codeact_harness.tools.stubs.definitions import Definitions
from codeact_harness.tools.tool import Tool
from codeact_proto import MAX_MESSAGE_SIZE
from codeact_proto.v1.executor_pb2 import ToolStub

if TYPE_CHECKING:
    from codeact_harness.tools.search import Index

# The second is for a program that has taken the first.
SEARCH_NAMES = ("search_tools", "search_all_tools")
MAX_TOOLS = 20_000

# In characters. What is found must fit in an observation.
_MAX_FOUND = 12_000
_MAX_FOUND_TOOLS = 50
_MAX_HELP = 12_000
_ANY_ARGUMENTS = "(*args, **kwargs)"


class Catalog(dict[str, Tool]):
    """Tools by name. It is never changed, so all that is derived from it is made once."""

    def __reduce__(self) -> tuple[Any, ...]:
        return Catalog, (dict(self),)

    @functools.cached_property
    def callable(self) -> dict[str, Tool]:
        """What a guest may call: these, the search among them, and `finished_calls`."""
        if not self:
            return {}
        ours: dict[str, Callable[..., Any]] = dict.fromkeys(SEARCH_NAMES, self.search)
        ours[FINISHED_CALLS] = finished_calls
        return {**self, **{name: Tool(ours[name], name) for name in ours if name not in self}}

    def check_lifetime(self, lifetime: float) -> None:
        """Refuse an approval that could outlast the sandbox that waits for it."""
        for name, tool in self.items():
            wait = tool._limits.approve_timeout
            if callable(tool._limits.approve) and wait and wait > lifetime:
                raise ConfigError(
                    f"{name} may wait {wait:g} s for approval, and the sandbox lives for only "
                    f"{lifetime:g} s. Raise Policy.lifetime, or lower approve_timeout."
                )

    @functools.cached_property
    def approved_later(self) -> frozenset[str]:
        return frozenset(name for name, tool in self.items() if tool._limits.is_approved_later)

    def check_needs_no_store(self) -> None:
        if self.approved_later:
            raise needs_a_store(min(self.approved_later))

    @functools.cached_property
    def concurrency(self) -> dict[str, int]:
        """Calls that are approved later only wait in a step, and must all get there together."""
        limits = {name: tool._limits.max_concurrency for name, tool in self.items()}
        limits |= dict.fromkeys(self.approved_later, MAX_TOOL_CONCURRENCY)
        return {name: min(one, MAX_TOOL_CONCURRENCY) for name, one in limits.items() if one}

    @functools.cached_property
    def file_arguments(self) -> dict[str, list[str]]:
        """Of each tool that takes files."""
        return {name: tool._file_arguments for name, tool in self.items() if tool._file_arguments}

    @functools.cached_property
    def hints(self) -> list[Any]:
        """Of all their arguments and results."""
        return [hint for tool in self.values() for hint in tool._hints]

    @functools.cached_property
    def servers(self) -> list[Server]:
        return list(dict.fromkeys(filter(None, (tool._listing.server for tool in self.values()))))

    @functools.cached_property
    def stubs(self) -> str:
        """All of them as Python, after their types."""
        return self._after_types([self._made[0][name].text for name in self])

    @functools.cached_property
    def entries(self) -> str:
        """All of them as a prompt lists them, after their types."""
        return self._after_types([self._made[0][name].entry for name in self])

    @property
    def has_types(self) -> bool:
        return bool(self._made[1])

    def index(self, limit: int) -> str:
        """The names, or if those are too long, the words that they are made of."""
        from codeact_harness.tools.search import words

        names = ", ".join(self)
        if len(names) <= limit:
            return f"Their names: {names}."
        counts = Counter(word for name in self for word in dict.fromkeys(words(name)))
        listed = ", ".join(word for word, _ in counts.most_common() if not word.isdecimal())
        if len(listed) > limit // 2:
            listed = listed[: limit // 2].rpartition(",")[0]
        return f"The commonest words in their names: {listed}."

    def search(self, query: str, limit: int = 5) -> str:
        """The stubs of the tools that match best. Search by purpose, or by an exact name."""
        types = self._made[1]
        if not 1 <= limit <= _MAX_FOUND_TOOLS:
            raise ValueError(f"limit must be from 1 to {_MAX_FOUND_TOOLS}")
        asked = query.replace(",", " ").split()
        if len(asked) == 1 and re.search("[_-]|.[A-Z]", asked[0]):  # it is meant as a name
            name = asked[0]
            asked = [name if name in self or name in types else self._loosely.get(_loose(name), "")]
        if asked and all(name in self or name in types for name in asked):
            return self._found([one for one in asked if one in self], asked)
        said = [one.instructions for one in self.servers if one.name == query.strip()]
        found = self._found(self.rank(query, limit), ())
        return "\n\n".join([*(printable(one[:_MAX_FOUND]) for one in said if one), found])

    def rank(self, query: str, limit: int) -> Sequence[str]:
        return self._index.search(query, limit)

    @functools.cached_property
    def for_guest(self) -> list[ToolStub]:
        """They go in one message, so the more there are, the less help each has."""
        if len(self) > MAX_TOOLS:
            raise ConfigError(f"A sandbox takes {MAX_TOOLS} tools, not {len(self)}. Give it fewer.")
        stubs = self._made[0]
        made = []
        room = MAX_MESSAGE_SIZE * 3 // 4 - sum(len(name.encode()) + 20 for name in stubs)
        for done, stub in enumerate(stubs.values()):
            share = room // (len(stubs) - done)
            signature = stub.signature
            if len(signature.encode()) > share:
                signature = _ANY_ARGUMENTS
            doc = self._help(stub, min(_MAX_HELP, share - len(signature.encode())))
            room -= len(doc.encode()) + len(signature.encode())
            made.append(
                ToolStub(
                    name=stub.name,
                    doc=doc,
                    signature=signature,
                    max_concurrency=self.concurrency.get(stub.name),
                    is_builtin=stub.name not in self,
                    file_arguments=self.file_arguments.get(stub.name),
                )
            )
        return made

    @functools.cached_property
    def _made(self) -> tuple[dict[str, Stub], Definitions]:
        return make_stubs(self.callable.values())

    @functools.cached_property
    def _index(self) -> "Index":
        from codeact_harness.tools.search import Index

        def entry(tool: Tool) -> tuple[str, str, str]:
            listing = tool._listing
            server = listing.server.name if listing.server else ""
            return tool.name, tool.desc, " ".join([listing.title, server, *tool._named])

        return Index(map(entry, self.values()))

    @functools.cached_property
    def _loosely(self) -> dict[str, str]:
        return {_loose(name): name for name in self}

    def _after_types(self, texts: list[str]) -> str:
        stubs, types = self._made
        needed = types.needed_by(name for one in self for name in stubs[one].types)
        return "\n\n".join([*(types[name].text for name in needed), *texts])

    def _help(self, stub: Stub, size: int) -> str:
        rest = f"[search_tools({stub.name!r}) has more.]"
        doc = stub.doc.encode()
        if len(doc) > size:
            cut = doc[: max(0, size - len(rest) - 1)].decode(errors="ignore")
            return f"{cut}\n{rest}" if cut else ""
        texts, left = self._types(stub.types, size - len(doc) - len(rest) - 20)
        has_room = size - len(doc) > len(rest) + 2
        parts = [stub.doc]
        if texts:
            parts += ["Its types:", *texts]
        if left and has_room:
            parts.append(rest)
        return "\n\n".join(filter(None, parts))

    def _found(self, names: Sequence[str], types: Iterable[str]) -> str:
        """Each tool has its share of the room, and the types have what is left."""
        stubs = [self._made[0][name] for name in names[:_MAX_FOUND_TOOLS]]
        share = _MAX_FOUND * 2 // 3 // (len(stubs) or 1)
        shown = [one.text if len(stubs) == 1 else _shortened(one, share) for one in stubs]
        wanted = [*types, *(name for stub in stubs for name in stub.types)]
        room = max(_MAX_FOUND // 3, _MAX_FOUND - sum(map(len, shown)))
        texts, left = self._types(wanted, room, at_least=1)
        if left:
            texts.append(f"# Search for these types by name: {', '.join(left)}")
        return "\n\n".join([*shown, *texts]) or "No tool matches. Try other words."

    def _types(
        self, names: Sequence[str], room: int, at_least: int = 0
    ) -> tuple[list[str], list[str]]:
        """Return the definitions that fit, and the names that those mention in vain."""
        types = self._made[1]
        shown = dict[str, str]()
        for name in types.needed_by(names):
            text = types[name].text
            room -= len(text.encode()) + 2
            if room < 0 and len(shown) >= at_least:
                break
            shown[name] = text
        mentioned = dict.fromkeys([*names, *(one for name in shown for one in types[name].types)])
        return list(shown.values()), [one for one in mentioned if one in types and one not in shown]


def _loose(name: str) -> str:
    return re.sub("[_-]", "", name.lower())


def _shortened(stub: Stub, size: int) -> str:
    if len(stub.text) <= size:
        return stub.text
    room = max(160, size - len(stub.signature))
    description = stub.description[: max(room // 2, room - len(stub.remarks))]
    remarks = stub.remarks[max(0, len(stub.remarks) - room // 2) :]
    remarks = remarks if remarks == stub.remarks else remarks.partition("\n")[2]
    rest = "\n".join(filter(None, [remarks, "[Cut short. Search for its name alone to read all.]"]))
    return dataclasses.replace(stub, description=description, remarks=rest).text
