"""Lets a step read a skill, and import its script by name if no other module has that name.

Scripts are not on `sys.path`, where one skill's `utils` would silently stand in for another's.
"""

import builtins
import glob
import os
import sys
from importlib.machinery import ModuleSpec, PathFinder

from codeact_proto import SKILLS

_SCRIPTS = "scripts"
_MAX_NAMED = 3


class _SkillFinder:
    """Finds `deck` or `scripts.deck` in a skill's scripts, and `deck` in its own folder too."""

    def __init__(self) -> None:
        self._folders: dict[str, list[str]] = {}
        for folder in sorted(glob.glob(f"{SKILLS}/*/{_SCRIPTS}/")):
            self._add(folder, "")
            self._add(folder, f"{_SCRIPTS}.")
        for folder in sorted(glob.glob(f"{SKILLS}/*/")):
            self._add(folder, "")

    def _add(self, folder: str, package: str) -> None:
        for entry in os.listdir(folder):
            if entry.endswith(".py") or _holds_python(f"{folder}{entry}"):
                name = package + entry.removesuffix(".py")
                self._folders.setdefault(name, []).append(folder.rstrip("/"))

    def find_spec(self, name: str, path: object, target: object = None) -> ModuleSpec | None:
        folders = list(dict.fromkeys(self._folders.get(name, ())))
        if not folders:
            return None
        if name == _SCRIPTS and len(folders) > 1:
            return ModuleSpec(name, None, is_package=True)
        if len(folders) > 1:
            raise ModuleNotFoundError(
                f"Several skills have a module {name!r}, such as in "
                f"{' and '.join(folders[:_MAX_NAMED])}, so none can be imported. Run the script "
                "that you want as a program, by its path."
            )
        return PathFinder.find_spec(name, folders)


def _holds_python(folder: str) -> bool:
    return any(name.endswith(".py") for _, _, names in os.walk(folder) for name in names)


def read_skill(name: str) -> str:
    """Return a skill's instructions."""
    if name not in os.listdir(SKILLS):
        import difflib

        alike = difflib.get_close_matches(str(name), os.listdir(SKILLS), _MAX_NAMED, cutoff=0)
        raise LookupError(f"There is no skill {name!r}. The nearest are: {', '.join(alike)}.")
    with open(f"{SKILLS}/{name}/SKILL.md", encoding="utf-8") as file:
        text = file.read().rstrip()
    return (
        f"{text}\n\n(This skill's files are in {SKILLS}/{name}, which is read-only. Import "
        "scripts/NAME.py with `import NAME`.)"
    )


def install() -> None:
    """If this guest has skills, which may be copied in after its start."""
    is_installed = any(isinstance(finder, _SkillFinder) for finder in sys.meta_path)
    if not is_installed and os.path.isdir(SKILLS):
        sys.meta_path.append(_SkillFinder())
        vars(builtins)["read_skill"] = read_skill
