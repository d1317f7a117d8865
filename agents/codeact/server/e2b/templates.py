"""The names that a client may create a sandbox from."""

import dataclasses
from collections.abc import Mapping

from starlette.exceptions import HTTPException

from codeact.server.settings import TemplateSettings
from codeact_harness.errors import ConfigError, suggest
from codeact_harness.executors import Executor

_USUAL = ("base", "code-interpreter-v1")


class Templates:
    """Making it builds each one's image."""

    def __init__(self, given: Mapping[str, TemplateSettings], executor: Executor) -> None:
        self._settings = {**dict.fromkeys(_USUAL, TemplateSettings()), **given}
        self._executors = {
            name: _executor_for(name, template, executor)
            for name, template in self._settings.items()
        }

    def __contains__(self, name: str) -> bool:
        return name in self._settings

    def settings_of(self, name: str) -> TemplateSettings:
        if name not in self._settings:
            raise HTTPException(
                404,
                f"There is no template or snapshot {name!a:.60}. {suggest(name, self._settings)} "
                "The server's operator can add templates to its settings.",
            )
        return self._settings[name]

    def executor_of(self, name: str) -> Executor:
        return self._executors[name]


def _executor_for(name: str, template: TemplateSettings, executor: Executor) -> Executor:
    if not template.executor:
        return executor
    assert dataclasses.is_dataclass(executor) and not isinstance(executor, type)
    known = [field.name for field in dataclasses.fields(executor) if field.init]
    for key in template.executor.keys() - set(known):
        raise ConfigError(
            f"The template {name}: the {executor.name} executor has no {key!r:.40}. "
            f"{suggest(key, known)}"
        )
    own = dataclasses.replace(executor, **template.executor)
    own.build()
    return own
