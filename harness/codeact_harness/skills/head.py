"""The YAML at the start of a SKILL.md. A ValueError says what is wrong and what to do."""

import re

import yaml

from codeact_harness.common import printable

_MAX_HEAD = 32 << 10
_MAX_NAME = 64
_MAX_DESCRIPTION = 1024
_NAME = re.compile(r"\w[\w-]*")
_HEAD = re.compile(r"\s*+---[ \t]*+\n(.*?)^---[ \t]*+$", re.DOTALL | re.MULTILINE)


def read_head(text: str) -> tuple[str, str]:
    """Return the name and the description. Nothing else counts, so a skill can ask for nothing."""
    head = _fields_of(text)
    name = _text_of(head, "name", _MAX_NAME).lower()
    if not _NAME.fullmatch(name):
        raise ValueError(f"it cannot be called {name!r}. Use letters, digits and hyphens.")
    return name, _text_of(head, "description", _MAX_DESCRIPTION)


def _fields_of(text: str) -> dict[str, yaml.Node]:
    """As nodes, so that no tag builds an object, and `name: no` stays text."""
    found = _HEAD.match(text, endpos=_MAX_HEAD)
    if found is None:
        raise ValueError(
            "its SKILL.md must begin with a name and a description, between two lines of ---."
        )
    lines_before = "\n" * text.count("\n", 0, found.start(1))
    try:
        root = yaml.compose(lines_before + found[1], yaml.BaseLoader)
    except (yaml.YAMLError, RecursionError) as error:
        mark = getattr(error, "problem_mark", None)
        where = f" in line {mark.line + 1}" if mark else ""
        raise ValueError(
            f"its head is not valid YAML{where}. Put text that has a colon in straight quotes, and "
            "use only plain spaces and printable characters."
        ) from None
    if not isinstance(root, yaml.MappingNode):
        raise ValueError("its head must have lines such as `name: my-skill`.")
    head = {}
    for key, value in root.value:
        name = key.value.strip().lower() if isinstance(key, yaml.ScalarNode) else ""
        if name in head:
            raise ValueError(f"its head has {name!r:.60} twice. Remove one.")
        head[name] = value
    return head


def _text_of(head: dict[str, yaml.Node], key: str, limit: int) -> str:
    """On one line, since it goes into a list in the prompt."""
    node = head.get(key)
    if node and not isinstance(node, yaml.ScalarNode):
        raise ValueError(f"its {key} must be text. Put it in quotes.")
    text = " ".join(node.value.split()) if node else ""
    if not text:
        raise ValueError(f"its head has no {key}. Add a line `{key}: ...`.")
    if len(text) > limit:
        raise ValueError(f"its {key} is longer than {limit} characters. Shorten it.")
    return printable(text)
