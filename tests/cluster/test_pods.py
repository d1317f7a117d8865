"""What only a cluster can show. `make test-cluster` runs this."""

import contextlib
import errno
import json
import secrets
import signal
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from codeact import CodeAct, ExecutorError, Kubernetes, Policy, PolicyError, Sandbox
from codeact.cli import main
from tests.support.cluster import (
    ADMIN,
    AlteredPod,
    find_pod,
    is_running,
    kubectl,
    run_first,
    without,
)
from tests.support.executors import guest_of, identify
from tests.support.model_server import python
from tests.support.waiting import eventually

pytestmark = pytest.mark.container

SERVER = """
import select, socket
tcp, udp = socket.create_server(("", 8000)), socket.socket(type=socket.SOCK_DGRAM)
udp.bind(("", 8000))
print("up", flush=True)
while ready := select.select([tcp, udp], [], [], 300)[0]:
    for one in ready: print((one if one is udp else one.accept()[0]).recv(99), flush=True)
"""
REACH = """
import socket
def send(kind, untie=False):
    with socket.socket(type=kind) as made:
        if untie: made.setsockopt(socket.SOL_SOCKET, socket.SO_BINDTODEVICE, b"eth0")
        made.settimeout(2); made.connect((address, 8000)); made.send(word.encode())
def works(*arguments):
    try: send(*arguments)
    except OSError: return False
    return True
print([works(socket.SOCK_STREAM), works(socket.SOCK_DGRAM), works(socket.SOCK_STREAM, True)])
"""


@pytest.fixture
def create():
    """Makes an object as the administrator, and deletes it afterwards."""
    with contextlib.ExitStack() as stack:

        def make(text):
            kubectl("apply", "-f", "-", given=text)
            stack.callback(kubectl, "delete", "--wait=false", "-f", "-", given=text, check=False)

        yield make


@pytest.fixture
def namespace(create, capsys):
    name = f"test-{secrets.token_hex(4)}"
    main(["manifests", "--namespace", name, "--service-account", "codeact:codeact"])
    kubectl("apply", "-f", "-", given=(text := capsys.readouterr().out))
    assert name in text and eventually(lambda: "default" in kubectl("-n", name, "get", "sa"))
    yield name
    kubectl("delete", "namespace", name, "--wait=false")


def plain_pod(create, code):
    """Under our NetworkPolicy, which this cluster's CNI accepts and ignores."""
    name = f"plain-{secrets.token_hex(4)}"
    container = {"name": "main", "image": Kubernetes().image, "command": ["python3", "-uc", code]}
    metadata = {"name": name, "namespace": "relaxed", "labels": {"codeact.sandbox": "1"}}
    spec = {"containers": [container], "terminationGracePeriodSeconds": 0}
    create({"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": spec})
    assert eventually(lambda: logs(name, "relaxed"), 60)
    return name


def logs(name, namespace="codeact"):
    return kubectl("-n", namespace, "logs", name, check=False)


def test_a_plain_pod_reaches_a_server_and_a_guest_does_not(create, sandbox):
    server = plain_pod(create, SERVER)
    assert eventually(lambda: find_pod(server)["status"].get("podIP"))
    address = find_pod(server)["status"]["podIP"]
    plain = plain_pod(
        create, f"address, word = {address!r}, 'plain'{REACH}__import__('time').sleep(99)"
    )
    assert logs(plain, "relaxed") == "[True, True, True]\n"

    def tried(box, word):
        return box.run(REACH, {"address": address, "word": word}).stdout

    assert tried(sandbox(), "guest") == "[False, False, False]\n"
    assert tried(sandbox(AlteredPod(change=without("close_network"))), "relaxed").count("True") == 3
    assert eventually(lambda: "relaxed" in logs(server, "relaxed"))
    assert "plain" in (heard := logs(server, "relaxed")) and "guest" not in heard


