"""Writes docs/reference/ from the docstrings. It fails if one is missing or leaves something out.

The pages are committed, so that they can be read as plain Markdown.
"""

import dataclasses
import functools
import inspect
import re
import sys
import textwrap
from pathlib import Path

import docstring_parser

import codeact
from codeact import events, testing
from codeact.agents.base import Options
from codeact_harness.results import FileInfo, Stats
from codeact_harness.session.environment import Environment
from codeact_harness.tools.limits import Terms

FOLDER = Path(__file__).parents[2] / "docs" / "reference"

# Each page's title, and its names in order.
PAGES = {
    "agents": (
        "Agents and models",
        "CodeAct Prediction HistoryEntry Usage Signature InputField OutputField File "
        "Budget LM ScriptedLM ReAct Predict ToolCalls ToolCall printable",
    ),
    "conversations": ("Conversations", "Conversation PastCall Store PendingApproval"),
    "tools": ("Tools", "Tool tool Toolset current_call CurrentCall ScriptTool Vault"),
    "sandbox": (
        "Sandboxes",
        "Sandbox StepResult StepError Artifact ExecResult Process Snapshot Stats FileInfo "
        "Environment",
    ),
    "judge": ("The judge", "Judge Case Report CaseResult Language"),
    "policy": (
        "Policy and executors",
        "Policy Container Bubblewrap Pyodide Kubernetes Remote Pool",
    ),
    "runs": (
        "Records and events",
        "load_run RunRecord Event Start SandboxReady Delta ModelCall Action Output Approval "
        "ToolUse Nested Access Observation Shortened End AuditEvent",
    ),
    "integrations": (
        "Integrations",
        "code_tool PythonInterpreter FinalOutput SmolagentsExecutor DeepAgentsBackend "
        "PydanticAIWorkspace InspectConfig",
    ),
    "errors": (
        "Errors",
        "CodeActError ConfigError PolicyError SignatureError ExecutorError ModelError "
        "ContextWindowError NoAnswerError TransferError SandboxClosedError ApprovalPending "
        "ConflictError StoreError CodeInterpreterError CodeExecutionError",
    ),
}
# Users get these from us, and do not import them.
RESULTS = {"Environment": Environment, "FileInfo": FileInfo, "Stats": Stats}
# codeact or another framework calls the other methods of these, and users do not.
ONLY_METHODS = {
    **dict.fromkeys(["Container", "Bubblewrap", "Pyodide", "Kubernetes", "Remote"], ("build",)),
    **dict.fromkeys(["LM", "Environment", "Vault", "InspectConfig"], ()),
    **dict.fromkeys(["SmolagentsExecutor", "DeepAgentsBackend", "PydanticAIWorkspace"], ()),
    "Pool": ("ready", "wait", "close"),
    "PythonInterpreter": ("factory", "start", "execute", "shutdown"),
    "ScriptTool": ("load", "test"),
}
# The keywords behind `**options` and `**terms`, where a docstring lists them one by one.
KEYWORDS = {"CodeAct": Options, "Tool": Terms}
# It catches positional arguments, to say that inputs are given by name.
_HIDDEN = ("self", "cls", "unnamed")
_NOTICE = "<!-- `make docs` writes this page from the docstrings. Edit those. -->"


class IncompleteError(Exception):
    pass


def pages():
    """Each file's name, and its text."""
    listed = {name for _, names in PAGES.values() for name in names.split()}
    unlisted = {*codeact.__all__, *events.__all__, *testing.__all__} - listed
    if unlisted:
        raise IncompleteError(f"{', '.join(sorted(unlisted))} must be added to PAGES")
    written = {"README.md": _index()}
    for page, (title, names) in PAGES.items():
        sections = [part for name in names.split() for part in _section(name)]
        written[f"{page}.md"] = "\n\n".join([f"# {title}", _NOTICE, *sections]) + "\n"
    return written


