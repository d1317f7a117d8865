"""Finds skills, and reads their heads. A ValueError says what is wrong and what to do."""

import os
import re
from dataclasses import dataclass
from pathlib import Path

import yaml

from codeact_harness.common import decode_text, printable, read_file

FILE_NAME = "SKILL.md"

_MAX_HEAD = 32 << 10
_MAX_NAME = 64
_MAX_DESCRIPTION = 1024
_NAME = re.compile(r"\w[\w-]*")
_HEAD = re.compile(r"\s*+---[ \t]*+\n(.*?)^---[ \t]*+$", re.DOTALL | re.MULTILINE)


@dataclass(frozen=True)
class Skill:
    name: str
    description: str
    file: Path
    text: str
    """All of the file, with plain newlines."""


def folders_at(path: Path) -> list[Path]:
    """The skill's own folder, or else each folder within it."""
    if path.is_file() and _is_skill_file(path):
        return [path.parent]
    if _skill_files(path):
        return [path]
    folders = [one for one in _entries(path) if one.is_dir() and not is_left_out(one.name)]
    if not folders:
        raise ValueError(f"it has no {FILE_NAME}, and no folders. Check the path.")
    return folders


def is_left_out(name: str) -> bool:
    return name.startswith(".") or name in ("__pycache__", "__MACOSX")


def read_skill(folder: Path) -> Skill:
    """Of its head, only the name and the description count. So it can ask for nothing."""
    files = _skill_files(folder)
    if not files:
        raise ValueError(f"it has no {FILE_NAME}. Add one, or list the other skills one by one.")
    if len(files) > 1:
        raise ValueError(f"it has both {files[0].name} and {files[1].name}. Remove one.")
    if not files[0].is_file():
        raise ValueError(f"its {FILE_NAME} is not a regular file. Replace it with one.")
    text = decode_text(read_file(files[0]))
    head = _read_head(text)
    name = _text_of(head, "name", _MAX_NAME).lower()
    if not _NAME.fullmatch(name):
        raise ValueError(f"it cannot be called {name!r}. Use letters, digits and hyphens.")
    return Skill(name, _text_of(head, "description", _MAX_DESCRIPTION), files[0], text)


def _entries(folder: Path) -> list[Path]:
    try:
        return [folder / name for name in sorted(os.listdir(folder))]
    except OSError as error:
        raise ValueError(f"{error.strerror}. Check the path.") from None


def _skill_files(folder: Path) -> list[Path]:
    return list(filter(_is_skill_file, _entries(folder)))


def _is_skill_file(path: Path) -> bool:
    return path.name.lower() == FILE_NAME.lower()


def _read_head(text: str) -> dict[str, yaml.Node]:
    """As nodes, so that no tag builds an object, and `name: no` stays text."""
    found = _HEAD.match(text, endpos=_MAX_HEAD)
    if found is None:
        raise ValueError(
            f"its {FILE_NAME} must begin with a name and a description, between two lines of ---."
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
