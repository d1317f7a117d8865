"""`codeact mcp`."""

import argparse

from codeact.cli import options
from codeact_harness.errors import require
from codeact_harness.sandbox import Sandbox

# A desktop client stays open for days, and the guest ends with this process anyway.
_LIFETIME = 30 * 24 * 3600


def mcp(arguments: argparse.Namespace) -> int:
    require("mcp.server", extra="mcp")
    from codeact.integrations.mcp_server import make_server

    policy = options.policy_from(arguments)
    if "lifetime" not in policy.model_fields_set:
        policy = policy.model_copy(update={"lifetime": _LIFETIME})
    with Sandbox(options.executor_from(arguments), policy=policy) as sandbox:
        make_server(sandbox, arguments.max_observation).run()
    return 0
