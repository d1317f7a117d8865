"""The skills of one agent or sandbox, and what a model is told of them."""

import functools
import os
from collections.abc import Iterable
from pathlib import Path

from codeact_harness.common import printable
from codeact_harness.errors import ConfigError
from codeact_harness.policy import Policy
from codeact_harness.skills.copies import Entry, Listings, folder_with, list_entries
from codeact_harness.skills.reading import Skill, folders_at, read_skill
from codeact_harness.tools.catalog import Catalog
from codeact_harness.tools.search import Index
from codeact_harness.tools.tool import Tool
from codeact_proto import SKILLS

SkillPaths = str | os.PathLike[str] | Iterable[str | os.PathLike[str]]

_SEARCH_NAME = "search_skills"
# In characters. With more than this, the model searches.
_MAX_LISTED = 8000
_MAX_NAMES = 4000
_MAX_FOUND = 20
_MAX_FAULTS = 5

_OPENING = (
    "Skills are documents with rules and scripts that you cannot know or guess. They are not "
    "variables or functions."
)
_HOW = (
    "If the task is about one of them, your first step must be this alone: "
    'print(read_skill("its-name")). Then do as it says.'
)
_MANY = (
    "There are {count} skills, too many to show. Find the one for your task with "
    f'print({_SEARCH_NAME}("what you want to do")).'
)


class Skills:
    """They are read once, when this is made. It is false if there are none."""

    def __init__(self, paths: SkillPaths | None = None) -> None:
        self._listings = _read_all(_as_paths(paths))
        self._by_name = {skill.name: skill for skill in self._listings}
        self._folder = folder_with(self._listings) if self._listings else None

    def __bool__(self) -> bool:
        return bool(self._listings)

    @property
    def names(self) -> list[str]:
        return list(self._by_name)

    def note_use(self) -> None:
        """Keep their copy from being removed as unused, and make it again if it was."""
        if self._folder is None:
            return
        try:
            os.utime(self._folder)
        except OSError:
            folder_with(self._listings)

    def added_to_policy(self, policy: Policy) -> Policy:
        if self._folder is None:
            return policy
        if SKILLS in policy.read_paths:
            raise ConfigError(f"Skills lie at {SKILLS}. Give that read path another name.")
        return policy.model_copy(update={"read_paths": {**policy.read_paths, SKILLS: self._folder}})

    def added_to_tools(self, tools: Catalog) -> Catalog:
        if not self._are_many:
            return tools
        if _SEARCH_NAME in tools:
            raise ConfigError(f"So many skills need the name {_SEARCH_NAME}. Rename that tool.")
        search = Tool(self._search, _SEARCH_NAME)
        return Catalog({**tools, _SEARCH_NAME: search})

    def describe(self) -> str:
        """For a prompt. Of each skill, it has at most the name and the description."""
        if not self:
            return ""
        if not self._are_many:
            return f"{_OPENING}\n{self._listed}\n{_HOW}"
        many = _MANY.format(count=len(self._by_name))
        return f"{_OPENING} {many}{self._some_names(_MAX_NAMES)} {_HOW}"

    def describe_briefly(self, room_for_names: int) -> str:
        if not self:
            return ""
        search = f" Find one with {_SEARCH_NAME}(query)." if self._are_many else ""
        return f"{_OPENING}{search}{self._some_names(room_for_names)} {_HOW}"

    def _search(self, query: str, limit: int = 5) -> str:
        """The names and descriptions of the skills that match best."""
        if not 1 <= limit <= _MAX_FOUND:
            raise ValueError(f"limit must be from 1 to {_MAX_FOUND}")
        names = [query] if query in self._by_name else self._index.search(query, limit)
        return self._lines(names) or "No skill matches. Try other words."

    @functools.cached_property
    def _index(self) -> Index:
        return Index((skill.name, skill.description, "") for skill in self._listings)

    @functools.cached_property
    def _listed(self) -> str:
        return self._lines(self._by_name)

    @property
    def _are_many(self) -> bool:
        return len(self._listed) > _MAX_LISTED

    def _lines(self, names: Iterable[str]) -> str:
        return "\n".join(f"- {name}: {self._by_name[name].description}" for name in names)

    def _some_names(self, room: int) -> str:
        names = ", ".join(self._by_name)
        return f" Their names: {names}." if len(names) <= room else ""


def _as_paths(paths: SkillPaths | None) -> list[Path]:
    if paths is None:
        return []
    is_many = isinstance(paths, Iterable) and not isinstance(paths, str)
    given = list(paths) if is_many else [paths]  # type: ignore[arg-type]
    if not all(isinstance(path, str | os.PathLike) and os.fspath(path) for path in given):
        raise ConfigError('skills must be a list of folders: skills=["./skills"].')
    return [Path(path).expanduser().absolute() for path in given]  # type: ignore[arg-type]


def _read_all(paths: list[Path]) -> Listings:
    """In the order of their names. All faults are named at once."""
    faults = []
    folders: dict[Path, Path] = {}
    for path in paths:
        try:
            folders |= {folder.resolve(): folder for folder in folders_at(path)}
        except ValueError as error:
            faults.append(f"{path}: {error}")

    found: dict[str, tuple[Skill, list[Entry]]] = {}
    for folder in folders.values():
        try:
            skill = read_skill(folder)
            if skill.name in found:
                other = found[skill.name][0].file.parent
                raise ValueError(f"{other} is called {skill.name} too. Rename one.")
            found[skill.name] = (skill, list_entries(skill))
        except ValueError as error:
            faults.append(f"{folder}: {error}")

    if faults:
        lines = [f"Cannot use the skill {fault}" for fault in faults[:_MAX_FAULTS]]
        if len(faults) > _MAX_FAULTS:
            lines.append(f"And {len(faults) - _MAX_FAULTS} more.")
        raise ConfigError(printable("\n".join(lines)))
    return dict(found[name] for name in sorted(found))
