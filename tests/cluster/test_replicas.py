"""`codeact manifests --server`, with its two replicas behind nginx."""

import contextlib
import json
import secrets
import time
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest
import requests

from codeact import Remote, Sandbox
from codeact.cli import main
from tests.support import server_image
from tests.support.cluster import is_running, kubectl
from tests.support.executors import identify
from tests.support.proxies import nginx
from tests.support.waiting import eventually

pytestmark = [pytest.mark.container, pytest.mark.timeout(900)]

TOKEN = secrets.token_hex(16)
# This cluster has no kube-proxy, so no Service's own address leads anywhere.
API_SERVER = {"KUBERNETES_SERVICE_HOST": "10.213.0.1", "KUBERNETES_SERVICE_PORT": "6443"}


def in_namespace(*arguments, **options):
    return kubectl("-n", "codeact", *arguments, **options)


def listed(kind, selector):
    return json.loads(in_namespace("get", kind, "-l", selector, "-o", "json"))["items"]


@pytest.fixture
def url(ca, tmp_path, capsys):
    certificate = ca.issue_cert("codeact-server")
    tls = {
        "tls.crt": certificate.cert_chain_pems[0].bytes().decode(),
        "tls.key": certificate.private_key_pem.bytes().decode(),
    }
    contents = {"codeact-server": {"CODEACT_TOKEN": TOKEN, **API_SERVER}, "codeact-server-tls": tls}
    for name, data in contents.items():
        secret = {"apiVersion": "v1", "kind": "Secret", "metadata": {"name": name}}
        in_namespace("apply", "-f", "-", given={**secret, "stringData": data})
    assert main(["manifests", "--server", server_image.TAG]) == 0
    kubectl("apply", "-f", "-", given=capsys.readouterr().out)

    def endpoints():
        slices = listed("endpointslices", "kubernetes.io/service-name=codeact-server")
        found = [one for part in slices for one in part["endpoints"] or ()]
        return [one["addresses"][0] for one in found if one["conditions"]["ready"]]

    def to_replicas(site):
        servers = "".join(f"server {address}:8700;" for address in endpoints())
        return site.replace("server 127.0.0.1:8700;", servers).replace("http://", "https://")

    try:
        assert eventually(lambda: len(endpoints()) == 2, 180), in_namespace(
            "logs", "deployment/codeact-server", check=False
        )
        with nginx(8700, tmp_path, ca, to_replicas) as url:
            yield url
    finally:
        in_namespace("delete", "deployment,service,configmap", "codeact-server")


def replicas():
    """This is the cluster's own namespace of processes."""
    every = psutil.process_iter(["cmdline"])
    return [one for one in every if "--executor=kubernetes" in (one.info["cmdline"] or ())]


def servers_guests():
    return [
        pod
        for pod in listed("pods", "codeact.sandbox=1")
        if "codeact.label.server.tenant" in pod["metadata"]["annotations"]
        and pod["status"]["phase"] in ("Pending", "Running")
    ]


def like_a_trainer(url, number):
    """It tries again on 504 alone."""
    body = {"code": f"print({number} * 2)", "language": "python", "memory_limit_MB": 128}
    for pause in (1, 2, 3):
        reply = requests.post(f"{url}/run_code", json=body, auth=("a", TOKEN), timeout=30)
        if reply.status_code != 504:
            return reply.json()["run_result"]["stdout"]
        time.sleep(pause)
    return None


def test_one_of_two_replicas_is_killed_under_load(url):
    remote = Remote(url, token=TOKEN)
    with contextlib.ExitStack() as stack, ThreadPoolExecutor(4) as threads:
        boxes = [stack.enter_context(Sandbox(remote)) for _ in range(4)]
        guests = [identify(box) for box in boxes]
        assert all(box.run("x = 1").status == "ok" for box in boxes)
        seen = [one for _ in range(2) for one in remote.live_sandboxes()]
        assert {one.id for one in seen} == {box.id for box in boxes}
        assert all(one.memory for one in seen) and len(servers_guests()) == 4

        answers = [threads.submit(like_a_trainer, url, number) for number in range(40)]
        answers[5].result()
        victim, _ = replicas()
        victim.kill()
        assert [answer.result() for answer in answers] == [f"{2 * n}\n" for n in range(40)]

        results = [box.run("x") for box in boxes]
        assert sorted(result.state for result in results) == ["kept"] * 2 + ["lost"] * 2
        assert all(box.run("6 * 7").value == 42 for box in boxes)
        lost = [name for name, one in zip(guests, results, strict=True) if one.state == "lost"]
        assert eventually(lambda: not any(map(is_running, lost)), 90)

    assert eventually(lambda: not servers_guests(), 180)