def test_a_step_cannot_answer_its_own_socket_calls(sandbox):
    code = """
import ctypes, platform, struct
libc = ctypes.CDLL(None, use_errno=True)
allow = ctypes.create_string_buffer(struct.pack("HBBI", 6, 0, 0, 0x7FFF0000))
number = {"x86_64": 317, "aarch64": 277}[platform.machine()]
libc.syscall(number, 1, 8, struct.pack("HP", 1, ctypes.addressof(allow))) >= 0 or ctypes.get_errno()
"""
    assert sandbox().run(code).text == str(errno.EPERM)
    assert sandbox(AlteredPod(change=without("close_network"))).run(code).value is True


def test_a_guest_with_a_way_out_is_refused(executor):
    with pytest.raises(PolicyError, match=r"has a network .*AF_INET SOCK_STREAM"):
        Sandbox(AlteredPod(change=without("close_network"), checked=True)).start()
    mesh = run_first("import socket; proxy = socket.create_server(('127.0.0.1', 15001))")
    with pytest.raises(PolicyError, match="a neighbour's socket"):
        Sandbox(AlteredPod(change=mesh, checked=True)).start()


def test_on_an_old_kernel_there_are_no_sockets_and_no_allowlist(sandbox):
    old = run_first(
        "from codeact_guest.linux import seccomp\nseccomp._HANDS_OVER_DESCRIPTORS = (99,)"
    )
    code = "import socket; bool(socket.socket())"
    assert sandbox().run(code).value is True
    assert sandbox(AlteredPod(change=old, checked=True)).run(code).error.type == "OSError"
    with pytest.raises(PolicyError, match="allow_hosts needs"):
        sandbox(AlteredPod(change=old, checked=True), allow_hosts=["api.test"])


def test_nothing_reaches_the_nodes_logs_or_the_pods_spec(sandbox, create):
    canary = secrets.token_hex(8)
    box = sandbox(env={"SECRET": canary})
    assert box.run(f"import sys; print('{canary}', file=sys.stderr); '{canary}'").value == canary

    def on_the_node():
        return any(canary in log.read_text() for log in Path("/var/log/pods").rglob("*.log"))

    assert not on_the_node() and canary not in json.dumps(find_pod(identify(box)))
    plain_pod(create, f"print('{canary}', flush=True); __import__('time').sleep(99)")
    assert on_the_node()


def test_it_has_no_token_and_knows_nothing_of_the_cluster(sandbox, create):
    look = (
        "import os; print(os.path.exists('/var/run/secrets/kubernetes.io'), "
        "'KUBERNETES_SERVICE_HOST' in os.environ, flush=True)"
    )
    assert sandbox().run(look).stdout == "False False\n"
    assert (
        logs(plain_pod(create, f"{look}; __import__('time').sleep(99)"), "relaxed") == "True True\n"
    )


def test_the_namespace_enforces_the_restricted_standard(executor):
    def as_root(pod, guest):
        pod["securityContext"].update(runAsNonRoot=False)

    with pytest.raises(ExecutorError, match="violates PodSecurity"):
        Sandbox(AlteredPod(change=as_root, namespace="codeact")).start()


def test_the_watchdog_acts_before_the_kernel_does(sandbox):
    box = sandbox(memory="256m")
    kills = "from codeact_guest.linux import confinement; confinement.oom_kills()"
    box.run("import time; kept = 1")
    result = box.run("a = []\nwhile 1: a.append(b'x' * 2**20); time.sleep(0.002)")
    assert (result.status, result.state) == ("out_of_memory", "rolled_back")
    assert box.run("kept").value == 1 and box.run(kills).value == 0


def test_a_whole_container_that_is_killed_for_memory_says_so(sandbox):
    greedy = run_first(
        "from codeact_guest.supervisor import router\n"
        "router.Router._end_step = lambda *_: b'x' * 2**30"
    )
    result = sandbox(AlteredPod(change=greedy), memory="128m").run("1")
    assert (result.status, result.state) == ("out_of_memory", "lost")


