"""Tools as Python stubs, which is how a model that writes code is told of them."""

import ast
import inspect
import textwrap
from collections.abc import Iterable
from dataclasses import dataclass
from inspect import Parameter
from typing import Any

from codeact_harness.common import logger, printable
from codeact_harness.tools.stubs.definitions import Definitions, Mentions, literal
from codeact_harness.tools.stubs.hints import from_hint
from codeact_harness.tools.stubs.json_schemas import from_schema
from codeact_harness.tools.tool import Tool

_HINTS = {
    "readOnlyHint": "Read-only.",
    "destructiveHint": "Destructive.",
    "idempotentHint": "Idempotent.",
    "openWorldHint": "Reaches outside systems.",
}


@dataclass(frozen=True)
class Stub:
    name: str
    signature: str
    description: str
    remarks: str
    """On its arguments and its terms."""
    types: tuple[str, ...]

    @property
    def doc(self) -> str:
        return "\n".join(filter(None, [self.description, self.remarks]))

    @property
    def entry(self) -> str:
        """For a prompt. A small model takes a `def` there for a request to write the body."""
        return f"{self.name}{self.signature}\n{textwrap.indent(self.doc, '    ')}".rstrip()

    @property
    def text(self) -> str:
        doc = self.doc.replace('"""', "'''")
        if doc.endswith(('"', "\\")):
            doc += " "
        prefix = "r" if "\\" in doc else ""
        body = f'{prefix}"""{doc}"""' if doc else "..."
        return f"def {self.name}{self.signature}:\n{textwrap.indent(body, '    ')}"


class _Text(str):
    def __repr__(self) -> str:
        return str(self)


def make_stubs(tools: Iterable[Tool]) -> tuple[dict[str, Stub], Definitions]:
    """A type has one name in all of them."""
    stubs = {}
    types = Definitions()
    for tool in tools:
        try:
            stubs[tool.name] = _stub(tool, types)
        except Exception:  # a schema may be anything, and must not cost the other tools
            logger.info("the types of %s cannot be shown", tool.name, exc_info=True)
            names = [one.replace(annotation=one.empty) for one in _parameters(tool)]
            signature = str(inspect.Signature(names))
            stubs[tool.name] = Stub(tool.name, signature, printable(tool.desc), _terms(tool), ())
    return stubs, types


def _stub(tool: Tool, types: Definitions) -> Stub:
    parameters = []
    remarks = []
    used = list[str]()
    said = " ".join(tool.desc.split())

    def remark(label: str, description: str, mentions: Mentions) -> None:
        used.extend(mentions.types)
        description = " ".join(description.split())
        if text := mentions.comment("" if description in said else description):
            remarks.append(f"{label}: {text}")

    files = tool._file_arguments
    for position, parameter in enumerate(_parameters(tool)):
        name = parameter.name
        mentions = Mentions(types, is_file_argument=name in files or str(position) in files)
        shown = from_schema(*_schema_of(tool, name), name, mentions)
        if parameter.annotation is not Parameter.empty:
            mentions = mentions.only_notes()
            shown = from_hint(parameter.annotation, mentions)
        remark(name, tool.arg_desc.get(name, ""), mentions)
        hint = Parameter.empty if shown == "Any" else _Text(shown)
        is_only_listed = parameter.annotation is Parameter.empty and shown != "Any"
        if is_only_listed and repr(parameter.default) == "None" and "None" not in shown:
            parameter = parameter.replace(default=_Text("..."))  # it would be refused
        parameters.append(parameter.replace(annotation=hint))
    mentions = Mentions(types, is_result=True)
    result = _result(tool, mentions)
    remark("Result", "", mentions)
    returned = Parameter.empty if result == "Any" else _Text(result)
    signature = str(inspect.Signature(parameters, return_annotation=returned))
    ast.parse(f"def tool{signature}: pass")
    return Stub(
        tool.name,
        signature,
        printable(tool.desc.strip() or tool._listing.title),
        printable("\n".join(filter(None, [*remarks, _terms(tool)]))),
        tuple(dict.fromkeys(used)),
    )


def _parameters(tool: Tool) -> list[Parameter]:
    return [
        one if one.default is one.empty else one.replace(default=_Text(literal(one.default)))
        for one in tool._signature.parameters.values()
    ]


def _schema_of(tool: Tool, name: str) -> tuple[Any, Any]:
    """It and its root. A server's own still has the names of its types, and their recursion."""
    own = tool._schemas.get(name, {})
    listing = tool._listing
    listed, was = listing.arguments.get(name, (None, None))
    return (listed, listing.input_schema) if listed and own == was else (own, own)


def _result(tool: Tool, mentions: Mentions) -> str:
    listing = tool._listing
    if schema := listing.output_schema:
        own = schema["properties"]["result"] if listing.is_wrapped else schema
        return from_schema(own, schema, f"{tool.name}_result", mentions)
    if listing.server:
        mentions.notes.append("usually text, which may be JSON")
    hint = tool._signature.return_annotation
    return "Any" if hint is Parameter.empty else from_hint(hint, mentions)


def _terms(tool: Tool) -> str:
    hints = tool._listing.annotations
    limits = tool._limits
    sentences = [sentence for hint, sentence in _HINTS.items() if hints.get(hint)]
    if limits.approve:
        sentences.append("Each call waits for approval.")
    if limits.max_calls:
        sentences.append(f"At most {limits.max_calls} calls.")
    if limits.max_concurrency:
        sentences.append(f"Up to {limits.max_concurrency} calls at once.")
    return " ".join(sentences)
