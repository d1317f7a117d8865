"""The namespace, the least RBAC and the NetworkPolicy, and a server's Deployment and Service."""

import importlib.resources
import json
import string

from codeact_harness.executors.kubernetes import check_name

_SETTINGS = "/etc/codeact/settings"
_TLS = "/etc/codeact/tls"


def manifests(namespace: str, account: str) -> str:
    """`account` is NAME, or NAMESPACE:NAME for a program that runs elsewhere in the cluster."""
    return _fill("manifests.yaml", namespace, account)


def server_manifests(
    namespace: str, account: str, server_image: str, guest_image: str, *, behind_proxy: bool
) -> str:
    arguments = [
        "--host=0.0.0.0",
        "--executor=kubernetes",
        f"--namespace={namespace}",
        f"--image={guest_image}",
        f"--settings={_SETTINGS}/settings.toml",
        f"--policy={_SETTINGS}/ceiling.toml",
        "--state=/var/lib/codeact/state",
    ]
    if behind_proxy:
        arguments.append("--behind-proxy")
    else:
        arguments += [f"--tls-cert={_TLS}/tls.crt", f"--tls-key={_TLS}/tls.key"]
    return _fill(
        "server.yaml",
        namespace,
        account,
        server_image=json.dumps(server_image),
        arguments=json.dumps(arguments),
        scheme="HTTP" if behind_proxy else "HTTPS",
        behind_proxy=json.dumps(behind_proxy),
    )


def _fill(file: str, namespace: str, account: str, **more: str) -> str:
    home, _, name = account.rpartition(":")
    text = importlib.resources.files(__package__).joinpath(file).read_text("utf-8")
    return string.Template(text).substitute(
        namespace=check_name(namespace),
        account=check_name(name),
        account_namespace=check_name(home or namespace),
        **more,
    )
