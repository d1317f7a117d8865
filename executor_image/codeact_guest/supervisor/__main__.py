import ctypes
import os
import signal
import site
import sys

from codeact_guest.supervisor import confinement, seccomp
from codeact_guest.supervisor.processes import Processes

_PR_SET_DUMPABLE = 4


def main() -> None:
    if os.getpid() != 1:
        sys.exit("The supervisor signals every process that it can see, so it must be PID 1.")
    # Steps run as the same user. This keeps them out of /proc/1, and so away from the channel.
    if ctypes.CDLL(None).prctl(_PR_SET_DUMPABLE, 0, 0, 0, 0):
        sys.exit("The supervisor cannot protect its descriptors: prctl failed.")
    signal.signal(signal.SIGINT, signal.SIG_IGN)

    # Measured first, so that our own filter cannot pass for the engine's.
    found = confinement.measure()
    seccomp.install()
    # Podman hands on the proxy settings of its own environment, passwords included.
    for name in [name for name in os.environ if name.lower().endswith("_proxy")]:
        del os.environ[name]

    # Made now, since Python looks for pip's folder only as it starts.
    os.makedirs(site.getusersitepackages())
    processes = Processes()
    processes.start_worker()  # it boots while gRPC is being imported

    sys.path.insert(0, os.path.abspath("supervisor-packages"))
    from codeact_guest.supervisor.server import serve

    serve(processes, found)


main()
