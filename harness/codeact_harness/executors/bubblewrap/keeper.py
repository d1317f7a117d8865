"""Holds the cgroups of one warm parent, and clears them away when the host ends, however it ends.

It runs as a script with the standard library alone. It prints its cgroups as one line of JSON, and
an empty line once it has made them. Then it reads bubblewrap's command as JSON, and runs that until
its own stdin closes. Its argument is the descriptor that becomes the command's stdin.
"""

import contextlib
import errno
import json
import os
import re
import signal
import sys
import time
from collections.abc import Iterable

TOP = "/sys/fs/cgroup"
CONTROLLERS = ("memory", "cpu", "pids")
# Under cgroup v1, processor time may be counted in a hierarchy of its own.
V1_CONTROLLERS = ("cpuacct", *CONTROLLERS)
PARENT = "parent"

# Under cgroup v2, one that has limited children can hold no process itself.
_LEAF = "codeact-host"
_GROUP = re.compile(r"codeact-(\d+)-[0-9a-f]+")
_ENDINGS = (signal.SIGTERM, signal.SIGCHLD)
_SETTLED = 60
_SYSTEMD_TIMEOUT = 10
_DYING_TIME = 30


def own_cgroups(listing: str) -> dict[str, str]:
    """From /proc/PID/cgroup: the folder in each hierarchy, by its controllers. v2's has none."""
    paths = dict(line.split(":", 2)[1:] for line in listing.splitlines())
    folders = {
        controllers: f"{TOP}/{name}{path}".rstrip("/")
        for controllers, path in paths.items()
        for name in V1_CONTROLLERS
        if name in controllers.split(",")
    }
    return folders or {"": f"{TOP}{paths.get('', '')}".rstrip("/")}


def read(path: str) -> str:
    with open(path, "rb", buffering=0) as file:
        return os.fsdecode(file.readall())


def write(path: str, value: object) -> None:
    descriptor = os.open(path, os.O_WRONLY)
    try:
        os.write(descriptor, str(value).encode())
    except OSError as error:
        raise OSError(error.errno, error.strerror, path) from None
    finally:
        os.close(descriptor)


def remove(folders: Iterable[str]) -> None:
    """End all that is in these cgroups and their children, and remove them."""
    give_up = time.monotonic() + _DYING_TIME
    for folder in folders:
        while time.monotonic() < give_up and not _try_to_remove(folder):
            time.sleep(0.001)


def _try_to_remove(folder: str) -> bool:
    try:
        os.rmdir(folder)
    except OSError as error:
        if error.errno != errno.EBUSY:
            return True
        with contextlib.suppress(OSError):
            for pid in filter(None, map(int, read(f"{folder}/cgroup.procs").split())):
                os.kill(pid, signal.SIGKILL)
            for child in filter(os.DirEntry.is_dir, list(os.scandir(folder))):
                _try_to_remove(child.path)
        return False
    return True


def _sweep(place: str) -> None:
    """Remove what a keeper left that was killed with its host. One in use holds its parent."""
    for name in os.listdir(place):
        if (found := _GROUP.fullmatch(name)) and time.time() - int(found[1]) > _SETTLED:
            with contextlib.suppress(OSError):
                with contextlib.suppress(FileNotFoundError):
                    os.rmdir(f"{place}/{name}/{PARENT}")
                remove([f"{place}/{name}"])


def _is_delegated(folder: str) -> bool:
    if not os.access(folder, os.W_OK):
        return False
    is_marked = bool({"user.delegate", "trusted.delegate"} & {*os.listxattr(folder)})
    return folder == TOP or is_marked or systemd_says_delegated(folder)


def systemd_says_delegated(folder: str) -> bool:
    """A user's own systemd leaves no mark on the cgroup. Before 251, only root can see one."""
    import subprocess  # Few machines need it, and every parent's start would pay for it.

    place, unit = os.path.split(folder)
    manager = "--user" if re.search(r"/user@\d+\.service(/|$)", place) else "--system"
    # systemd puts an underscore before a name that Linux could mistake for one of its own.
    command = ["systemctl", manager, "show", "--property=Delegate,ControlGroup", "--"]
    try:
        shown = subprocess.run(
            [*command, unit.removeprefix("_")],
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            timeout=_SYSTEMD_TIMEOUT,
        )
    except (OSError, subprocess.TimeoutExpired):
        return False
    wanted = {"Delegate=yes", f"ControlGroup={folder.removeprefix(TOP)}"}
    return wanted <= set(shown.stdout.splitlines())


