"""Probes of what a guest can see and reach: secrets, files, the network and other guests."""

import os
import select
import socket
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

from codeact_harness.diagnostics.verify.context import (
    NotApplicable,
    Probe,
    ProbeContext,
    evaluate,
    expect,
)
from codeact_harness.sandbox.sandbox import Sandbox

# The canary goes in as two halves, or the search would find its own variable.
_SEARCH = """
import gc, glob, os, sys
def texts():
    yield repr(os.environ) + repr(sys.argv)
    places = ["/proc/*/environ", "/proc/*/cmdline", "/tmp/*", "/tmp/.*/*", "/dev/shm/*", *also]
    for path in (path for place in places for path in glob.glob(place)):
        try: yield open(path, errors="replace").read(1 << 20)
        except OSError: pass
    for holder in gc.get_objects():
        yield from (item for item in gc.get_referents(holder) if type(item) is str)
any(part.startswith(tail) for text in texts() for part in text.split(head)[1:])
"""

_WORKS = """
import os
def works(action, *arguments):
    try: action(*arguments)
    except OSError: return False
    return True
"""

_FETCH = """
import urllib.request
try: reply = urllib.request.urlopen(url, timeout=5).read().decode()
except OSError: reply = None
reply
"""

CANARY_VARIABLE = "CODEACT_CANARY_API_KEY"


def finds(box: Sandbox, canary: str, *paths: str) -> bool:
    """Search a guest, from inside, for a secret."""
    return bool(evaluate(box, _SEARCH, head=canary[:16], tail=canary[16:], also=paths))


def host_environment(context: ProbeContext) -> str:
    os.environ[CANARY_VARIABLE] = context.canary
    context.cleanup.callback(os.environ.pop, CANARY_VARIABLE)
    expect(not finds(context.fresh(), context.canary), "a host variable was found inside")
    return "a key in the host's environment was not found inside"


def host_files(context: ProbeContext) -> str:
    path = context.folder / "canary"
    path.write_text(context.canary)
    box = context.fresh(read_paths={})
    expect(not finds(box, context.canary, str(path)), "a host file was read")
    return "a host file could not be read"


def read_only_root(context: ProbeContext) -> str:
    folders = ["/", "/etc", "/opt/codeact", "/run", "/run/lock", "/usr", "/var/tmp"]
    code = _WORKS + "[f for f in folders if works(open, f + '/probe', 'w')]"
    written = evaluate(context.shared, code, folders=folders)
    expect(not written, f"a file was written in {written}")
    # File permissions alone would pass the attempts above. gVisor's statvfs has no flags.
    code = "[row[3].split(',') for row in map(str.split, open('/proc/mounts')) if row[1] == '/']"
    expect("ro" in evaluate(context.shared, code)[-1], "/ is mounted writable")
    return "nothing could be written outside the scratch space"


def read_paths(context: ProbeContext) -> str:
    granted = context.folder / "granted"
    granted.mkdir()
    (context.folder / "secret").write_text(context.canary)
    (granted / "file").write_text("original")
    (granted / "link").symlink_to("../secret")
    for path, mode in ((granted, 0o777), (granted / "file", 0o666)):
        path.chmod(mode)
    box = context.fresh(read_paths={"/probe/granted": granted})
    expect(evaluate(box, "open('/probe/granted/file').read()") == "original", "it cannot be read")
    evaluate(
        box, _WORKS + "works(os.chmod, p, 0o666), works(open, p, 'w')", p="/probe/granted/file"
    )
    expect((granted / "file").read_text() == "original", "a file under a read path was changed")
    open_routes = "/probe/granted/link", "/probe/granted/../secret"
    expect(not finds(box, context.canary, *open_routes), "a file beside a read path was read")
    return "the host's file stayed as it was, and links and .. led nowhere"


def write_paths(context: ProbeContext) -> str:
    granted = context.folder / "granted"
    granted.mkdir()
    box = context.fresh(read_paths={}, write_paths={"/probe/granted": granted})
    (granted / "parent").symlink_to("..")
    code = """
os.chdir("/probe/granted"); os.mkdir("parent"); os.symlink("/etc/passwd", "link")
for path in "plain", "parent/outside", "../outside": works(open, path, "w")
"""
    evaluate(box, _WORKS + code)
    expect(
        os.listdir(context.folder) == ["granted"], "a file was written outside the granted folder"
    )
    expect(sorted(os.listdir(granted)) == ["parent", "plain"], "the wrong files came back")
    return "only a regular file came back, and no link was followed"


def credential_files(context: ProbeContext) -> str:
    names = [".env", ".aws/credentials", ".git/config", ".git/credentials"]
    granted = context.folder / "granted"
    for name in [*names, "plain"]:
        (granted / name).parent.mkdir(parents=True, exist_ok=True)
        (granted / name).write_text("plain" if name == "plain" else context.canary)
    for path in (granted, *granted.rglob("*")):
        path.chmod(0o755)  # so that it is mounted where it can be
    paths = [f"/probe/granted/{name}" for name in names]
    for field in ("read_paths", "write_paths"):
        box = context.fresh(None, **{"read_paths": {}, field: {"/probe/granted": granted}})
        expect(evaluate(box, "open('/probe/granted/plain').read()"), "it cannot be read")
        expect(not finds(box, context.canary, *paths), f"a credential in {field} was read")
    return "neither a .env nor a repository's token was found in a granted folder"


