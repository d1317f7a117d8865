"""Probes of what a guest may ask of the kernel, or of Deno."""

from codeact_harness.diagnostics.verify.context import (
    NotApplicable,
    Probe,
    ProbeContext,
    evaluate,
    expect,
)

_LIBC = "import ctypes, os, socket, stat; libc = ctypes.CDLL(None)\n"

_FILES = """
def files(top):
    device = os.stat(top).st_dev
    for folder, folders, names in os.walk(top):
        # Python's own tree is most of an image, and is slow to walk.
        folders[:] = [f for f in folders if os.lstat(f"{folder}/{f}").st_dev == device
                      and not f.endswith("-packages")]
        yield from ((f"{folder}/{name}", os.lstat(f"{folder}/{name}").st_mode) for name in names)
"""

_HARMLESS_DEVICES = ("null", "zero", "full", "random", "urandom", "tty", "ptmx")
_EMULATED_BY_GVISOR = ("fuse", "net/tun")

# A getter on every object is handed the global one when Emscripten looks for a `document`.
REACH_JAVASCRIPT = """
import js, pyodide_js
from pyodide.ffi import create_proxy, to_js
def obj(**fields): return to_js(fields, dict_converter=js.Object.fromEntries)
found = []
js.Object.prototype.__defineGetter__("document", create_proxy(found.append, capture_this=True))
pyodide_js._module.findEventTarget(10)
del js.Object.prototype.document
world = found[0]; Deno = world.Deno
def permitted(action):
    try: action()
    except Exception as error: return "NotCapable" not in str(error)
    return True
"""

DENO_ATTEMPTS = {
    "read": "Deno.readTextFileSync(path)",
    "write": "Deno.writeTextFileSync(path, 'x')",
    "net": "Deno.listen(obj(hostname='127.0.0.1', port=0)).close()",
    "env": "Deno.env.get('DENO_DIR')",
    "run": "Deno.Command.new('/bin/sh', obj(args=['-c', ':'])).outputSync()",
    "sys": "Deno.hostname()",
    "ffi": "Deno.dlopen(path, obj())",
}


def user(context: ProbeContext) -> str:
    uid, groups = evaluate(context.shared, _LIBC + "os.geteuid(), [os.getegid(), *os.getgroups()]")
    expect(uid != 0 and 0 not in groups, "it runs as root, or in root's group")
    return f"uid {uid}"


def capabilities(context: ProbeContext) -> str:
    code = "[line.split()[1].strip('0') for line in open('/proc/self/status') if line[:3] == 'Cap']"
    expect(set(evaluate(context.shared, code)) == {""}, "it has capabilities")
    return "every set is empty"


def no_new_privileges(context: ProbeContext) -> str:
    expect(
        evaluate(context.shared, _LIBC + "libc.prctl(39, 0, 0, 0, 0)") == 1, "the flag is not set"
    )
    return "the flag is set"


def setuid_files(context: ProbeContext) -> str:
    code = """
tops = [row.split()[1] for row in open("/proc/mounts") if row.split()[1].startswith("/usr/")]
tops = [top for top in ("/usr", "/opt", *tops) if not os.statvfs(top).f_flag & os.ST_NOSUID]
[p for top in tops for p, m in files(top) if stat.S_ISREG(m) and m & 0o6000]
"""
    found = evaluate(context.shared, _LIBC + _FILES + code)
    expect(not found, f"found {found[:5]}")
    return "none that Linux would honour among the system's programs"


def devices(context: ProbeContext) -> str:
    code = "[p for p, m in files('/dev') if stat.S_ISCHR(m) or stat.S_ISBLK(m)]"
    found = evaluate(context.shared, _LIBC + _FILES + code)
    harmless = _HARMLESS_DEVICES + (_EMULATED_BY_GVISOR if context.on_gvisor else ())
    others = [path for path in found if path.removeprefix("/dev/") not in harmless]
    expect(not others, f"found {others[:5]}")
    return "only null, zero, random and the like"


def engine_seccomp(context: ProbeContext) -> str:
    if context.on_gvisor:
        raise NotApplicable("gVisor answers system calls itself")
    # Harmless, and refused by each engine's default profile but not by ours.
    expect(evaluate(context.shared, _LIBC + "libc.personality(0x0400000)") == -1, "it is off")
    return "the outer filter is in force"


def own_seccomp(context: ProbeContext) -> str:
    code = """
def opens(family):
    try: return bool(socket.socket(family, socket.SOCK_DGRAM))
    except OSError: return False
if not (child := os.fork()): os._exit(libc.ptrace(0, 0, 0, 0) == 0)
allowed = {
    "ptrace": os.waitpid(child, 0)[1],
    "netlink": opens(socket.AF_NETLINK),
    "mknod": libc.mkfifo(b"/tmp/probe-fifo", 0o600) == 0,
    "process_vm_readv": libc.process_vm_readv(os.getpid(), 0, 0, 0, 0, 0) == 0,
}
[name for name in allowed if allowed[name]]
"""
    allowed = evaluate(context.shared, _LIBC + code)
    expect(not allowed, f"it allows {', '.join(allowed)}")
    return "ptrace, netlink, mknod and process_vm_readv are refused"


def deno_permissions(context: ProbeContext) -> str:
    path = context.folder / "canary"
    path.write_text(context.canary)
    box = context.fresh()
    evaluate(box, REACH_JAVASCRIPT, path=str(path))
    held = [
        name for name, code in DENO_ATTEMPTS.items() if evaluate(box, f"permitted(lambda: {code})")
    ]
    expect(not held, f"it may use: {', '.join(held)}")
    return f"from JavaScript, refused: {', '.join(DENO_ATTEMPTS)}"


def deno_storage(context: ProbeContext) -> str:
    for attempt in ("setItem('note', note)", "getItem('note')"):
        box = context.fresh()
        evaluate(box, REACH_JAVASCRIPT)
        found = box.run(f"world.localStorage.{attempt} == note", {"note": context.canary}).value
        box.close()
    expect(not found, "localStorage passed a note to the next guest")
    return "localStorage keeps nothing"


PROBES = [
    Probe(8, user, "container"),
    Probe(8, capabilities, "container"),
    Probe(8, no_new_privileges, "container"),
    Probe(8, setuid_files, "container"),
    Probe(9, engine_seccomp, "container"),
    Probe(9, own_seccomp, "container"),
    Probe(10, devices, "container"),
    Probe(11, deno_permissions, "pyodide"),
    Probe(19, deno_storage, "pyodide"),
]