def _enter_scope(own: str) -> None:
    """Start again in a scope that systemd delegates, with `own` as a second argument."""
    command = ["systemd-run", "--scope", "--quiet", "--collect", "--property=Delegate=yes"]
    if os.geteuid() != 0:
        command.append("--user")
    try:
        os.execvp(command[0], [*command, sys.executable, *sys.orig_argv[1:], own])
    except FileNotFoundError:
        sys.exit(f"{own} is not delegated, and there is no systemd-run")


def escaped_limits(before: str, after: str) -> list[str]:
    """Those that hold in one cgroup and not in another."""
    found = []
    while not f"{after}/".startswith(f"{before}/"):
        paths = (f"{before}/{name}" for name in ("memory.max", "memory.high", "cpu.max"))
        found += [path for path in paths if os.path.exists(path) and read(path)[:3] != "max"]
        before = os.path.dirname(before)
    return found


def _take_over(own: str) -> str:
    """Under cgroup v2: return a cgroup of ours whose children have the controllers."""
    if len(sys.argv) > 2:
        if limits := escaped_limits(sys.argv[2], own):
            sys.exit(f"ours is not delegated, and guests outside it would escape {limits[0]}")
    elif os.path.basename(own) == _LEAF:
        own = os.path.dirname(own)
    elif not _is_delegated(own):
        _enter_scope(own)
    if missing := {*CONTROLLERS} - {*read(f"{own}/cgroup.controllers").split()}:
        sys.exit(f"{own} lacks these controllers: {', '.join(sorted(missing))}")
    if os.path.exists(f"{own}/cgroup.type"):  # the machine's top one is exempt
        os.makedirs(f"{own}/{_LEAF}", exist_ok=True)
        for _ in range(100):  # they may be forking
            for pid in filter(None, map(int, read(f"{own}/cgroup.procs").split())):
                with contextlib.suppress(ProcessLookupError):
                    write(f"{own}/{_LEAF}/cgroup.procs", pid)
    _hand_down(own)
    return own


def _hand_down(folder: str) -> None:
    write(f"{folder}/cgroup.subtree_control", " ".join(f"+{name}" for name in CONTROLLERS))


def _run(command: list[str], control: int, group: dict[str, str]) -> None:
    if os.fork():
        return
    try:
        for controllers, folder in group.items():
            write(f"{folder}/{PARENT}/{'tasks' if controllers else 'cgroup.procs'}", 0)
        # Guests would inherit what the host ignores or blocks.
        for number in signal.valid_signals() - {signal.SIGKILL, signal.SIGSTOP}:
            signal.signal(number, signal.SIG_DFL)
        os.dup2(control, 0)
        os.dup2(2, 1)
        os.close(control)
        os.execve(command[0], command, {})
    except OSError as error:
        print(error, file=sys.stderr, flush=True)
    finally:
        os._exit(1)


def _leave(*_: object) -> None:
    for number in _ENDINGS:
        signal.signal(number, lambda *_: None)
    sys.exit()


def main(control: int) -> None:
    signal.signal(signal.SIGTERM, _leave)
    signal.pthread_sigmask(signal.SIG_SETMASK, ())
    places = own_cgroups(read("/proc/self/cgroup"))
    if "" in places:
        places[""] = _take_over(places[""])
    name = f"codeact-{int(time.time())}-{os.urandom(6).hex()}"
    group = {controllers: f"{place}/{name}" for controllers, place in places.items()}
    print(json.dumps(group), flush=True)  # first, so that the host can remove them if we are killed
    try:
        for controllers, folder in group.items():
            _sweep(os.path.dirname(folder))
            os.makedirs(f"{folder}/{PARENT}")
            if not controllers:
                _hand_down(folder)
        print(flush=True)
        if command := sys.stdin.readline():
            signal.signal(signal.SIGCHLD, _leave)
            _run(json.loads(command), control, group)
            os.close(control)
            sys.stdin.read()
    finally:
        signal.pthread_sigmask(signal.SIG_BLOCK, _ENDINGS)
        remove(group.values())
        with contextlib.suppress(ChildProcessError):
            os.wait()


if __name__ == "__main__":
    os.umask(0o022)
    try:
        main(int(sys.argv[1]))
    except OSError as error:
        sys.exit(str(error))