def test_an_eviction(sandbox):
    def evict():
        body = {"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": name}}
        path = f"/api/v1/namespaces/codeact/pods/{name}/eviction"
        kubectl("create", "--raw", path, "-f", "-", given=body)

    name = identify(box := sandbox(tools=[evict]))
    result = box.run("evict()\nwhile 1: pass")
    assert (result.status, result.state) == ("crashed", "lost")
    assert "evicted" in result.error.message and box.run("7").value == 7


def test_a_pod_whose_client_falls_silent_ends_and_is_swept(executor):
    program = (
        "import time; from codeact import Sandbox; from tests.support.executors import identify\n"
        "print(identify(box := Sandbox('kubernetes').start()), flush=True); time.sleep(170)"
    )
    with (
        Sandbox(executor) as quiet,
        subprocess.Popen([sys.executable, "-c", program], stdout=-1) as host,
    ):
        try:
            name = host.stdout.readline().decode().strip()
            host.send_signal(signal.SIGSTOP)
            assert is_running(name) and eventually(lambda: not is_running(name), 100)
        finally:
            host.kill()
        executor._cluster().sweep()
        assert find_pod(name) is None
        assert quiet.run("1").state == "kept"  # idle for as long, and its client answered


@pytest.mark.parametrize(
    ("arguments", "told"),
    [
        ({"image": "127.0.0.1:1/absent:1"}, r"cannot pull 127.0.0.1:1/absent:1.*build --tag"),
        ({"node_selector": {"a": "b"}, "start_timeout": 3}, "cannot be scheduled.*node_selector"),
        ({"namespace": "default"}, "cannot create resource.*codeact manifests"),
        ({"namespace": "absent", "kubeconfig": ADMIN}, "not found.*codeact manifests"),
        ({"runtime_class": "absent"}, "RuntimeClass.*kubectl get runtimeclass"),
        ({"context": "absent"}, "Cannot load Kubernetes credentials"),
    ],
)
def test_a_start_that_fails_names_its_remedy_and_leaves_no_pod(executor, arguments, told):
    mark = secrets.token_hex(4)
    with pytest.raises(ExecutorError, match=told):
        Sandbox(Kubernetes(labels={"mark": mark}, **arguments)).start()
    assert not kubectl("get", "pods", "-A", "-l", f"mark={mark}")


def test_a_role_without_exec(namespace):
    change = '[{"op": "remove", "path": "/rules/1"}]'
    kubectl("-n", namespace, "patch", "role", "codeact", "--type=json", "-p", change)
    with pytest.raises(ExecutorError, match=r"pods/exec.*codeact manifests"):
        Sandbox(Kubernetes(namespace=namespace)).start()


def test_a_quota(namespace, sandbox):
    kubectl("-n", namespace, "create", "quota", "one", "--hard=pods=1")
    assert eventually(lambda: "0/1" in kubectl("-n", namespace, "get", "quota"))
    first = sandbox(Kubernetes(namespace=namespace))
    with pytest.raises(ExecutorError, match=r"exceeded quota.*raise the quota"):
        sandbox(Kubernetes(namespace=namespace))
    first.close()
    assert sandbox(Kubernetes(namespace=namespace)).run("1").value == 1


def test_an_agent_by_name():
    lm = lambda _: python("final_answer(6 * 7)")  # noqa: E731
    assert CodeAct("-> answer", lm=lm, executor="kubernetes")().answer == 42


def test_thirty_at_once(executor):
    """They must fit on a node with two cores, beside the other tests' pods."""
    all_up, policy = threading.Barrier(30, timeout=170), Policy(cpus=0.4)

    def use(number):
        with Sandbox(executor, policy=policy) as box:
            all_up.wait()
            return box.run("n", {"n": number}).value, guest_of(box).name

    with ThreadPoolExecutor(30) as threads:
        values, names = zip(*threads.map(use, range(30)), strict=True)
    assert list(values) == list(range(30)) and not set(names) & set(
        kubectl("get", "po", "-A").split()
    )
