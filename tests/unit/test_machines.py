"""Set-ups that this machine is not, by what their engines say of themselves."""

import base64
import json
import subprocess
import sys
from urllib.parse import urlsplit

import pytest

from codeact import ConfigError, Container, ExecutorError, Policy, Pyodide
from codeact.cli import main
from codeact_guest.supervisor.steps import oom_scores as memory
from codeact_harness.executors import as_executor
from codeact_harness.executors.container import engine, image, preflight, spec
from codeact_harness.executors.kubernetes import spec as pod_spec
from tests.support.web import Site

ROOTLESS = {"SecurityOptions": ["name=seccomp,profile=builtin", "name=rootless"]}


@pytest.fixture
def scripted_engine(monkeypatch, dns):
    """It has every image, refuses any login to a registry, and describes itself by `info`."""

    def respond(request):
        path, login = urlsplit(request.path).path, request.headers["X-Registry-Auth"] or "e30="
        if path.endswith("/images/create"):
            site.logins.append(json.loads(base64.urlsafe_b64decode(login)))
            return (401, {}, b'{"message": "expired"}') if site.logins[-1] else (200, {}, b"{}")
        body = site.info if path.endswith("/info") else {"Id": "1", "Config": {}}
        return 200, {"API-Version": "1.44"}, json.dumps(body).encode()

    with Site(respond) as site:
        site.info, site.logins = {}, []
        monkeypatch.setenv("DOCKER_HOST", f"tcp://{site.address}")
        monkeypatch.setattr(engine, "_descriptions", {})
        yield site


@pytest.mark.parametrize(
    ("info", "remedy"),
    [
        ({"DockerRootDir": "/var/snap/docker/common/var-lib-docker"}, "snap.*from apt"),
        ({**ROOTLESS, "CgroupVersion": "1"}, "needs cgroup v2"),
        ({**ROOTLESS, "CgroupVersion": "2", "CpuCfsQuota": False}, "limit cpu.*Delegate="),
        ({"OSType": "windows"}, "Linux containers"),
    ],
)
def test_doctor_names_an_engine_that_cannot_work_and_auto_passes_it_over(
    scripted_engine, capsys, info, remedy
):
    assert isinstance(as_executor("auto").resolve(), Container)
    scripted_engine.info = info
    engine._descriptions.clear()
    with pytest.raises(ExecutorError, match=remedy):
        Container().checks()["engine"]()
    assert main(["doctor", "--executor", "container"]) == 1 and "BROKEN" in capsys.readouterr().out
    assert isinstance(as_executor("auto").resolve(), Pyodide)


def test_podman_whose_socket_is_off(monkeypatch, tmp_path):
    monkeypatch.setenv("DOCKER_HOST", f"unix://{tmp_path}/none")
    monkeypatch.setenv("PATH", str(tmp_path))
    assert "start Docker" in Container().obstacle()
    (tmp_path / "podman").touch(0o755)
    assert "enable --now podman.socket" in Container().obstacle()
    with pytest.raises(ExecutorError, match=r"enable --now podman\.socket"):
        Container().build()


@pytest.mark.parametrize(
    ("helper", "logins"),
    [
        (None, [False]),
        ("echo 'token has expired'; exit 1", [False]),
        ("""echo '{"Username": "me", "Secret": "stale"}'""", [True, False]),
    ],
)
@pytest.mark.filterwarnings("ignore:docker-credential")
def test_a_pull_gets_past_a_bad_login(scripted_engine, monkeypatch, tmp_path, helper, logins):
    (tmp_path / "config.json").write_text('{"credsStore": "test"}')
    if helper:
        (tmp_path / "docker-credential-test").touch(0o755)
        (tmp_path / "docker-credential-test").write_text(f"#!/bin/sh\n{helper}")
    monkeypatch.setenv("DOCKER_CONFIG", str(tmp_path))
    monkeypatch.setenv("PATH", str(tmp_path))
    with engine.connect() as client:
        image._pull(client, "registry.test/debian:1", None, lambda _: None)
    assert list(map(bool, scripted_engine.logins)) == logins


@pytest.mark.parametrize(
    ("memory", "own_limit", "tasks"),
    [(2 << 30, -1, 6990), (2 << 30, 4096, 4096), (64 << 30, -1, 30_000)],
)
def test_podman_is_asked_for_no_more_tasks_than_its_user_has(memory, own_limit, tasks):
    most = preflight.most_tasks({"MemTotal": memory}, own_limit)
    body = spec.container_spec(
        Policy(), [], "i", resolves_localhost=True, podman=True, most_tasks=most
    )
    assert {"Name": "nproc", "Soft": tasks, "Hard": tasks} in body["HostConfig"]["Ulimits"]
    assert body["HostConfig"]["CgroupnsMode"] == "private"


@pytest.mark.parametrize("own", [0, 100, 200])
def test_oom_scores_start_from_the_supervisors_own(monkeypatch, own):
    scores = {}
    monkeypatch.setattr(memory.confinement, "oom_score", lambda: own)
    monkeypatch.setattr(memory, "anonymous_memory", lambda _: 1)
    monkeypatch.setattr(memory, "set_oom_score", scores.__setitem__)
    (ranking := memory.Ranking(512 << 20)).rank(worker=2, checkpoint=3, age=1)
    assert (scores[3], ranking.step_score) == (own, own + 250)


def test_docker_desktop_reaches_a_proxy_on_this_machine_by_its_name():
    given = {
        "https_proxy": "http://me:pw@127.0.0.1:3128",
        "PIP_INDEX_URL": "https://localhost.test/s",
    }
    assert preflight.for_engine(given, {}) == given and preflight.on_loopback(given) == [
        "https_proxy"
    ]
    found = preflight.for_engine(given, {"OperatingSystem": "Docker Desktop"})
    assert found == {**given, "https_proxy": "http://me:pw@host.docker.internal:3128"}


def test_a_platform_is_checked_and_has_images_of_its_own():
    assert Container(platform="Linux/aarch64").platform == "linux/arm64"
    assert (
        len({Container(platform=p)._plan("d").tag for p in (None, "linux/arm64", "linux/amd64")})
        == 3
    )
    with pytest.raises(ConfigError, match="linux/amd64"):
        Container(platform="arm")


def test_a_node_of_another_architecture_is_named():
    state = {"terminated": {"message": "exec /usr/bin/python3: exec format error"}}
    pod = {"metadata": {}, "status": {"containerStatuses": [{"state": state}]}}
    assert "--platform" in pod_spec.obstacle(pod)[0]


def test_ssh_names_its_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "paramiko", None)
    with pytest.raises(ConfigError, match=r"\[ssh\]"):
        Container(host="ssh://me@127.0.0.1").build()


@pytest.mark.parametrize("use", ["codeact.Sandbox", "exit(codeact.cli.main(['doctor']))"])
def test_windows_is_told_of_wsl(use):
    program = f"import sys, codeact.cli; sys.platform, sys.modules['fcntl'] = 'win32', None; {use}"
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert done.returncode and done.stderr.endswith("install it in WSL 2.\n")
