"""What guests have that the host does not: their source, a virtual environment and an /etc.

It is a folder in the cache, and takes about a second to make.
"""

import importlib.metadata
import itertools
import os
import py_compile
import stat
import sys
from collections.abc import Iterator
from pathlib import Path

import certifi

from codeact_harness.executors.base import Progress
from codeact_harness.executors.bubblewrap.interpreter import NAME
from codeact_harness.executors.bubblewrap.packages import Packages, installed
from codeact_harness.executors.build.cache import cached
from codeact_harness.executors.build.source import digest, source_digest, with_cloudpickle
from codeact_proto import HOME
from codeact_proto.parent import ROOT, USER

PARTS = ("codeact_guest", "codeact_proto", "env")
SCRIPTS = f"{ROOT}/env/bin"
PYTHON = f"{SCRIPTS}/python3"

# They only say where the system's libraries and programs are.
TAKEN_FROM_ETC = _LIBRARIES, _ALTERNATIVES = "/etc/ld.so.cache", "/etc/alternatives"

# Java's folders link to these. The rest of its settings may hold a proxy's or a console's password.
_JAVA_FOLDERS = ("java-*", "java/*/*/conf", "java/*/*/lib")
_JAVA_SETTINGS = (
    "jvm*.cfg",
    "logging.properties",
    "security/java.security",
    "security/blocked.certs",
    "security/public_suffix_list.dat",
    "security/**/*.policy",
)

_AUTHORITIES = "/etc/ssl/certs/ca-certificates.crt"
_MADE_UP = {
    "etc/passwd": f"nobody:x:{USER}:{USER}:nobody:{HOME}:/bin/sh\n",
    "etc/group": f"nogroup:x:{USER}:\n",
    "etc/hosts": "127.0.0.1 localhost\n::1 localhost\n",
    "etc/nsswitch.conf": "passwd: files\ngroup: files\nhosts: files\n",
    "etc/services": (
        "ftp 21/tcp\nssh 22/tcp\nsmtp 25/tcp\ndomain 53/tcp\ndomain 53/udp\nhttp 80/tcp www\n"
        "ntp 123/udp\nhttps 443/tcp\nmysql 3306/tcp\npostgresql 5432/tcp postgres\n"
        "redis 6379/tcp\nhttp-alt 8080/tcp\n"
    ),
    "etc/protocols": "ip 0 IP\nicmp 1 ICMP\ntcp 6 TCP\nudp 17 UDP\nipv6 41 IPv6\n",
    "etc/gitconfig": (
        "[user]\nname = codeact\nemail = codeact@localhost\n"
        "[safe]\ndirectory = *\n[init]\ndefaultBranch = main\n"
        "[maintenance]\nauto = false\n"
    ),
    "etc/fonts/fonts.conf": (
        "<fontconfig><dir>/usr/share/fonts</dir><dir>/usr/local/share/fonts</dir>"
        '<cachedir prefix="xdg">fontconfig</cachedir></fontconfig>\n'
    ),
}
_ELF = b"\x7fELF"


