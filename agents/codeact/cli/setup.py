"""The commands that prepare and check a machine: build, verify and doctor."""

import argparse
import dataclasses
import os
from collections import Counter

from codeact.cli import options
from codeact.cli.display import print_json
from codeact_harness.common import printable
from codeact_harness.diagnostics import ProbeContext, examine, findings_on
from codeact_harness.errors import ConfigError
from codeact_harness.executors import Kubernetes, server_manifests
from codeact_harness.executors import manifests as render


def build(arguments: argparse.Namespace) -> int:
    executor = options.executor_from(arguments)
    print(executor.tag(arguments.tag) if arguments.tag else executor.build())
    return 0


def manifests(arguments: argparse.Namespace) -> int:
    namespace = arguments.namespace or Kubernetes().namespace
    text = render(namespace, arguments.service_account)
    if arguments.server:
        text += server_manifests(
            namespace,
            arguments.service_account,
            arguments.server,
            arguments.image or Kubernetes().image,
            behind_proxy=arguments.behind_proxy,
        )
    elif arguments.image or arguments.behind_proxy:
        raise ConfigError("--image and --behind-proxy are for a server. Add --server IMAGE.")
    print(text, end="")
    return 0


def verify(arguments: argparse.Namespace) -> int:
    findings = []
    policy = options.policy_from(arguments)
    with ProbeContext(options.executor_from(arguments), policy) as context:
        context.check_policy()
        if not arguments.json:
            print(f"{'Promise':<9}{'Probe':<27}{'Verdict':<16}On the {context.name} executor")
        for finding in findings_on(context):
            findings.append(finding)
            if not arguments.json:
                row = f"{finding.promise:<9}{finding.probe:<27}{finding.verdict:<16}"
                print(row + " ".join(printable(finding.detail).split()), flush=True)
    counts = Counter(finding.verdict for finding in findings)
    if arguments.json:
        rows = [dataclasses.asdict(finding) for finding in findings]
        print_json({"executor": context.name, "findings": rows})
    else:
        print("\n" + ", ".join(f"{counts[v]} {v}" for v in ("held", "broken", "not applicable")))
    return 1 if counts["broken"] else 0


def doctor(arguments: argparse.Namespace) -> int:
    chosen = options.executor_from(arguments)
    policy = options.policy_from(arguments)
    healthy = True
    for executor in chosen.candidates():
        print(executor.name.capitalize())
        for check in examine(executor, policy):
            healthy &= check.ok
            verdict = "ok" if check.ok else "BROKEN"
            print(f"  {check.part:<9}{verdict:<8}{printable(check.detail)}", flush=True)
    model = os.environ.get("CODEACT_MODEL") or "CODEACT_MODEL is not set, so each agent needs lm="
    print(f"Model\n  {printable(model)}")
    return 0 if healthy else 1
