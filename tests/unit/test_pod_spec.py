"""The Kubernetes executor without a cluster: its spec, its verdicts and its retries."""

import copy
import json

import pytest
import yaml

from codeact import ConfigError, ExecutorError, Kubernetes, Policy, PolicyError, Sandbox
from codeact.cli import main
from codeact_harness.executors.kubernetes import spec
from tests.support.web import Site


def pod(policy=None, **options):
    return spec.pod_spec(Kubernetes(**options), policy or Policy(), [], "name", 70_000)


def test_it_meets_the_restricted_standard_and_gets_nothing_from_the_cluster():
    made = pod()["spec"]
    (container,) = made["containers"]
    assert made["securityContext"] == {
        "runAsNonRoot": True,
        "runAsUser": 70_000,
        "runAsGroup": 70_000,
        "seccompProfile": {"type": "RuntimeDefault"},
    }
    assert container["securityContext"] == {
        "allowPrivilegeEscalation": False,
        "capabilities": {"drop": ["ALL"]},
        "readOnlyRootFilesystem": True,
    }
    assert not (made["automountServiceAccountToken"] or made["enableServiceLinks"])
    assert (made["dnsPolicy"], made["restartPolicy"]) == ("None", "Never")
    assert not {"hostNetwork", "hostPID", "hostIPC"} & set(made) and "stdin" not in container


def test_limits_follow_the_policy_and_secrets_stay_out():
    policy = Policy(cpus=0.25, memory="1g", disk="64m", processes=50, env={"KEY": "canary"})
    made = pod(policy)["spec"]
    (container,) = made["containers"]
    both = {"cpu": "250m", "memory": str(2**30)}
    assert container["resources"] == {"requests": {**both, "cpu": "25m"}, "limits": both}
    assert pod(policy, cpu_share=1)["spec"]["containers"][0]["resources"]["requests"] == both
    assert {volume["emptyDir"]["medium"] for volume in made["volumes"]} == {"Memory"}
    assert sum(int(volume["emptyDir"]["sizeLimit"]) for volume in made["volumes"]) == 64 << 20
    assert container["command"][-2:] == ["50", "1024"] and "canary" not in json.dumps(made)
    assert policy.lifetime < made["activeDeadlineSeconds"] < policy.lifetime + 1200


def test_options_cannot_take_away_the_label_that_the_network_policy_selects():
    made = pod(labels={"team": "a", "codeact.sandbox": "0"}, image_pull_secrets="key")
    assert made["metadata"]["labels"].items() >= {"team": "a", "codeact.sandbox": "1"}.items()
    assert made["spec"]["imagePullSecrets"] == [{"name": "key"}]
    assert pod(runtime_class="gvisor")["spec"]["runtimeClassName"] == "gvisor"
    with pytest.raises(PolicyError, match="no checkpoints"):
        Kubernetes(runtime_class="gvisor").accept(Policy(checkpoints=True), [])


@pytest.mark.parametrize(
    ("change", "noticed"),
    [
        (lambda made: made.update(priority=0, nodeName="a"), []),
        (lambda made: made["containers"].append({"name": "proxy"}), ["containers: proxy"]),
        (lambda made: made.update(initContainers=[{"name": "mesh"}]), ["initContainers: mesh"]),
        (lambda made: made["volumes"].append({"name": "token"}), ["volumes: token"]),
        (lambda made: made["containers"][0]["env"][0].update(valueFrom={}), ["env: HOME"]),
        (lambda made: made["containers"][0]["env"].append({"name": "KEY"}), ["env: KEY"]),
        (lambda made: made["containers"][0].update(livenessProbe={}), ["livenessProbe"]),
        (lambda made: made.update(hostNetwork=True), ["hostNetwork"]),
        (lambda made: made.pop("runtimeClassName"), ["runtimeClassName"]),
    ],
)
def test_a_webhooks_additions_are_noticed(change, noticed):
    admitted = copy.deepcopy(asked := pod(runtime_class="kata"))
    change(admitted["spec"])
    assert spec.additions(asked, admitted) == noticed


@pytest.mark.parametrize(
    ("status", "exit_reason"),
    [
        ({"phase": "Running"}, None),
        ({"phase": "Succeeded"}, "stopped"),
        ({"reason": "Evicted", "message": "low on memory"}, "(Evicted: low on memory)"),
        ({"conditions": [{"type": "DisruptionTarget", "status": "True"}]}, "was evicted"),
    ],
)
def test_a_pods_exit_reason(status, exit_reason):
    found = spec.exit_reason({"metadata": {}, "status": status})
    assert exit_reason in found if exit_reason else found is None


def test_the_manifests(capsys):
    assert main(["manifests", "--namespace", "123", "--service-account", "apps:no"]) == 0
    objects = {one["kind"]: one for one in yaml.safe_load_all(capsys.readouterr().out)}
    assert objects["Namespace"]["metadata"]["name"] == "123"
    assert (
        objects["RoleBinding"]["subjects"][0].items() >= {"name": "no", "namespace": "apps"}.items()
    )
    assert [rule["resources"] for rule in objects["Role"]["rules"]] == [["pods"], ["pods/exec"]]
    denied = objects["NetworkPolicy"]["spec"]
    assert denied.pop("podSelector")["matchLabels"].items() <= pod()["metadata"]["labels"].items()
    assert denied == {"policyTypes": ["Ingress", "Egress"]}
    with pytest.raises(ConfigError, match="not a Kubernetes name"):
        Kubernetes(namespace='a"\nkind: Secret')


@pytest.mark.parametrize(
    ("statuses", "told"),
    [([429, 429, 401], "Log in"), ([429] * 99, r"stayed busy.*slow down.*Pool")],
)
def test_throttling_gets_a_bounded_retry(tmp_path, dns, statuses, told):
    def respond(request):
        status = statuses[len(posts()) - 1] if request.method == "POST" else 404
        return status, {"Retry-After": 0}, b'{"message":"slow down","code":0}'

    def posts():
        return [request for request in server.requests if request.method == "POST"]

    with Site(respond) as server:
        config = {
            "current-context": "a",
            "contexts": [{"name": "a", "context": {"cluster": "a"}}],
            "clusters": [{"name": "a", "cluster": {"server": server.url}}],
        }
        (path := tmp_path / "config").write_text(json.dumps(config))
        with pytest.raises(ExecutorError, match=told):
            Sandbox(Kubernetes(kubeconfig=path, start_timeout=3)).start()
        assert 3 <= len(posts()) < 8


def test_without_credentials(tmp_path):
    with pytest.raises(ExecutorError, match="Set KUBECONFIG"):
        Sandbox(Kubernetes(kubeconfig=tmp_path / "none")).start()
