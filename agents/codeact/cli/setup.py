"""The commands that prepare and check a machine: build, verify and doctor."""

import argparse
import dataclasses
import json
import os
from collections import Counter
from typing import Any

from codeact.cli import options
from codeact_harness.doctor import examine
from codeact_harness.executors.container import Container
from codeact_harness.executors.pyodide import Pyodide
from codeact_harness.text import printable

_REPORT_VERSION = 1


def add_commands(commands: Any) -> None:
    build = commands.add_parser("build", help="prepare an executor ahead of time")
    build.set_defaults(command=_build)
    options.add_executor(build, default="container")

    verify = commands.add_parser("verify", help="try the security promises on this machine")
    verify.set_defaults(command=_verify)
    verify.add_argument("--json", action="store_true", help="print one JSON object")

    doctor = commands.add_parser("doctor", help="explain a broken set-up")
    doctor.set_defaults(command=_doctor)
    for parser in (verify, doctor):
        options.add_executor(parser, default="auto")
        options.add_policy(parser)


def _build(arguments: argparse.Namespace) -> int:
    print(options.executor_from(arguments).build())
    return 0


def _verify(arguments: argparse.Namespace) -> int:
    from codeact_harness.verify import Bench, verify

    findings = []
    policy = options.policy_from(arguments)
    with Bench(options.executor_from(arguments), policy) as bench:
        bench.check_policy()
        if not arguments.json:
            print(f"{'Promise':<9}{'Probe':<19}{'Verdict':<16}On the {bench.kind} executor")
        for finding in verify(bench):
            findings.append(finding)
            if not arguments.json:
                row = f"{finding.promise:<9}{finding.probe:<19}{finding.verdict:<16}"
                print(row + " ".join(printable(finding.detail).split()), flush=True)
    counts = Counter(finding.verdict for finding in findings)
    if arguments.json:
        rows = [dataclasses.asdict(finding) for finding in findings]
        print(json.dumps({"version": _REPORT_VERSION, "executor": bench.kind, "findings": rows}))
    else:
        print("\n" + ", ".join(f"{counts[v]} {v}" for v in ("held", "broken", "not applicable")))
    return 1 if counts["broken"] else 0


def _doctor(arguments: argparse.Namespace) -> int:
    chosen, policy = options.executor_from(arguments), options.policy_from(arguments)
    both: list[Container | Pyodide] = [Container(), Pyodide()]
    executors = [chosen] if isinstance(chosen, Container | Pyodide) else both
    healthy = True
    for executor in executors:
        print(type(executor).__name__)
        for check in examine(executor, policy):
            healthy &= check.ok
            verdict = "ok" if check.ok else "BROKEN"
            print(f"  {check.part:<9}{verdict:<8}{printable(check.detail)}", flush=True)
    model = os.environ.get("CODEACT_MODEL") or "CODEACT_MODEL is not set, so each agent needs lm="
    print(f"Model\n  {printable(model)}")
    return 0 if healthy else 1
