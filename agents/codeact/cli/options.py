"""From the flags that several commands share to an executor and a policy."""

import argparse
import os
from pathlib import Path

from codeact_harness.errors import ConfigError
from codeact_harness.executors import BY_NAME, Executor, as_executor, to_stderr
from codeact_harness.policy import Policy, guest_path, holds_credentials, same_name

_LIMITS = ("timeout", "memory", "cpus", "disk")
_FLAGS = {
    "container": {"variant", "image", "runtime", "package", "system_package", "platform"},
    "pyodide": {"package"},
    "bubblewrap": {"package", "host_package", "preload"},
    "kubernetes": {"image", "runtime", "namespace", "context"},
    "remote": {"url"},
}


def executor_from(arguments: argparse.Namespace) -> Executor:
    flags = sorted(set().union(*_FLAGS.values()))
    given = {flag: value for flag in flags if (value := getattr(arguments, flag, None))}
    if not given:
        return as_executor(arguments.executor)
    name = arguments.executor
    if name == "auto":
        name = "remote" if "url" in given else "container"
    for flag in sorted(given.keys() - _FLAGS[name]):
        owner = next(other for other in _FLAGS if flag in _FLAGS[other])
        raise ConfigError(
            f"--{flag.replace('_', '-')} is for the {owner} executor. Drop it, or pass "
            f"--executor {owner}."
        )
    renamed = {
        "package": "packages",
        "host_package": "host_packages",
        "system_package": "system_packages",
        "runtime": "runtime_class" if name == "kubernetes" else "runtime",
    }
    return BY_NAME[name](**{renamed.get(flag, flag): value for flag, value in given.items()})


def policy_from(arguments: argparse.Namespace) -> Policy:
    policy = Policy() if arguments.policy is None else Policy.load(arguments.policy)
    changes = {name: given for name in _LIMITS if (given := getattr(arguments, name)) is not None}
    if arguments.env:
        changes["env"] = {**policy.env, **dict(map(_variable, arguments.env))}
    if arguments.allow:
        changes["allow_hosts"] = [*policy.allow_hosts, *arguments.allow]
    if arguments.exclude:
        changes["exclude"] = [*policy.exclude, *arguments.exclude]
    reads_all = "." in map(os.path.normpath, arguments.read)
    for field, flags in (("read_paths", arguments.read), ("write_paths", arguments.write)):
        for flag in flags:
            guest, host = _grant(flag, policy.home, writable=field == "write_paths")
            if reads_all and field == "read_paths" and _is_credential(guest):
                # A credential that is named beside `--read .` belongs in that folder.
                guest = f"{same_name('.', writable=False)}/{guest}"
            paths = changes.setdefault(field, dict(getattr(policy, field)))
            if paths.setdefault(guest, host) != host:
                raise ConfigError(f"Two paths would both be {guest}. Name one: GUEST={host}.")
    return policy.model_copy(update=changes)


def _is_credential(name: str) -> bool:
    if os.path.isabs(name) or not os.path.exists(name):
        return False
    path = Path(name).absolute()
    return any(holds_credentials(str(one), is_folder=one.is_dir()) for one in (path, path.parent))


def _variable(flag: str) -> tuple[str, str]:
    name, is_pair, value = flag.partition("=")
    if not is_pair and name not in os.environ:
        raise ConfigError(f"--env {name:.60}: there is no such variable here. Write NAME=VALUE.")
    return name, value if is_pair else os.environ[name]


def _grant(flag: str, home: str, *, writable: bool) -> tuple[str, str]:
    guest, is_pair, host = flag.partition("=")
    if is_pair and not os.path.exists(flag):
        return guest, host
    guest = same_name(flag, writable=writable)
    if guest != os.path.normpath(os.path.expanduser(flag)):
        to_stderr(f"in the sandbox, {flag} is {guest_path(guest, home)}")
    return guest, flag
