"""What a step's code types into final_answer, after a print whose output has yet to come."""

import ast
import contextlib
import re
from collections import Counter
from dataclasses import dataclass, field

from codeact.replies.parsing import SOURCE_NAME, UNREADABLE
from codeact_proto.notebook_syntax import translate

_SHOWS = ("print", "pprint", "display")


@dataclass
class TypedAnswer:
    values: list[object] = field(default_factory=list)
    """The arguments that are literals, directly or by a variable that is set only once."""
    literals: list[object] = field(default_factory=list)
    """The constants in all arguments that use no variable, as in `41 * 2`."""
    comments: list[str] = field(default_factory=list)
    """What the comments from the print on give as results: "41" for `# Output: 41`."""


def typed_answer(code: str) -> TypedAnswer:
    nodes = _nodes(code)
    first_print = min((node.lineno for node in _calls(nodes, *_SHOWS) if _shows(node)), default=0)
    if not first_print:
        return TypedAnswer()

    variables = _set_once(nodes, first_print)
    typed = TypedAnswer(comments=_results_in_comments(code, first_print))
    for call in _calls(nodes, "final_answer"):
        if call.lineno < first_print:
            continue
        for argument in [*call.args, *(keyword.value for keyword in call.keywords)]:
            if isinstance(argument, ast.Name):
                argument = variables.get(argument.id, argument)
            parts = list(ast.walk(argument))
            if not any(isinstance(part, ast.Name) for part in parts):
                typed.literals += [part.value for part in parts if isinstance(part, ast.Constant)]
            with contextlib.suppress(*UNREADABLE):
                typed.values.append(ast.literal_eval(argument))
    return typed


def _nodes(code: str) -> list[ast.AST]:
    with contextlib.suppress(*UNREADABLE):
        return list(ast.walk(ast.parse(code, SOURCE_NAME)))
    with contextlib.suppress(*UNREADABLE):  # It may have a notebook's syntax.
        return list(ast.walk(ast.parse(translate(code)[0], SOURCE_NAME)))
    return []


def _calls(nodes: list[ast.AST], *names: str) -> list[ast.Call]:
    calls = (node for node in nodes if isinstance(node, ast.Call))
    return [call for call in calls if isinstance(call.func, ast.Name) and call.func.id in names]


def _shows(call: ast.Call) -> bool:
    """Whether it prints something that the model does not know beforehand."""
    return not all(isinstance(argument, ast.Constant) for argument in call.args)


def _set_once(nodes: list[ast.AST], first_line: int) -> dict[str, ast.expr]:
    names = (node for node in nodes if isinstance(node, ast.Name))
    stores = Counter(name.id for name in names if isinstance(name.ctx, ast.Store))
    variables = {}
    for node in nodes:
        match node:
            case ast.Assign(targets=[ast.Name(id=name)], value=value, lineno=line):
                if stores[name] == 1 and line >= first_line:
                    variables[name] = value
    return variables


def _results_in_comments(code: str, first_line: int) -> list[str]:
    lines = code.split("\n")[first_line - 1 :]
    comments = (line for line in lines if re.search(r"(?:^|\s)#", line))
    results = (re.split("[#:=>→]", line)[-1].strip(" \"'.") for line in comments)
    return [result for result in results if result]