def _index():
    rows = []
    for page, (title, names) in PAGES.items():
        links = [f"[`{name}`]({page}.md#{_anchor(name)})" for name in names.split()]
        rows.append((f"[{title}]({page}.md)", ", ".join(links)))
    introduction = (
        "Each class and function, with its arguments, defaults and errors. `help()` and your "
        "editor show the same.\nImport them from `codeact`, the events from `codeact.events`, and "
        "`ScriptedLM` from `codeact.testing`."
    )
    return "\n\n".join(["# Reference", _NOTICE, introduction, _table(["Page", "Has"], rows)]) + "\n"


def _heading(name):
    return "The tool decorator" if name == "tool" else name  # Or it would share Tool's anchor.


def _anchor(name):
    return _heading(name).lower().replace(" ", "-")


def _section(name):
    module = next((one for one in (codeact, events, testing) if hasattr(one, name)), None)
    thing = getattr(module, name) if module else RESULTS[name]
    yield f"## {_heading(name)}"
    if isinstance(thing, type) and issubclass(thing, Exception):
        bases = " and ".join(f"`{base.__name__}`" for base in thing.__bases__)
        yield from _describe(name, thing, None)
        yield f"It is a subclass of {bases}."
        return
    is_made_by_users = not isinstance(thing, type) or "Args:" in (thing.__doc__ or "")
    yield from _describe(name, thing, inspect.signature(thing) if is_made_by_users else None)
    if isinstance(thing, type):
        _check_made_or_received(name, thing, is_made_by_users)
        yield from _members(name, thing)


def _check_made_or_received(name, kind, is_made_by_users):
    if is_made_by_users:
        return
    documented = {one.arg_name for one in _parse(name, kind).params}
    needed = [*vars(kind).get("__annotations__", {})]
    if not (needed or dataclasses.is_dataclass(kind)):
        needed = [*inspect.signature(kind).parameters]
    _check_all(name, {one for one in needed if not one.startswith("_")}, documented)


def _members(name, kind):
    members = {}
    for base in kind.__mro__:
        if base.__module__.startswith("codeact"):
            members |= {key: one for key, one in vars(base).items() if key not in members}
    shown = ONLY_METHODS.get(name, [key for key in members if key[0] != "_" or key == "__call__"])
    properties = []
    methods = []
    for key in sorted(shown, key=lambda key: key != "__call__"):
        member = members[key]
        if isinstance(member, property | functools.cached_property):
            docstring = _parse(f"{name}.{key}", member)
            raises = [f"Raises `{one.type_name}`: {one.description}" for one in docstring.raises]
            properties.append((f"`{key}`", " ".join([docstring.description, *raises])))
        elif inspect.isroutine(member):
            methods.append(key)
    if properties:
        yield _table(["Property", "Meaning"], properties)
    for key in methods:
        yield from _method(name, key, getattr(kind, key))


def _method(owner, name, method):
    title = f"{owner}.{name}"
    docstring = _parse(title, method)
    if docstring.description.startswith("The async form of"):
        yield docstring.description.replace("The", f"`{name}` is the", 1)
        return
    yield f"### Calling {owner}" if name == "__call__" else f"### {title}"
    yield from _describe(name, method, inspect.signature(method))


def _describe(name, thing, signature):
    docstring = _parse(name, thing)
    parameters = _parameters(signature) if signature else {}
    summary, _, more = docstring.description.partition("\n\n")
    yield summary
    if more:
        yield _with_fences(more)
    if signature:
        yield _signature(name, signature, parameters, isinstance(thing, type))

    arguments = [one for one in docstring.params if one.args[0] == "param"]
    expected = set(parameters)
    if name in KEYWORDS:
        expected = (expected - {"options", "terms"}) | set(KEYWORDS[name].__annotations__)
    _check_all(name, expected, {one.arg_name for one in arguments})
    if arguments:
        rows = [
            (f"`{one.arg_name}`", _default(parameters.get(one.arg_name)), one.description)
            for one in arguments
        ]
        yield _table(["Argument", "Default", "Meaning"], rows)

    attributes = [one for one in docstring.params if one.args[0] == "attribute"]
    if attributes:
        rows = [(f"`{one.arg_name}`", one.description) for one in attributes]
        yield _table(["Attribute", "Meaning"], rows)
    if docstring.returns:
        yield f"**Returns:** {docstring.returns.description}"
    if docstring.raises:
        rows = [(f"`{one.type_name}`", one.description) for one in docstring.raises]
        yield _table(["Raises", "When"], rows)


