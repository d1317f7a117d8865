"""What every supervisor does before it starts a worker."""

import os
import signal
import site

from codeact_guest.linux import confinement, seccomp
from codeact_proto.v1.plain import Confinement


def protect_self() -> None:
    seccomp.hide_from_steps()
    signal.signal(signal.SIGINT, signal.SIG_IGN)


def confine(*, has_own_user: bool) -> Confinement:
    """Add our own filter, and return what held without it, so that it passes for no other."""
    found = confinement.measure(has_own_user=has_own_user)
    seccomp.install()
    # Made now, since Python looks for pip's folder only as it starts.
    os.makedirs(site.getusersitepackages())
    return found


def add_user_programs() -> None:
    os.environ["PATH"] = f"{site.getuserbase()}/bin:{os.environ.get('PATH', os.defpath)}"
