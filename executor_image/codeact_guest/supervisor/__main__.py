import contextlib
import os
import sys

from codeact_guest.linux import confinement
from codeact_guest.supervisor import in_pod, startup
from codeact_guest.supervisor.steps.processes import Processes
from codeact_proto import HEARTBEAT, HOME, OPEN_FILES_VARIABLE


def _copy_font_list() -> None:
    """The image has it ready, and matplotlib wants it in a folder that it can write."""
    with contextlib.suppress(OSError):
        for name in os.listdir("matplotlib"):
            folder = f"{HOME}/.cache/matplotlib"
            os.makedirs(folder, exist_ok=True)
            with open(f"matplotlib/{name}", "rb") as source, open(f"{folder}/{name}", "wb") as copy:
                copy.write(source.read())


def main() -> None:
    if os.getpid() != 1:
        sys.exit("The supervisor signals every process that it can see, so it must be PID 1.")
    startup.protect_self()

    is_pod = sys.argv[1:2] == ["pod"]
    if is_pod:
        in_pod.set_limits(*map(int, sys.argv[2:]))
    elif open_files := os.environ.pop(OPEN_FILES_VARIABLE, None):
        confinement.lower_limits(int(open_files))

    found = startup.confine(has_own_user=is_pod)
    bridge = in_pod.BridgeListener() if is_pod else None
    # Podman hands on the proxy settings of its own environment, passwords included.
    for name in [name for name in os.environ if name.lower().endswith("_proxy")]:
        del os.environ[name]

    startup.add_user_programs()
    processes = Processes(found.memory)
    processes.start_worker()  # it boots while gRPC is being imported

    _copy_font_list()
    sys.path.insert(0, os.path.abspath("supervisor-packages"))
    from codeact_guest.supervisor.transport.grpc_server import serve

    if bridge:
        processes.spared.add(bridge.accept())
        found = found._replace(
            interfaces=bridge.open_routes(), no_loopback=not bridge.has_loopback()
        )
    serve(processes, found, HEARTBEAT if is_pod else ())


main()
