"""The namespace, the least RBAC and the NetworkPolicy."""

import importlib.resources
import string

from codeact_harness.executors.kubernetes import check_name


def manifests(namespace: str, account: str) -> str:
    """`account` is NAME, or NAMESPACE:NAME for a program that runs elsewhere in the cluster."""
    home, _, name = account.rpartition(":")
    text = importlib.resources.files(__package__).joinpath("manifests.yaml").read_text("utf-8")
    return string.Template(text).substitute(
        namespace=check_name(namespace),
        account=check_name(name),
        account_namespace=check_name(home or namespace),
    )