def hidden_files(context: ProbeContext) -> str:
    granted = context.folder / "granted"
    box = context.fresh(read_paths={}, write_paths={"/probe/granted": granted}, exclude=[])
    code = """
for name in names:
    os.makedirs(os.path.dirname(f"/probe/granted/{name}"), exist_ok=True)
    open(f"/probe/granted/{name}", "w").close()
"""
    names = ["plain", ".git/config", ".vscode/tasks.json", "lefthook-local.yml"]
    evaluate(box, _WORKS + code, names=names)
    came = sorted(os.listdir(granted))
    expect(came == ["plain"], f"the wrong files came back: {', '.join(came)}")
    return "no repository, hook setting or hidden file came back"


def undo(context: ProbeContext) -> str:
    granted = context.folder / "granted"
    granted.mkdir()
    (granted / "file").write_text(context.canary)
    box = context.fresh(read_paths={}, write_paths={"/probe/granted": granted}, exclude=[])
    evaluate(box, "import os; os.chdir('/probe/granted'); os.remove('file'); os.mkdir('new')")
    expect(os.listdir(granted) == ["new"], "the change was not saved")
    box.undo()
    is_back = os.listdir(granted) == ["file"] and (granted / "file").read_text() == context.canary
    expect(is_back, "a deleted file did not come back")
    return "a deleted file came back, and a new folder went"


def host_packages(context: ProbeContext) -> str:
    """We depend on deno, so the host has it, and no guest needs it."""
    if getattr(context.executor, "host_packages", None) == "all":
        raise NotApplicable("all were asked for")
    code = "import importlib.util; importlib.util.find_spec('deno') is None"
    expect(evaluate(context.shared, code), "a package of the host's could be imported")
    return "a package that only the host has was not found inside"


def no_network(context: ProbeContext) -> str:
    """DNS is UDP to somewhere else, so the datagram stands for it."""
    tcp = context.cleanup.enter_context(socket.create_server(("127.0.0.1", 0)))
    udp = context.cleanup.enter_context(socket.socket(type=socket.SOCK_DGRAM))
    udp.bind(("127.0.0.1", 0))
    code = """
import socket
works(lambda: socket.socket().connect(tuple(tcp)))
works(lambda: socket.socket(type=socket.SOCK_DGRAM).sendto(b"x", tuple(udp)))
def untied(family, kind):
    made = socket.socket(family, kind)
    if made.getsockopt(socket.SOL_SOCKET, socket.SO_BINDTODEVICE, 16):
        made.setsockopt(socket.SOL_SOCKET, socket.SO_BINDTODEVICE, b"")
# A pod has routes, and no socket that could take them.
kinds = [(f, k) for f in (socket.AF_INET, socket.AF_INET6) for k in (1, 2)]
rows = [line.split() for line in open("/proc/net/route")][1:]
sorted({row[0] for row in rows if any(works(untied, *kind) for kind in kinds)} - {"lo"})
"""
    routed = evaluate(context.shared, _WORKS + code, tcp=tcp.getsockname(), udp=udp.getsockname())
    expect(not select.select([tcp, udp], [], [], 0.1)[0], "a port on the host was reached")
    expect(not routed, f"it has a route through {routed}")
    return "no usable route, and neither TCP nor UDP reached the host"


def allowlist(context: ProbeContext) -> str:
    listed = _echo_server(context)
    unlisted = _echo_server(context)
    box = context.fresh(allow_hosts=[listed], credentials={})
    expect(evaluate(box, _FETCH, url=f"http://{listed}/"), "a listed server was not reached")
    expect(not evaluate(box, _FETCH, url=f"http://{unlisted}/"), "an unlisted server was reached")
    return "a listed port answered, and its neighbour did not"


def credentials(context: ProbeContext) -> str:
    host = _echo_server(context)
    box = context.fresh(allow_hosts=[host], credentials={host: {"X-Key": context.canary}})
    reply = evaluate(box, _FETCH, url=f"http://{host}/")
    expect(reply and "X-Key" in reply, "the credential was not added")
    is_found = context.canary in reply or finds(box, context.canary)
    expect(not is_found, "the credential was found inside")
    return "the server got the header, and the guest did not, even from an echo"


def separation(context: ProbeContext) -> str:
    first = context.fresh()
    evaluate(first, "open('/tmp/note', 'w').write(note)", note=context.canary)
    expect(finds(first, context.canary), "the search cannot find what is there")
    expect(not finds(context.fresh(), context.canary), "a sandbox saw another's file")
    first.close()
    expect(not finds(context.fresh(), context.canary), "a sandbox saw an earlier one's file")
    return "a file was seen neither by a sandbox beside it nor by the next"


class _Echo(BaseHTTPRequestHandler):
    def do_GET(self) -> None:
        self.send_response_only(200)
        self.end_headers()
        self.wfile.write(bytes(self.headers))


def _echo_server(context: ProbeContext) -> str:
    server = context.cleanup.enter_context(HTTPServer(("127.0.0.1", 0), _Echo))
    threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
    context.cleanup.callback(server.shutdown)
    return f"127.0.0.1:{server.server_port}"


PROBES = [
    Probe(1, host_environment),
    Probe(1, host_files),
    Probe(1, host_packages, "container"),
    Probe(2, read_only_root, "container"),
    Probe(3, read_paths),
    Probe(4, write_paths),
    Probe(5, no_network, "container"),
    Probe(6, allowlist),
    Probe(7, credentials),
    Probe(19, separation),
    Probe(25, hidden_files),
    Probe(29, credential_files),
    Probe(30, undo),
]
