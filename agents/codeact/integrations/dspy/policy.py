"""From the `enable_...` arguments of DSPy's interpreter to a policy."""

import contextlib
import os
import shutil
from collections.abc import Iterable, Mapping
from pathlib import Path

from codeact_harness.common import cache_folder
from codeact_harness.errors import PolicyError
from codeact_harness.executors import digest
from codeact_harness.policy import Policy, guest_path, is_within, same_name

Paths = Iterable[str | os.PathLike[str]] | None

# Where DSPy shows each path, under its last name.
_DSPYS_FOLDER = "/sandbox"


def widened(
    policy: Policy,
    reads: Paths,
    writes: Paths,
    variables: Iterable[str] | None,
    hosts: Iterable[str] | None,
    scratch: Path | None,
) -> Policy:
    """With `scratch`, the guest writes to copies in that folder, and the originals stay."""
    writable = _by_guest_path(writes, policy.home, writable=True)
    readable = {
        g: host
        for g, host in _by_guest_path(reads, policy.home, writable=False).items()
        if g not in writable
    }
    links = {os.path.basename(guest): guest for guest in [*readable, *writable]}
    if scratch:
        writable = {
            g: _copy(host, scratch / str(n)) for n, (g, host) in enumerate(writable.items())
        }
    taken = [*readable, *writable, *policy.read_paths, *policy.write_paths]
    if links and not any(is_within(guest, _DSPYS_FOLDER) for guest in taken):
        readable[_DSPYS_FOLDER] = _folder_of(links)
    names = [name.strip() for name in _listed(variables)]
    added: dict[str, Mapping[str, object]] = {
        "read_paths": readable,
        "write_paths": writable,
        "env": {name: os.environ[name] for name in names if name in os.environ},
    }
    changes = {field: {**getattr(policy, field), **more} for field, more in added.items() if more}
    if listed := _listed(hosts):
        return policy.model_copy(update={**changes, "allow_hosts": [*policy.allow_hosts, *listed]})
    return policy.model_copy(update=changes)


def _listed(items: Paths) -> list[str]:
    if isinstance(items, bool) and items:
        raise PolicyError('An enable_... argument takes a list, such as ["api.example.com"].')
    each = [items] if isinstance(items, str | os.PathLike) else items or ()
    return [os.fspath(item) for item in each if item]


def _by_guest_path(paths: Paths, home: str, *, writable: bool) -> dict[str, Path]:
    found: dict[str, Path] = {}
    for path in _listed(paths):
        guest = guest_path(same_name(path, writable=writable), home)
        host = Path(path).expanduser().absolute()
        if found.setdefault(guest, host) != host:
            raise PolicyError(
                f"{found[guest]} and {host} would both be {guest}. Name them in a Policy instead."
            )
    return found


def _copy(source: Path, folder: Path) -> Path:
    folder.mkdir()
    try:
        if source.is_dir():
            shutil.copytree(source, folder / source.name, symlinks=True)
        elif source.exists():
            shutil.copyfile(source, folder / source.name)
    except OSError as error:
        raise PolicyError(f"Cannot copy {source} for sync_files=False: {error}.") from None
    return folder / source.name


def _folder_of(links: Mapping[str, str]) -> Path:
    """Named by its contents, so that equal arguments give equal policies, as a pool needs."""
    folder = cache_folder() / "links" / digest({n: os.fsencode(to) for n, to in links.items()})
    folder.mkdir(parents=True, exist_ok=True)
    folder.chmod(0o755)
    for name, target in links.items():
        with contextlib.suppress(FileExistsError):
            (folder / name).symlink_to(target)
    return folder
