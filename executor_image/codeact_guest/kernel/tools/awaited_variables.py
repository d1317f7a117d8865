"""Finds what a cell puts into a variable that it uses for nothing but awaiting."""

import ast
from collections import defaultdict
from collections.abc import Iterator, Mapping
from typing import NamedTuple

from codeact_guest.kernel.tools.tree import Tree

_CONDITIONS = (ast.If, ast.IfExp, ast.While, ast.For, ast.BoolOp, ast.Match, ast.ExceptHandler)
_SCOPES = (ast.FunctionDef, ast.AsyncFunctionDef, ast.Lambda, ast.ClassDef)


class Awaited(NamedTuple):
    node: ast.expr
    is_many: bool
    """It is a collection of awaitables, and not a single one."""


class AwaitedVariables:
    """`awaited` has each use of a name that is known to be awaited, and whether it is many."""

    def __init__(self, tree: Tree, awaited: Mapping[ast.Name, bool]) -> None:
        self._tree = tree
        self._awaited = awaited

    def assigned_values(self) -> Iterator[Awaited]:
        """As `[...]` is in `jobs = [...]`, if the same block then only awaits `jobs`."""
        names = {use.id for use in self._awaited}
        uses: defaultdict[str, list[ast.Name]] = defaultdict(list)
        for node in self._tree.nodes:
            if isinstance(node, ast.Name) and node.id in names:
                uses[node.id].append(node)
        for of_one_name in uses.values():
            for target, *later in self._split_at_assignments(of_one_name):
                yield from self._values_of(target, later)

    def arguments(self) -> Iterator[Awaited]:
        """As `job` is in `limited(job)`, if that `async def` only awaits what it is given."""
        for call in self._tree.nodes:
            if not (isinstance(call, ast.Call) and isinstance(call.func, ast.Name)):
                continue
            has_star = any(isinstance(argument, ast.Starred) for argument in call.args)
            match self._tree.bindings.get(call.func.id):
                case [ast.AsyncFunctionDef() as function] if not has_star:
                    yield from self._arguments_of(call, function)

    def _arguments_of(self, call: ast.Call, function: ast.AsyncFunctionDef) -> Iterator[Awaited]:
        names = [node for node in ast.walk(function) if isinstance(node, ast.Name)]
        parameters = [*function.args.posonlyargs, *function.args.args]
        for parameter, argument in zip(parameters, call.args, strict=False):
            ways = {self._awaited.get(use) for use in names if use.id == parameter.arg}
            if ways in ({True}, {False}):
                yield Awaited(argument, is_many=True in ways)

    def _split_at_assignments(self, uses: list[ast.Name]) -> list[list[ast.Name]]:
        """Each list begins with an assignment, and has the uses of what that assigned."""
        lives: list[list[ast.Name]] = []
        for use in sorted(uses, key=self._position):
            if self._is_assignment(use):
                lives.append([use])
            elif lives:
                lives[-1].append(use)
        return lives

    def _values_of(self, target: ast.Name, uses: list[ast.Name]) -> list[Awaited]:
        """Nothing, unless it is sure that all that goes into the variable is then awaited."""
        statement, value = self._assignment(target)
        if value is None:
            return []
        added: list[Awaited] = []
        is_collection = False
        ways: set[bool] = set()  # How it has been awaited since the last addition.
        for use in uses:
            between = self._nodes_between(use, statement)
            addition = self._addition(use)
            if between is None:
                if not ways:
                    return []
            elif use in self._awaited:
                is_conditional = any(isinstance(node, _CONDITIONS) for node in between)
                if is_conditional and not ways and not self._awaited[use]:
                    return []  # A single call that may never be awaited must be made at once.
                ways.add(self._awaited[use])
            elif addition:
                added.append(addition)
                is_collection = True
                ways.clear()
            elif self._reads_no_item(use):
                is_collection = True
            else:
                return []
        if ways == {True} or (ways == {False} and not is_collection):
            return [Awaited(value, is_many=True in ways), *added]
        return []

    def _assignment(self, target: ast.Name) -> tuple[ast.AST, ast.expr | None]:
        """Its statement, and the value, if that is written out."""
        parent = self._tree.parents[target]
        match parent, self._tree.parents.get(parent):
            case ast.Assign([_], value) | ast.AnnAssign(_, _, value), _:
                return parent, value
            case ast.Tuple(names), ast.Assign([_], ast.Tuple(values)) as statement:
                has_star = any(isinstance(node, ast.Starred) for node in (*names, *values))
                if len(names) == len(values) and not has_star:
                    return statement, values[names.index(target)]
        return parent, None

    def _is_assignment(self, use: ast.Name) -> bool:
        is_read = isinstance(use.ctx, ast.Load)
        return not (is_read or isinstance(self._tree.parents[use], ast.AugAssign))

    def _position(self, use: ast.Name) -> tuple[int, int]:
        """A name is assigned after its value has been computed."""
        _, value = self._assignment(use)
        if value and self._is_assignment(use):
            return value.end_lineno or 0, (value.end_col_offset or 0) + 1
        return use.lineno, use.col_offset

    def _nodes_between(self, use: ast.Name, statement: ast.AST) -> list[ast.AST] | None:
        """From a use up to the statement's block. None if it is in another block or scope."""
        owner = self._tree.parents[statement]
        path = [use, *self._tree.ancestors(use)]
        if owner not in path:
            return None
        between = path[: path.index(owner)]
        blocks = [block for _, block in ast.iter_fields(owner) if isinstance(block, list)]
        is_same_block = any(statement in block and between[-1] in block for block in blocks)
        is_same_scope = not any(isinstance(node, _SCOPES) for node in between)
        return between if is_same_block and is_same_scope else None

    def _addition(self, use: ast.Name) -> Awaited | None:
        parent = self._tree.parents[use]
        match parent, self._tree.parents.get(parent):
            case ast.Attribute(_, "append" | "extend" as how), ast.Call(function, [value]):
                return Awaited(value, is_many=how == "extend") if function is parent else None
            case ast.AugAssign(target, ast.Add(), value), _ if target is use:
                return Awaited(value, is_many=True)
            case ast.Subscript(table, _, ast.Store()), ast.Assign([_], value) if table is use:
                return Awaited(value, is_many=False)
        return None

    def _reads_no_item(self, use: ast.Name) -> bool:
        """It asks only for the collection's size or its keys."""
        match self._tree.parents[use]:
            case ast.Call(ast.Name("len")) | ast.Attribute(_, "keys"):
                return True
            case ast.If(test) | ast.IfExp(test) | ast.UnaryOp(ast.Not(), test):
                return test is use
        return False