def _parse(name, thing):
    text = vars(thing).get("__doc__") if isinstance(thing, type) else thing.__doc__
    # A dataclass with no docstring is given its signature as one.
    if not text or text.startswith(f"{name}("):
        raise IncompleteError(f"{name} has no docstring")
    docstring = docstring_parser.parse(text, docstring_parser.DocstringStyle.GOOGLE)
    # The parser strips the indentation of an example that follows the first line.
    description = re.split(r"(?m)^\w+:$", inspect.cleandoc(text))[0].strip()
    return _Docstring(description, docstring.params, docstring.returns, docstring.raises)


@dataclasses.dataclass
class _Docstring:
    description: str
    params: list
    returns: object
    raises: list


def _check_all(name, expected, documented):
    missing = expected - documented
    if missing:
        raise IncompleteError(f"the docstring of {name} leaves out {', '.join(sorted(missing))}")


def _parameters(signature):
    parameters = signature.parameters.items()
    return {name: one for name, one in parameters if name not in _HIDDEN and name[0] != "_"}


def _signature(name, signature, parameters, is_class):
    parts = []
    has_star = False
    for parameter in parameters.values():
        if parameter.kind is parameter.KEYWORD_ONLY and not has_star:
            parts.append("*")
        has_star = has_star or parameter.kind >= parameter.VAR_POSITIONAL
        stars = {parameter.VAR_POSITIONAL: "*", parameter.VAR_KEYWORD: "**"}.get(parameter.kind)
        parts.append(f"{stars}{parameter.name}" if stars else _typed(parameter))
    returns = "" if is_class else f" -> {_type(signature.return_annotation)}"
    text = f"{name}({', '.join(parts)}){returns}"
    if len(text) > 80:
        text = f"{name}(\n" + "".join(f"    {part},\n" for part in parts) + f"){returns}"
    return f"```py\n{text}\n```"


def _typed(parameter):
    default = "" if parameter.default is parameter.empty else " = ..."  # The table has it.
    return f"{parameter.name}: {_type(parameter.annotation)}{default}"


def _type(hint):
    text = hint if isinstance(hint, str) else inspect.formatannotation(hint)
    return re.sub(r"\b(?:[a-z_]+\.)+(?=[A-Z])", "", text)


def _default(parameter):
    if parameter is None:
        return "`None`"
    if parameter.kind in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD):
        return ""
    if parameter.default is parameter.empty:
        return "Required"
    text = repr(parameter.default)
    return "" if text.startswith("<") else "`" + text.replace("'", '"') + "`"


def _with_fences(description):
    def fence(example):
        code = textwrap.dedent(example[0]).strip().replace("'''", '"""')
        return f"```py\n{code}\n```\n\n"

    return re.sub(r"(?m)(?:^ {4}.*\n+)+", fence, f"{description}\n").strip()


def _table(heads, rows):
    lines = [heads, ["---"] * len(heads), *rows]
    cells = ([" ".join(cell.split()).replace("|", r"\|") for cell in line] for line in lines)
    return "\n".join(f"| {' | '.join(line)} |" for line in cells)


if __name__ == "__main__":
    try:
        for file, text in pages().items():
            (FOLDER / file).write_text(text)
    except IncompleteError as problem:
        sys.exit(f"The reference is incomplete: {problem}.")