def folder_for(packages: Packages, executable: str, progress: Progress) -> Path:
    """`executable` is the interpreter's path in the guest."""
    files = {name: text.encode() for name, text in _MADE_UP.items()}
    files[_AUTHORITIES[1:]] = Path(certifi.where()).read_bytes()
    if os.path.exists(_LIBRARIES):
        files[_LIBRARIES[1:]] = Path(_LIBRARIES).read_bytes()
    files |= {str(path)[1:]: path.read_bytes() for path in _java_settings()}
    # Without the interpreter's packages there would be no user folder for pip either.
    settings = f"home = {os.path.dirname(executable)}\ninclude-system-site-packages = true\n"
    files["env/pyvenv.cfg"] = settings.encode()
    # What a step installs comes first, or pip would refuse to upgrade a package.
    lines = ["sys.flags.no_user_site or site.addsitedir(site.getusersitepackages())"]
    lines += [f"site.addsitedir({path!r})" for path in package_places(packages).values()]
    path_file = "".join(f"import site, sys; {line}\n" for line in lines)
    files[f"env/lib/{NAME}/site-packages/packages.pth"] = path_file.encode()
    files |= {f"env/bin/{path.name}": _script(path) for path in _programs(packages)}
    links = {
        **{f"env/bin/{name}": executable for name in ("python", "python3", NAME)},
        **dict.fromkeys(["etc/ssl/cert.pem", "etc/pki/tls/cert.pem"], _AUTHORITIES),
        "env/lib64": "lib",
        **dict(_alternatives()),
    }
    # Reading each package's metadata is slow, and their folders' names hold the versions.
    infos = [sorted(Path(folder).glob("*-info")) for folder in packages.folders]
    inputs = source_digest(), importlib.metadata.version("cloudpickle"), sys.version, infos
    key = digest({**files, "": repr([inputs, sorted(links.items())]).encode()})

    def fill(folder: Path) -> None:
        manifest = "\n".join([source_digest(), *installed(packages), ""]).encode()
        source = {**with_cloudpickle(), "codeact_guest/manifest.txt": manifest}
        _write(folder, {**files, **source}, links)

    return cached(f"bubblewrap/runtime-{key}", fill, progress)


def package_places(packages: Packages) -> dict[str, str]:
    """From the host's folders to the guest's."""
    return {one: f"{ROOT}/{n}/site-packages" for n, one in enumerate(packages.folders, 1)}


def binaries(packages: Packages) -> list[str]:
    """The environment's compiled programs, such as ruff. They are mounted, not copied."""
    return [str(path) for path in _programs(packages) if _head(path).startswith(_ELF)]


def _programs(packages: Packages) -> Iterator[Path]:
    """Not its shell scripts, since people keep keys in those that activate it."""
    for path in sorted(Path(packages.scripts).glob("*")) if packages.scripts else ():
        is_plain = path.is_file() and not path.is_symlink() and os.access(path, os.R_OK | os.X_OK)
        if is_plain and path.name not in ("python", "python3", NAME):
            first, _, rest = _head(path).partition(b"\n")
            # For a long path, pip writes a line that is both shell and Python.
            is_python = first.startswith(b"#!") and (b"python" in first or rest[:8] == b"'''exec'")
            if is_python or first.startswith(_ELF):
                yield path


def _head(path: Path) -> bytes:
    with path.open("rb") as file:
        return file.read(512)


def _script(path: Path) -> bytes:
    if _head(path).startswith(_ELF):
        return b""
    return f"#!{PYTHON}\n".encode() + path.read_bytes().partition(b"\n")[2]


def _java_settings() -> Iterator[Path]:
    for folder, name in itertools.product(_JAVA_FOLDERS, _JAVA_SETTINGS):
        for path in Path("/etc").glob(f"{folder}/{name}"):
            if path.is_file() and path.stat().st_mode & stat.S_IROTH:
                yield path


def _alternatives() -> Iterator[tuple[str, str]]:
    for path in Path(_ALTERNATIVES).glob("*"):
        target = os.readlink(path) if path.is_symlink() else ""
        if target.startswith(("/usr/", "/bin/")):
            yield str(path)[1:], target


def _write(folder: Path, files: dict[str, bytes], links: dict[str, str]) -> None:
    for name in (*files, *links):
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
    for name, content in files.items():
        path = folder / name
        path.write_bytes(content)
        if name.startswith("codeact_") and path.suffix == ".py":
            compiled = path.parent / f"__pycache__/{path.stem}.{sys.implementation.cache_tag}.pyc"
            py_compile.compile(str(path), str(compiled), f"{ROOT}/{name}", optimize=0)
    for path in folder.rglob("*"):  # under root, guests are another user
        path.chmod(0o755 if path.is_dir() or path.parent.name == "bin" else 0o644)
    for name, target in links.items():
        (folder / name).symlink_to(target)
