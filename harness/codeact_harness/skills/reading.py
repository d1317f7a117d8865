"""Finds skills, and reads them. A ValueError says what is wrong and what to do."""

import os
from dataclasses import dataclass
from pathlib import Path

from codeact_harness.common import decode_text, read_file

FILE_NAME = "SKILL.md"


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
    from codeact_harness.skills.head import read_head  # Most programs need no YAML.

    files = _skill_files(folder)
    if not files:
        raise ValueError(f"it has no {FILE_NAME}. Add one, or list the other skills one by one.")
    if len(files) > 1:
        raise ValueError(f"it has both {files[0].name} and {files[1].name}. Remove one.")
    if not files[0].is_file():
        raise ValueError(f"its {FILE_NAME} is not a regular file. Replace it with one.")
    text = decode_text(read_file(files[0]))
    name, description = read_head(text)
    return Skill(name, description, files[0], text)


def _entries(folder: Path) -> list[Path]:
    try:
        return [folder / name for name in sorted(os.listdir(folder))]
    except OSError as error:
        raise ValueError(f"{error.strerror}. Check the path.") from None


def _skill_files(folder: Path) -> list[Path]:
    return list(filter(_is_skill_file, _entries(folder)))


def _is_skill_file(path: Path) -> bool:
    return path.name.lower() == FILE_NAME.lower()
