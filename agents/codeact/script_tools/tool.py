"""The user's own script as a tool, run in a new sandbox on each call."""

from __future__ import annotations

import difflib
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Self, Unpack

from jsonschema import Draft202012Validator

from codeact.script_tools import scripts
from codeact.script_tools.vault import GUEST_PATH, Vault
from codeact_harness.common import block_on, parse_duration, path_beside, positive, read_table
from codeact_harness.errors import ConfigError, suggest
from codeact_harness.policy import Policy, policy_fields
from codeact_harness.results import StepResult
from codeact_harness.sandbox import ExecutorLike, SandboxCore, as_sandbox, choose
from codeact_harness.tools import Terms, Tool, Toolbox, schema_function

FORMAT_VERSION = 1

_TERMS = ("timeout", "max_result", "max_calls", "max_concurrency")
_KEYS = ("name", "description", "parameters", "code", "script", "vault", "policy", *_TERMS)
_ERROR_TAIL = 2000
_KEYWORDS = {
    word.lower(): word
    for word in (
        *("type", "description", "default", "enum", "items", "pattern", "properties", "required"),
        *("minimum", "maximum", "minLength", "maxLength", "minItems", "maxItems"),
        *("minProperties", "maxProperties"),
    )
}


class ScriptTool(Tool):
    """A tool that is a script of yours, which runs in a new sandbox on each call.

    The script reads its validated arguments from the dict `_args`. What it prints is the result.

    Args:
        name: What the model calls it.
        description: What the model is told that it does.
        parameters: The JSON Schema of each argument, or that of a whole object.
        code: The script.
        vault: A `Vault` or a folder, which the script can read at /data.
        executor: Where it runs, as for `Sandbox`.
        policy: Its sandbox's limits and grants.
        terms: Limits and approval, as for `Tool`.
    """

    def __init__(
        self,
        name: str,
        description: str,
        parameters: Mapping[str, Any] | None,
        code: str,
        *,
        vault: Vault | str | os.PathLike[str] | None = None,
        executor: ExecutorLike = "auto",
        policy: Policy | None = None,
        **terms: Unpack[Terms],
    ) -> None:
        for label, text in (("name", name), ("description", description), ("code", code)):
            if not isinstance(text, str) or not text.strip():
                raise ConfigError(f"A script tool needs its {label}, as text.")
        self.code = code
        self._executor, self._policy = choose(executor, policy)
        if vault is not None:
            folder = (vault if isinstance(vault, Vault) else Vault(vault)).path
            paths = {**self._policy.read_paths, GUEST_PATH: folder}
            self._policy = self._policy.model_copy(update={"read_paths": paths})
        self._schema = schema = _object_schema(parameters)
        properties = schema["properties"]
        self._defaults = {
            key: one["default"] for key, one in properties.items() if "default" in one
        }
        function, args = schema_function(schema, self._output, returns=str)
        super().__init__(function, name, description, args, **terms)
        self._timeout = positive("timeout", terms.get("timeout"), parse_duration)

    def replace(
        self, *, name: str | None = None, desc: str | None = None, **terms: Unpack[Terms]
    ) -> Self:
        """Return a tool that differs in what you give.

        Args:
            name: Another name.
            desc: Another description.
            terms: Limits and approval, as for `Tool`. None removes one.
        """
        other = super().replace(name=name, desc=desc, **terms)
        other._take_terms(terms)  # noqa: SLF001
        return other

    def _take_terms(self, terms: Terms) -> None:
        """In a copy, whose function must run the copy's own `_output`."""
        vars(self)["func"], _ = schema_function(self._schema, self._output, returns=str)
        if "timeout" in terms:
            self._timeout = positive("timeout", terms["timeout"], parse_duration)

    @classmethod
    def load(
        cls,
        path: str | os.PathLike[str],
        *,
        vault: Vault | str | os.PathLike[str] | None = None,
        executor: ExecutorLike = "auto",
        **terms: Unpack[Terms],
    ) -> Self:
        """Read a tool file.

        Args:
            path: A TOML file.
            vault: In place of the file's.
            executor: Where it runs, as for `Sandbox`.
            terms: In place of the file's limits.

        Raises:
            ConfigError: The file cannot be read, or has a wrong key or value.
        """
        file = Path(path).expanduser()
        try:
            table = read_table(file, FORMAT_VERSION)
            for key in table.keys() - _KEYS:
                raise ValueError(f"there is no key {key!r}. {suggest(key, _KEYS)}")
            if ("code" in table) == ("script" in table):
                raise ValueError("give either `code` or `script`, above the first [table].")
            for key, kind in (("script", str), ("vault", str), ("policy", dict)):
                if not isinstance(table.get(key, kind()), kind):
                    raise ValueError(f"{key} must be {'a table' if kind is dict else 'a path'}.")
            script = "script" in table and Path(path_beside(file, table["script"]))
            stated: Any = {key: table[key] for key in _TERMS if key in table} | terms
            return cls(
                table.get("name", ""),
                table.get("description", ""),
                table.get("parameters"),
                scripts.read_script(script) if script else table["code"],
                vault=vault or path_beside(file, table.get("vault")),
                executor=executor,
                policy=Policy(**policy_fields(table["policy"], file))
                if "policy" in table
                else None,
                **stated,
            )
        except ValueError as error:
            raise ConfigError(f"Invalid tool file {os.fspath(path)}: {error}") from None

    def test(self, /, **arguments: Any) -> StepResult:
        """Run the script once, and return all that it did.

        Args:
            arguments: The tool's arguments.
        """
        results = []
        function, args = schema_function(
            self._schema, lambda checked: results.append(self._execute(checked))
        )
        Tool(function, self.name, args=args)(**arguments)
        return results[0]

    def _execute(self, arguments: dict[str, Any]) -> StepResult:
        policy = self._policy
        if self._timeout:  # Or the script would run on after the call has ended.
            seconds = self._timeout
            if "timeout" in policy.model_fields_set:
                seconds = min(seconds, policy.timeout)
            policy = policy.model_copy(update={"timeout": seconds})
        core = SandboxCore(self._executor, policy, Toolbox({}))
        with as_sandbox(core):
            variables = {"_args": {**self._defaults, **arguments}}
            return block_on(core.steps.run_script(self.code, variables))

    def _output(self, arguments: dict[str, Any]) -> str:
        result = self._execute(arguments)
        if code := scripts.exit_code(result):
            said = (result.stderr + scripts.error_text(result, self.name)).strip() or result.stdout
            kind = TimeoutError if result.status == "timeout" else RuntimeError
            raise kind(f"the script exited with {code}: {said[-_ERROR_TAIL:]}".strip(": \n"))
        if result.truncated and len(result.stdout.encode()) > self._policy.max_output:
            raise ValueError("the script printed more than max_output; ask for less")
        return result.stdout.removesuffix("\n")


def _object_schema(parameters: Any) -> dict[str, Any]:
    parameters = parameters or {}
    is_whole = isinstance(parameters, Mapping) and parameters.get("type") == "object"
    properties = parameters.get("properties", {}) if is_whole else parameters
    if not isinstance(properties, Mapping) or not all(
        isinstance(schema, Mapping) for schema in properties.values()
    ):
        raise ConfigError(
            'parameters must map names to JSON Schemas: {"city": {"type": "string"}}.'
        )
    for name, schema in properties.items():
        # JSON Schema ignores a keyword that it does not know, and with it a misspelt limit.
        for key in schema:
            close = difflib.get_close_matches(str(key).lower(), _KEYWORDS, 1, 0.75)
            if close and key != _KEYWORDS[close[0]] and key not in Draft202012Validator.VALIDATORS:
                raise ConfigError(
                    f"The parameter {name} has {key!r}. Did you mean {_KEYWORDS[close[0]]!r}?"
                )
    if is_whole:
        return {**parameters, "properties": properties}
    required = [name for name, schema in properties.items() if "default" not in schema]
    return {"properties": properties, "required": required}
