"""A cell's syntax tree, with each node's parent and each name's bindings."""

import ast
from collections import defaultdict


class Tree:
    def __init__(self, module: ast.Module) -> None:
        self.nodes = list(ast.walk(module))
        self.parents = {child: node for node in self.nodes for child in ast.iter_child_nodes(node)}
        self.bindings: defaultdict[str, list[ast.AST]] = defaultdict(list)
        for node in self.nodes:
            name = _bound_name(node)
            if name:
                self.bindings[name].append(node)

    def ancestors(self, node: ast.AST) -> list[ast.AST]:
        """From its parent up to the module."""
        found = []
        while node in self.parents:
            node = self.parents[node]
            found.append(node)
        return found


def _bound_name(node: ast.AST) -> str | None:
    match node:
        case ast.alias(name, alias):
            return alias or name.partition(".")[0]
        case ast.Name(name, ast.Store()) | ast.arg(name):
            return name
        case ast.FunctionDef(name) | ast.AsyncFunctionDef(name) | ast.ClassDef(name):
            return name
    return None
