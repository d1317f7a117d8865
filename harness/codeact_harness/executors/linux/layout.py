"""Where granted paths go below a read-only root, and how `disk` is shared out. No I/O."""

import posixpath
from collections.abc import Sequence

from codeact_harness.common import format_size
from codeact_harness.errors import PolicyError
from codeact_harness.policy import PathGrant, Policy, can_cover, is_within
from codeact_proto import WORKDIR

SHM = "/dev/shm"
_PAGE = 64 * 1024  # the largest page that a kernel rounds a tmpfs up to


def check_fit(policy: Policy, grants: Sequence[PathGrant], room: int) -> None:
    """Refuse, before anything is sent, copies that cannot fit."""
    copies = [grant for grant in grants if grant.why_copied]
    for grant in copies:
        if grant.largest > policy.max_transfer:
            limit = f"has a file over max_transfer ({format_size(policy.max_transfer)})"
            raise _no_room(grant, f"{limit}. Raise that limit")
    total = sum(grant.size for grant in copies)
    if copies and total > min(room, policy.memory):
        biggest = max(copies, key=lambda grant: grant.size)
        raise _no_room(biggest, f"the copies take {format_size(total)}. Raise disk and memory")


def scratch_sizes(policy: Policy, grants: Sequence[PathGrant]) -> dict[str, int]:
    """The size of each tmpfs. An engine cannot put one quota over several mounts."""
    mounted = [grant.guest for grant in grants if not grant.why_copied]
    growing = {WORKDIR, policy.home}
    needs = dict.fromkeys(sorted(growing), 0)
    for grant in sorted((grant for grant in grants if grant.why_copied), key=_folder):
        root = _root(grant, list(needs), mounted)
        needs[root] = needs.get(root, 0) + grant.size // _PAGE + 1
        growing |= {root} if grant.writable else set()

    pages = policy.disk // _PAGE
    shm = pages // 16
    check_fit(policy, grants, (pages - shm - len(grants) - len(growing)) * _PAGE)
    spare = (pages - shm - sum(needs.values())) // len(growing)
    sizes = {root: need + (spare if root in growing else 0) for root, need in needs.items()}
    return {root: size * _PAGE for root, size in {**sizes, SHM: shm}.items()}


def _folder(grant: PathGrant) -> str:
    return grant.guest if grant.is_folder else posixpath.dirname(grant.guest)


def _root(grant: PathGrant, roots: list[str], mounted: list[str]) -> str:
    folder = _folder(grant)
    for root in sorted(roots, key=len, reverse=True):
        if is_within(folder, root):
            # The engine makes a mount's parents as root, and the guest could add nothing to them.
            top = f"{root}/{folder[len(root) + 1 :].partition('/')[0]}"
            if folder == root or not any(is_within(path, top) for path in mounted):
                return root
    if not can_cover(folder):
        name = posixpath.basename(grant.guest)
        raise _no_room(
            grant, f"a copy needs a folder of its own. Use /data/{name} for {grant.guest}"
        )
    return folder


def _no_room(grant: PathGrant, problem: str) -> PolicyError:
    return PolicyError(f"{grant.host} must be copied, since {grant.why_copied}, and {problem}.")
