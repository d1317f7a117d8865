"""A JSON Schema as an annotation. An object is a TypedDict, as it arrives as a dict."""

from collections.abc import Callable, Iterator, Mapping
from typing import Any
from urllib.parse import unquote

from codeact_harness.tools.stubs.definitions import Field, Mentions, literal, union

_PLAIN = {"string": "str", "integer": "int", "number": "float", "boolean": "bool", "null": "None"}
_NOTED = (
    *("format", "pattern", "minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum"),
    *("multipleOf", "minLength", "maxLength", "minItems", "maxItems", "uniqueItems"),
)
# References that lead to each other twice over, with no object between, would grow without bound.
_MAX_STEPS = 20_000


def from_schema(schema: Any, root: Any, name: str, mentions: Mentions) -> str:
    """`name` is what to call an object that has no title."""
    return _Reader(root).read(schema, name, mentions, ())


class _Reader:
    def __init__(self, root: Any) -> None:
        self._root = root
        self._steps = 0

    def read(self, node: Any, name: str, mentions: Mentions, parents: tuple[int, ...]) -> str:
        self._steps += 1
        if not isinstance(node, Mapping) or id(node) in parents or self._steps > _MAX_STEPS:
            return "Any"
        parents = (*parents, id(node))

        def part(schema: Any, title: str = name) -> str:
            return self.read(schema, title, mentions, parents)

        mentions.notes.extend(f"{key}={literal(node[key], 200)}" for key in _NOTED if key in node)
        reference = node.get("$ref")
        if isinstance(reference, str) and "properties" not in node:
            shown = part(self._target(reference), reference.rpartition("/")[2].strip("#") or name)
        elif "const" in node or isinstance(node.get("enum"), list):
            shown = mentions.choices(name, [node["const"]] if "const" in node else node["enum"])
        elif self._properties(node):
            shown = self._object(node, name, mentions)
        elif members := node.get("anyOf") or node.get("oneOf") or node.get("allOf", [])[:1]:
            shown = union(map(part, members))
        else:
            shown = union(_typed(node, kind, part, mentions) for kind in _kinds(node))
        is_optional = node.get("nullable") is True or "null" in _kinds(node)
        return union([shown, "None"]) if is_optional and "enum" not in node else shown

    def _target(self, reference: str) -> Any:
        target = self._root if reference.startswith("#") else None
        for key in unquote(reference).split("/")[1:]:
            key = key.replace("~1", "/").replace("~0", "~")
            if isinstance(target, list) and key.isdecimal():
                target = next(iter(target[int(key) :]), None)
            else:
                target = target.get(key) if isinstance(target, Mapping) else None
        return target

    def _properties(self, node: Mapping[str, Any]) -> bool:
        """One part alone keeps its own name."""
        is_joined = len(node.get("allOf", ())) > 1
        parts = self._parts(node, set()) if is_joined else [node]
        return any(part.get("properties") for part in parts)

    def _parts(self, node: Any, seen: set[int]) -> Iterator[Mapping[str, Any]]:
        if isinstance(node, Mapping) and id(node) not in seen:
            seen.add(id(node))
            reference = node.get("$ref")
            if isinstance(reference, str):
                yield from self._parts(self._target(reference), seen)
            for part in node.get("allOf", ()):
                yield from self._parts(part, seen)
            yield node

    def _object(self, node: Mapping[str, Any], name: str, mentions: Mentions) -> str:
        def fields(own: Callable[[], Mentions]) -> Iterator[Field]:
            parts = list(self._parts(node, set()))
            lists = [one["required"] for one in parts if isinstance(one.get("required"), list)]
            required = {key for keys in lists for key in keys}
            properties = {k: v for one in parts for k, v in (one.get("properties") or {}).items()}
            for key, schema in properties.items():
                inner = own()
                shown = self.read(schema, key, inner, ())
                said = schema if isinstance(schema, Mapping) else {}
                if said.get("default") is not None:
                    inner.notes.append(f"default={literal(said['default'])}")
                shown = shown if key in required else f"NotRequired[{shown}]"
                yield Field(key, shown, "", inner.comment(str(said.get("description", ""))))

        title = node.get("title")
        is_own = isinstance(title, str)
        return mentions.record(
            id(node), str(title) if is_own else name, "TypedDict", fields, is_own=is_own
        )


def _kinds(node: Mapping[str, Any]) -> list[Any]:
    kinds = node.get("type", "array" if "items" in node else [])
    return kinds if isinstance(kinds, list) else [kinds]


def _typed(
    node: Mapping[str, Any], kind: Any, part: Callable[[Any], str], mentions: Mentions
) -> str:
    if kind == "object":
        values = part(node.get("additionalProperties"))
        return "dict" if values == "Any" else f"dict[str, {values}]"
    if kind != "array":
        return _PLAIN.get(str(kind), "Any")
    items = node.get("prefixItems", node.get("items"))
    if isinstance(items, list):
        parts = list(map(part, items))
        shown = ", ".join(parts)
        if not (parts and mentions.is_result):
            return f"tuple[{shown}]" if parts else "list"
        mentions.notes.append(f"in the order {shown}")
        return f"list[{union(parts)}]"
    shown = part(items)
    return "list" if shown == "Any" else f"list[{shown}]"
